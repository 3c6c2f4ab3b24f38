"""Runs elbow's built binaries against a local AWS. See README.md."""

import os
from pathlib import Path

from rig import RigError
from rig.host import TOOLS

ROOT = Path(__file__).resolve().parents[2]
CACHE = TOOLS.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or CACHE / "target").resolve()
ACCOUNT = "123456789012"
FUNCTIONS = (
    "service-changed",
    "ingress-changed",
    "instance-launched",
    "route-needed",
    "api-load-balancer",
    "sweep",
)


def binary(name: str) -> Path:
    """A program from $ELBOW_BINARIES, or else from the debug build."""
    return installed(os.environ.get("ELBOW_BINARIES") or TARGET / "debug", name, "make build")


def tool(name: str, program: str) -> Path:
    """A program that `scripts/tools NAME` installs."""
    return installed(TOOLS / name / "bin", program, f"scripts/tools {name}")


def installed(directory: Path | str, program: str, command: str) -> Path:
    """The path of a program that `command` puts in `directory`."""
    path = Path(directory).resolve() / program
    if not path.is_file():
        raise RigError(f"{path} is missing: run {command}")
    return path
