"""The rig's six workloads: elbow's targets for them, and elbow beside the peer."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT
from harness.bench_verdict import Verdict
from harness.peer import PEER
from rig import RigError
from rig.bench import Measurement, UnfinishedError, measure
from rig.lab import Lab

LATENCY = 0.1  # seconds added to each EC2 and ELB call
TIMEOUT = 300
CONTROLLERS = {
    "elbow": f"exec {shlex.quote(str(ROOT / 'tests/controller'))}",
    "peer": f"exec {shlex.quote(str(PEER))}",
    "tuned peer": f"exec {shlex.quote(str(PEER))} --concurrent-service-syncs=10",
}


@dataclass(frozen=True)
class Target:
    calls: int  # the most that may go to EC2 and ELB
    seconds: dict[str, float]  # the most, as a multiple of another controller's


TARGETS = {
    "create-clb": Target(15, {"tuned peer": 1}),
    "create-nlb-3-ports": Target(22, {"tuned peer": 1}),
    "restart-20-services": Target(0, {}),
    "node-joins-20-services": Target(30, {"tuned peer": 1, "peer": 0.2}),
    "create-50-services": Target(450, {"tuned peer": 1, "peer": 0.2}),
    "routes-20-nodes": Target(55, {"peer": 0.5}),
}


def compare(names: Sequence[str], scratch: Path, logs: Path) -> Iterator[Verdict]:
    print(f"Workloads, with {LATENCY * 1000:.0f} ms added to each EC2 and ELB call.")
    print("`moto` is the time for which the emulator itself was working on one of those calls.")
    with ExitStack() as cleanup:
        lab = Lab(CONTROLLERS["elbow"], scratch, logs, cleanup)
        for name in names:
            print(
                f"\n{name:24}{'reads':>6}{'writes':>7}{'calls':>6}{'seconds':>8}{'moto':>13}"
                f"{'elbow/this: calls':>19}{'seconds':>8}"
            )
            found: dict[str, Measurement] = {}
            for who, command in CONTROLLERS.items():
                # Judging calls takes time, and only elbow's would be judged.
                lab.controller = f"export ELBOW_SKIP_IAM=1; {command}"
                lab.logs = logs / who.replace(" ", "-")
                lab.logs.mkdir(exist_ok=True)
                try:
                    found[who] = measure(lab, name, LATENCY, TIMEOUT)
                except UnfinishedError as error:
                    raise RigError(f"{who} did not finish {name}: {error}") from None
                print(_row(who, found[who], found["elbow"]))
            yield from _verdicts(name, found)


def _row(who: str, own: Measurement, elbow: Measurement) -> str:
    share = f"({own.seconds_in_moto / own.seconds:.0%})" if own.seconds else ""
    row = (
        f"  {who:22}{own.reads:6}{own.writes:7}{own.calls:6}{own.seconds:8.2f}"
        f"{own.seconds_in_moto:6.2f}{share:>7}"
    )
    if own is elbow:
        return row
    return f"{row}{elbow.calls / own.calls:19.2f}{elbow.seconds / own.seconds:8.2f}"


def _verdicts(name: str, found: dict[str, Measurement]) -> Iterator[Verdict]:
    elbow, target = found["elbow"], TARGETS[name]
    yield Verdict(f"{name}: calls", elbow.calls, target.calls)
    for who, factor in target.seconds.items():
        what = f"{name}: seconds, against {factor:g} x the {who}'s"
        yield Verdict(what, elbow.seconds, factor * found[who].seconds)
