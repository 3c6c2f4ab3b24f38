"""Files that pass for the built binaries, for testing what packages them."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FUNCTIONS = sorted(path.parent.name for path in ROOT.glob("functions/*/Cargo.toml"))
PROGRAMS = ["elbow", "elbow-relay"]


def stand_in(name: str, architecture: str) -> bytes:
    """An ELF header as far as its machine field, then the name, so that no two are alike."""
    machine = {"x86_64": b"\x3e\0", "arm64": b"\xb7\0"}[architecture]
    return b"\x7fELF".ljust(18, b"\0") + machine + name.encode()


def write_stand_ins(directory: Path, architecture: str = "x86_64") -> Path:
    directory.mkdir(parents=True)
    for name in FUNCTIONS + PROGRAMS:
        (directory / name).write_bytes(stand_in(name, architecture))
    return directory


if __name__ == "__main__":
    write_stand_ins(Path(sys.argv[1]))
