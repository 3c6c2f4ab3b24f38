"""The real SAM CLI, kept from calling home. As a program, it passes its arguments on."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from harness import ROOT, process, tool
from rig import RigError


def command(home: Path) -> list[str]:
    """What to run in the place of `sam`. It keeps its own files in `home`."""
    # It asks PyPI for a newer version unless it did so within the week.
    (home / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    quiet = ["SAM_CLI_TELEMETRY=0", f"__SAM_CLI_APP_DIR={home}", "SAM_CLI_POLL_DELAY=0.2"]
    path = f"PYTHONPATH={ROOT / 'tests'}:{ROOT / 'tests/conformance'}"
    return ["env", *quiet, path, str(tool("sam", "python")), "-P", "-m", "harness.sam_main"]


def sam(*arguments: str, environment: Mapping[str, str] | None = None) -> str:
    with tempfile.TemporaryDirectory(prefix="elbow-sam-") as home:
        done = subprocess.run(
            [*command(Path(home)), *arguments],
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if done.returncode:
        raise RigError(f"sam {arguments[0]} failed:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    process.run(lambda _scratch, _cleanup: print(sam(*sys.argv[1:]), end=""))
