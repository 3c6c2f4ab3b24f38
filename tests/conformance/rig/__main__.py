"""The command line."""

import argparse
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rig import RigError, host, peers

_HOME = Path(__file__).resolve().parent.parent


def _shard(text: str) -> slice:
    index, shares = map(int, text.split("/"))
    if not 1 <= index <= shares:
        raise ValueError(text)
    return slice(index - 1, None, shares)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run", description="Check or measure a controller against its peers."
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="[bench] NAME", help="scenarios or workloads; * is a wildcard")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--controller", metavar="COMMAND", help="what to run (default: the peer)")
    who.add_argument("--record", action="store_true", help="rewrite expected/ from the peer")
    add("--as-peer", action="store_true", help="expect the peer's defaults of COMMAND, not elbow's")
    add("--dir", type=Path, default=_HOME, help="a directory with scenarios/ and expected/")
    add("--kube", choices=("kube", "kube-current"), default="kube", help="1.25, or 1.34")
    add("--external", action="store_true", help="bench: with Services as LBC takes them")
    add("--shard", type=_shard, default=slice(None), metavar="I/N", help="run one share of N")
    add("--latency-ms", type=float, help="added to each AWS call (default: 0; bench: 100)")
    add("--timeout", type=float, help="seconds allowed for each step (default: 30; bench: 300)")
    add("--logs", type=Path, help="keep controller output and the log of AWS calls here")
    arguments = parser.parse_intermixed_args()
    arguments.bench = arguments.names[:1] == ["bench"]
    if arguments.bench and arguments.record:
        parser.error("bench records nothing")
    return arguments


def _run(arguments: argparse.Namespace) -> bool:
    # Imported late: boto3 is slow to load, and isolate() starts the program again.
    from rig import bench, check, scenario
    from rig.lab import Lab

    scenarios = [] if arguments.bench else scenario.load(arguments.dir, arguments.names)
    scenarios = scenarios[arguments.shard]
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="elbow-rig-")))
        logs = arguments.logs or scratch
        logs.mkdir(parents=True, exist_ok=True)
        of_lbc = arguments.external or any(each.peer == "lbc" for each in scenarios)
        if of_lbc and not arguments.controller and (obstacle := peers.LBC.obstacle()):
            raise RigError(obstacle)
        controller = arguments.controller or (peers.LBC if of_lbc else peers.BUILT_IN).command()
        lab = Lab(controller, scratch, logs, cleanup, arguments.kube)
        if arguments.bench:
            latency_ms = 100 if arguments.latency_ms is None else arguments.latency_ms
            names, timeout = arguments.names[1:], arguments.timeout or 300
            return bench.bench(lab, names, latency_ms / 1e3, timeout, external=arguments.external)
        lab.proxy.latency = (arguments.latency_ms or 0) / 1e3
        if arguments.record:
            check.record(lab, scenarios, arguments.timeout or 30)
            return True
        as_peer = arguments.as_peer or not arguments.controller
        return check.check(lab, scenarios, arguments.timeout or 30, as_peer=as_peer)


def main() -> int:
    arguments = _arguments()
    host.isolate()
    host.scrub_environment()
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that child processes are stopped
        signal.signal(number, signal.default_int_handler)
    try:
        return 0 if _run(arguments) else 1
    except (RigError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
