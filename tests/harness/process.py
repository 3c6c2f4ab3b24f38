"""What the harness's programs have in common: how they end, and how they wait."""

import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn, TypeVar

from rig import RigError
from rig.host import scrub_environment

T = TypeVar("T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(program: Callable[[Path, ExitStack], None]) -> NoReturn:
    """Run `program(scratch, cleanup)` without real credentials, and clean up however it ends."""

    def unwind(*_: object) -> NoReturn:
        for number in _STOP_SIGNALS:  # a second signal must not cut the cleaning short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    scrub_environment()
    for number in _STOP_SIGNALS:
        signal.signal(number, unwind)
    try:
        with tempfile.TemporaryDirectory(prefix="elbow-") as scratch, ExitStack() as cleanup:
            program(Path(scratch), cleanup)
    except RigError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 60) -> T:
    """The first true value that `probe` gives. The longer it takes, the less often it is asked."""
    start = time.monotonic()
    while not (value := probe()):
        if (waited := time.monotonic() - start) > seconds:
            raise RigError(f"waited {seconds:g} s for {what}")
        time.sleep(min(0.05 + waited / 10, 0.25))
    return value
