"""The rig's workloads: elbow's targets for them, and elbow beside LBC and cloud-provider-aws."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import ROOT
from harness.bench_verdict import Verdict
from rig import RigError
from rig.bench import Measurement, UnfinishedError, measure
from rig.bench_workloads import WORKLOADS
from rig.lab import Lab
from rig.peers import LBC, PROVIDER

LATENCY = 0.1  # seconds added to each EC2 and ELB call
TIMEOUT = 300
_MANY = 20  # from this many objects, elbow is to be twice as good as a peer
_WORKERS = 20  # of a tuned peer
CONTROLLERS = {
    "elbow": f"exec {shlex.quote(str(ROOT / 'tests/controller'))}",
    PROVIDER.name: PROVIDER.command(),
    f"tuned {PROVIDER.name}": PROVIDER.command(
        f"--concurrent-service-syncs={_WORKERS}", "--kube-api-qps=500", "--kube-api-burst=1000"
    ),
    LBC.name: LBC.command(),
    f"tuned {LBC.name}": LBC.command(
        f"--service-max-concurrent-reconciles={_WORKERS}",
        f"--ingress-max-concurrent-reconciles={_WORKERS}",
        f"--targetgroupbinding-max-concurrent-reconciles={_WORKERS}",
    ),
}


@dataclass(frozen=True)
class Target:
    calls: int  # the most that may go to EC2 and ELB, with built-in Services where there are any
    reads: int | None = None
    writes: int | None = None
    rule_writes: int | None = None
    writes_besides_renumbering: int | None = None


TARGETS = {
    "create-clb": Target(15),
    "create-nlb-3-ports": Target(22),
    "restart-20-services": Target(0),
    "node-joins-20-services": Target(30),
    "create-50-services": Target(450),
    "routes-20-nodes": Target(55),
    "create-50-pod-services": Target(650),
    "rollout-100-pods": Target(40),
    "rollout-100-bindings": Target(700),
    # Room for a renumbering beside the new rule. LBC takes 71 calls.
    "add-path-90-rules": Target(71, writes=2, rule_writes=2),
    # Half of LBC's 354 reads, and its writes. Whether a gap between two priorities runs out
    # depends on the order in which the queue delivers the Ingresses.
    "create-80-ingresses": Target(177 + 246, reads=177, writes_besides_renumbering=246),
    "idle-group": Target(52, writes=0),  # LBC's calls
}


def compare(names: Sequence[str], scratch: Path, logs: Path) -> Iterator[Verdict]:
    print(f"Workloads, with {LATENCY * 1000:.0f} ms added to each EC2 and ELB call.")
    print("`moto` is the time for which the emulator itself was working on one of those calls.")
    rivals: dict[bool, list[str]] = {}  # by whether they take external Services
    for external, peer in ((False, PROVIDER), (True, LBC)):
        if obstacle := peer.obstacle():
            print(f"Skipping {peer.name}: {obstacle}.")
        rivals[external] = [] if obstacle else [peer.name, f"tuned {peer.name}"]
    with ExitStack() as cleanup:
        lab = Lab(CONTROLLERS["elbow"], scratch, logs, cleanup, "kube-current")
        for name in names:
            forms = [each for each in rivals if WORKLOADS[name].has_form(external=each)]
            for external in forms:
                title = f"{name}, external" if external != forms[0] else name
                elbow, *peers = _table(lab, name, title, external, rivals[external], logs)
                if external == forms[0]:
                    yield from own_verdicts(title, elbow, TARGETS[name])
                if peers:
                    peer_name = rivals[external][0]
                    yield from _verdicts(name, peer_name, elbow, peers)


def _table(
    lab: Lab, name: str, title: str, external: bool, rivals: Sequence[str], logs: Path
) -> list[Measurement]:
    """Measure and print one form of a workload: elbow first, and then each rival."""
    print(
        f"\n{title:34}{'reads':>6}{'writes':>7}{'calls':>6}{'seconds':>8}{'moto':>13}"
        f"{'elbow/this: reads':>19}{'writes':>7}{'seconds':>8}"
    )
    found: list[Measurement] = []
    for who in ("elbow", *rivals):
        # Judging calls takes time, and only elbow's would be judged.
        lab.controller = f"export ELBOW_SKIP_IAM=1; {CONTROLLERS[who]}"
        lab.logs = logs / ("external" if external else "built-in") / who.replace(" ", "-")
        lab.logs.mkdir(parents=True, exist_ok=True)
        try:
            found.append(measure(lab, name, LATENCY, TIMEOUT, external=external))
        except UnfinishedError as error:
            raise RigError(f"{who} did not finish {title}: {error}") from None
        print(_row(who, found[-1], found[0]))
        if WORKLOADS[name].ingresses:
            print(f"    {found[-1].details()}")
    if laps := [each.earlier for each in found if each.earlier]:
        print(f"and before that, {laps[0][0]}")
        for who, (_, lap) in zip(("elbow", *rivals), laps, strict=True):
            print(_row(who, lap, laps[0][1]))
    return found


def _row(who: str, own: Measurement, elbow: Measurement) -> str:
    share = f"({own.seconds_in_moto / own.seconds:.0%})" if own.seconds else ""
    row = (
        f"  {who:32}{own.reads:6}{own.writes:7}{own.calls:6}{own.seconds:8.2f}"
        f"{own.seconds_in_moto:6.2f}{share:>7}"
    )
    if own is elbow:
        return row
    return (
        f"{row}{_ratio(elbow.reads, own.reads):>19}{_ratio(elbow.writes, own.writes):>7}"
        f"{_ratio(elbow.seconds, own.seconds):>8}"
    )


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}" if theirs else "-"


def own_verdicts(title: str, elbow: Measurement, target: Target) -> Iterator[Verdict]:
    for figure, limit in asdict(target).items():
        if limit is not None:
            yield Verdict(f"{title}: {figure.replace('_', ' ')}", getattr(elbow, figure), limit)


def _verdicts(
    name: str, peer: str, elbow: Measurement, runs: Collection[Measurement]
) -> Iterator[Verdict]:
    """Each figure is held against the peer's best, whether that was tuned or not."""
    many = WORKLOADS[name].objects >= _MANY
    shares = {"seconds": 0.5, "reads": 0.5, "writes": 1} if many else {"seconds": 1}
    for figure, share in shares.items():
        best = min(getattr(run, figure) for run in runs)
        what = f"{name}: {figure}, against {share:g} x {peer}"
        yield Verdict(what, getattr(elbow, figure), share * best)
