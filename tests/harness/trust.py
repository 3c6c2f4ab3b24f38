"""Gives programs a store of one root certificate, because the local AWS speaks no TLS.

A debug build takes a quarter of a second to parse the system's store, at every start. The SDK
panics on an empty one.
"""

import os
from functools import cache
from importlib.resources import files

from harness import CACHE

_END = "-----END CERTIFICATE-----\n"


@cache
def one_root() -> dict[str, str]:
    """The variables that name the store."""
    path = CACHE / "trust" / "root.pem"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = CACHE / f"root.{os.getpid()}"  # another run may be doing the same
        partial.write_text((files("botocore") / "cacert.pem").read_text().partition(_END)[0] + _END)
        partial.replace(path)
    return {"SSL_CERT_FILE": str(path), "SSL_CERT_DIR": str(path.parent)}
