"""The `sam` command, for its own Python. It parses each YAML text only once."""

import copy
import gc
from functools import cache
from typing import Any

import yaml

from rig.host import GC_THRESHOLD


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    load, remembered = yaml.safe_load, cache(yaml.safe_load)

    def safe_load(stream: Any) -> Any:
        return copy.deepcopy(remembered(stream)) if isinstance(stream, str) else load(stream)

    yaml.safe_load = safe_load
    from samcli.cli.main import cli  # late, so that the threshold holds for its many imports

    cli(prog_name="sam")


if __name__ == "__main__":
    main()
