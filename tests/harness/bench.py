"""Measures the built binaries against their targets. `make bench` runs this on release builds."""

import argparse
import os
import platform
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import (
    bench_drift,
    bench_memory,
    bench_pods,
    bench_release,
    bench_workloads,
    binary,
    process,
)
from harness.bench_verdict import Verdict
from rig import host
from rig.bench import workloads

Part = Callable[[argparse.Namespace, Path, Path], Iterable[Verdict]]
_PARTS: dict[str, Part] = {
    "workloads": lambda a, *places: bench_workloads.compare(workloads(a.workloads), *places),
    "size": lambda _a, *_places: bench_release.sizes(),
    "start": lambda a, *_places: bench_release.starts(a.rounds),
    "function-memory": lambda a, *places: bench_memory.functions(a.nodes, a.services, *places),
    "relay-memory": lambda a, *places: bench_memory.relay(a.nodes, *places),
    "drift": lambda _a, *places: bench_drift.repairs(*places),
    "pod-changes": lambda _a, *places: bench_pods.changes(*places),
    "bound-pod-changes": lambda _a, *places: bench_pods.changes(*places, bound=True),
    "pod-memory": lambda a, *places: bench_pods.memory(a.pods, a.nodes, *places),
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="harness.bench",
        description=__doc__,
        epilog="A missed target is reported. Only a figure that cannot be taken is an error.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=list(_PARTS), help="what to measure")
    add("--workloads", nargs="+", default=["*"], metavar="NAME", help="* is a wildcard")
    add("--rounds", type=int, default=50, help="how often each function is started")
    add("--nodes", type=int, default=1000, help="for the memory figures")
    add("--services", type=int, default=200, help="for the functions' memory")
    add("--pods", type=int, default=30_000, help="for the relay's memory with pods")
    add("--logs", type=Path, help="keep the programs' output and their AWS calls here")
    return parser.parse_args()


def _bench(arguments: argparse.Namespace, scratch: Path, _cleanup: ExitStack) -> None:
    print(f"{binary('elbow-relay').parent}, on {os.cpu_count()} {platform.machine()} cores")
    verdicts: list[Verdict] = []
    try:
        for part in dict.fromkeys(arguments.parts):
            places = scratch / part, (arguments.logs or scratch).resolve() / part
            for place in places:
                place.mkdir(parents=True, exist_ok=True)
            verdicts.extend(_PARTS[part](arguments, *places))
    finally:  # one part's failure does not lose the figures of those before it
        print("", *verdicts, sep="\n")
    print(f"{sum(verdict.met for verdict in verdicts)} of {len(verdicts)} targets met")


if __name__ == "__main__":
    chosen = _arguments()
    host.isolate()
    process.run(partial(_bench, chosen))
