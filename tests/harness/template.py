"""template.yaml, and the rules by which its parts are named."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

from harness import CACHE, ROOT, tool
from rig import Json

TEMPLATE = ROOT / "template.yaml"
CODE_BUCKET = "elbow-code"
# Stands for the queue of pod events wherever a function's name stands for that function's queue.
POD_QUEUE = "pod"


def logical_id(function: str, part: str) -> str:
    """`route-needed` and `Queue` give `RouteNeededQueue`."""
    return function.title().replace("-", "") + part


def parameter_name(variable: str) -> str:
    """`ELBOW_VPC_ID` gives `VpcId`."""
    return variable.removeprefix("ELBOW_").title().replace("_", "")


@cache
def expanded() -> Json:
    return expand(TEMPLATE.read_bytes())


def expand(source: bytes) -> Json:
    """A template after the SAM transform, which takes seconds and so is kept between runs."""
    inputs = (
        Path(__file__),
        Path(__file__).with_name("sam_transform.py"),
        ROOT / "scripts/pins/ministack.txt",
    )
    digest = hashlib.sha256(source + b"".join(path.read_bytes() for path in inputs)).hexdigest()
    kept = CACHE / "templates" / f"{digest}.json"
    if not kept.exists():
        command = [str(tool("ministack", "python")), "-P", "-m", "harness.sam_transform"]
        kept.parent.mkdir(exist_ok=True)
        partial = kept.with_suffix(f".{os.getpid()}")  # another run may be doing the same
        partial.write_bytes(subprocess.check_output(command, input=source))
        partial.replace(kept)
    return dict(json.loads(kept.read_bytes()))
