"""How a correction replaces one of moto's methods. moto_shims.py installs them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

Method = Callable[..., Any]
_SHIMS: list[tuple[type, str, Method]] = []


def around(owner: type, *names: str) -> Callable[[Method], Method]:
    """Replace methods with `shim(self, original, ...)`, where `original` is already bound."""

    def register(shim: Method) -> Method:
        _SHIMS.extend((owner, name, shim) for name in names)
        return shim

    return register


def wrap_methods() -> None:
    """Put every registered shim in place. Of two around one method, the later is the outer."""

    def wrap(original: Method, shim: Method) -> Method:
        return lambda self, *args, **kwargs: shim(self, partial(original, self), *args, **kwargs)

    for owner, name, shim in _SHIMS:
        setattr(owner, name, wrap(getattr(owner, name), shim))
