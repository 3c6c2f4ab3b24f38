"""Starts and resets the moto server."""

import sys
import urllib.request
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

from rig.host import Child, free_port

SEED_HEADER = "x-rig-seed"  # a number, which fixes the ids that moto generates from this call on


class Moto:
    """Starts at once, and is usable after `wait_until_ready`."""

    def __init__(self, logs: Path, cleanup: ExitStack) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = Child(
            [sys.executable, "-P", "-m", "rig.moto_server", str(self.port)],
            logs / "moto.log",
            {
                "MOTO_ACM_VALIDATION_WAIT": "0",
                "MOTO_DISABLE_GLOBAL_CORS": "true",
                "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
                "MOTO_PORT": str(self.port),
            },
        )
        cleanup.callback(self._server.stop)

    def wait_until_ready(self) -> None:
        self._server.wait_until(self.reset)

    def reset(self) -> None:
        """Empty the account."""
        self._control("reset")

    def silence(self, target: str, ports: Iterable[int]) -> None:
        silence(self.url, target, ports)

    def _control(self, request: str) -> None:
        _control(self.url, request)


def silence(url: str, target: str, ports: Iterable[int]) -> None:
    """Make an instance or an address fail health checks on these ports, and on no others."""
    query = urlencode({"target": target, "port": list(ports)}, doseq=True)
    _control(url, f"silence?{query}")


def _control(url: str, request: str) -> None:
    urllib.request.urlopen(f"{url}/moto-api/{request}", data=b"").close()
