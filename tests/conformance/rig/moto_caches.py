"""Makes moto 5.2.5 remember what it would work out again for each call, or after each reset.

No answer changes, except that the certificates that moto issues share one private key.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric import rsa
from moto.acm.models import CertBundle
from moto.core import responses
from moto.core.base_backend import AccountSpecificBackend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Dispatcher


def install() -> None:
    responses.method_names_from_class = cache(responses.method_names_from_class)
    Dispatcher.get_backend_for_host = cache(Dispatcher.get_backend_for_host)
    rsa.generate_private_key = cache(rsa.generate_private_key)
    _remember(CertBundle, "validate_pk", lambda bundle: bundle.key)
    _remember(AccountSpecificBackend, "_generate_regions", lambda _backend, service: service)


def _remember(owner: type, name: str, key: Callable[..., Hashable]) -> None:
    """Call a method only once for each value that `key` gives for its arguments."""
    original = getattr(owner, name)
    answers: dict[Hashable, Any] = {}

    def remembering(*arguments: Any) -> Any:
        if (asked := key(*arguments)) not in answers:
            answers[asked] = original(*arguments)
        return answers[asked]

    setattr(owner, name, remembering)
