"""Makes moto 5.2.5 remember what it would work out again for each call, or after each reset.

No answer changes, except that the certificates that moto issues share one private key.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import xmltodict
from cryptography.hazmat.primitives.asymmetric import rsa
from moto.acm.models import CertBundle
from moto.core import responses, serialize
from moto.core.base_backend import AccountSpecificBackend
from moto.core.utils import MISSING, get_value
from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Dispatcher


def install() -> None:
    responses.method_names_from_class = cache(responses.method_names_from_class)
    Dispatcher.get_backend_for_host = cache(Dispatcher.get_backend_for_host)
    rsa.generate_private_key = cache(rsa.generate_private_key)
    _remember(CertBundle, "validate_pk", lambda bundle: bundle.key)
    _remember(AccountSpecificBackend, "_generate_regions", lambda _backend, service: service)
    serialize.ResponseSerializer.get_value = _pick
    xmltodict._validate_name = cache(xmltodict._validate_name)


_spellings: dict[tuple[type, str, Any], tuple[str, ...]] = {}


def _pick(serializer: Any, owner: Any, key: str, shape: Any) -> Any:
    """A member of an answer. The names that it may have depend only on its shape and its class."""
    picker = serializer._value_picker
    if (names := _spellings.get(asked := (type(owner), key, shape))) is None:
        context = serialize.AttributePickerContext(owner, key, shape)
        names = _spellings[asked] = tuple(dict.fromkeys(picker.get_possible_keys(context)))
    for name in names:
        if (value := get_value(owner, name, MISSING)) is not MISSING:
            break
    else:
        value = None
    if picker.response_transformers:
        path = f"{'.'.join(serializer.path)}.{key}"
        for ending, transform in picker.response_transformers.items():
            if path.endswith(ending):
                return transform(value)
    return value


def _remember(owner: type, name: str, key: Callable[..., Hashable]) -> None:
    """Call a method only once for each value that `key` gives for its arguments."""
    original = getattr(owner, name)
    answers: dict[Hashable, Any] = {}

    def remembering(*arguments: Any) -> Any:
        if (asked := key(*arguments)) not in answers:
            answers[asked] = original(*arguments)
        return answers[asked]

    setattr(owner, name, remembering)
