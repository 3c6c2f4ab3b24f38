"""Runs elbow's built binaries against a local AWS. See README.md."""

import os
from pathlib import Path

from rig import RigError
from rig.host import TOOLS

ROOT = Path(__file__).resolve().parents[2]
CACHE = TOOLS.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or CACHE / "target").resolve()
ACCOUNT = "123456789012"
FUNCTIONS = ("service-changed", "instance-launched", "route-needed", "api-load-balancer", "sweep")


def binary(name: str) -> Path:
    """A program from $ELBOW_BINARIES, or else from the debug build."""
    path = Path(os.environ.get("ELBOW_BINARIES") or TARGET / "debug").resolve() / name
    if not path.is_file():
        raise RigError(f"{path} is missing: run make build")
    return path


def tool(name: str, program: str) -> Path:
    """A program that `scripts/tools NAME` installs."""
    path = TOOLS / name / "bin" / program
    if not path.exists():
        raise RigError(f"{path} is missing: run scripts/tools {name}")
    return path
