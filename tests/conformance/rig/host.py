"""What the rig needs from the operating system: isolation, ports and child processes."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from rig import RigError

REGION = "us-east-1"
TOOLS = Path(sys.prefix).parent  # scripts/tools puts every tool beside this Python
GC_THRESHOLD = 50_000  # at the default of 700, a server keeps going through AWS's large models
_INSIDE = "ELBOW_RIG_ISOLATED"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def isolate() -> None:
    """Restart this program in a network namespace that has only loopback, if that is allowed."""
    if os.environ.pop(_INSIDE, None):
        with socket.socket() as sock:
            fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return
    for flags in ("-n", "-rn"):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(["unshare", flags, "true"], check=True, capture_output=True)
            os.execvpe("unshare", ["unshare", flags, *sys.orig_argv], os.environ | {_INSIDE: "1"})
    print("warning: no network namespace allowed here; running on loopback", file=sys.stderr)


def is_isolated() -> bool:
    """Whether loopback is the only network interface that this process has."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def scrub_environment() -> None:
    """Hide real credentials, profiles and HTTP proxies from the rig and all that it starts."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "KUBERNETES_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_REGION=REGION,
        AWS_DEFAULT_REGION=REGION,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


def free_port() -> int:
    """A loopback port for a server that sets SO_REUSEADDR, which may take seconds to start.

    The port is left in TIME_WAIT, so that for a minute the system gives it to nobody else.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()  # the end that closes first is the one that waits
        return int(address[1])


class Child:
    """A command in a process group of its own, with its output in a log file."""

    def __init__(self, argv: list[str], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )

    def exit_code(self) -> int | None:
        return self._process.poll()

    def log_tail(self, lines: int = 10) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()[-lines:]

    def wait_until(self, ready: Callable[[], object], seconds: float = 120) -> None:
        """Call `ready` until it stops raising OSError."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.exit_code() is None:
            with suppress(OSError):
                ready()
                return
            time.sleep(0.1)
        raise RigError("\n".join([f"{self.log.stem} did not start:", *self.log_tail()]))

    def wait_until_idle(self, seconds: float = 10) -> None:
        """Wait for start-up to end, which shows as half a second of almost no CPU use."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            before = self._cpu_ticks()
            time.sleep(0.5)
            busy = any(stat[0] in "RD" for stat in self._members().values())
            if self._cpu_ticks() - before <= 1 and not busy:
                return

    def resident_bytes(self) -> int:
        return sum(int(stat[21]) for stat in self._members().values()) * os.sysconf("SC_PAGESIZE")

    def binary_bytes(self) -> int:
        """The size of the executable behind the group's largest process."""
        members = self._members()
        return (max(members, key=lambda entry: int(members[entry][21])) / "exe").stat().st_size

    def stop(self) -> None:
        """Ask the whole group to stop, and kill what is left of it after ten seconds."""
        self._signal(signal.SIGTERM)
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and any(s[0] != "Z" for s in self._members().values()):
            time.sleep(0.05)
        self._signal(signal.SIGKILL)
        self._process.wait()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self._process.pid, number)

    def _cpu_ticks(self) -> int:
        return sum(int(stat[11]) + int(stat[12]) for stat in self._members().values())

    def _members(self) -> dict[Path, list[str]]:
        """The group's processes, each with the fields of its stat file from `state` onwards."""
        members = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getpgid(int(entry.name)) == self._process.pid:
                    members[entry] = (entry / "stat").read_text().rpartition(")")[2].split()
        return members
