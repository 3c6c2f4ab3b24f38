"""Peak resident memory in a large cluster: the functions', and the relay's."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from harness import FUNCTIONS, bench_fleet, binary, deploy, events
from harness.bench_verdict import MB, Verdict
from harness.local_aws import LocalAws
from harness.process import wait_for
from harness.relay import Relay
from harness.sample_cluster import ENFORCE, SampleCluster, stack_parameters
from harness.stack import Stack
from rig import Json, RigError
from rig.kube import Kube
from rig.vpc import Machine

FUNCTION_MB, RELAY_MB = 64, 30
LARGEST_FUNCTION_MB = 128  # above 1,000 Nodes
_PART = 1000  # objects in one part of a snapshot
_INGRESSES = 20  # in one group, each with a Service of its own and node targets
PATIENCE = 1200
# A window allows batches of 100, which take the most memory.
_PARAMETERS = {"BatchWindowSeconds": 1, "QuotaRulesPerGroup": 1000} | dict.fromkeys(
    (
        "QuotaRoutesPerTable",
        "QuotaClassicInstances",
        "QuotaTargetsPerGroup",
        "QuotaNetworkTargets",
        "QuotaNetworkTargetsPerZone",
    ),
    10_000,
)


def functions(node_count: int, service_count: int, scratch: Path, logs: Path) -> Iterator[Verdict]:
    """Through a first listing, a node's joining and a sweep. Half of the Services have NLBs."""
    os.environ["MOTO_RULES_PER_GROUP"] = str(_PARAMETERS["QuotaRulesPerGroup"])
    with ExitStack() as cleanup:
        aws = LocalAws(scratch, cleanup)
        aws.logs = logs
        cluster = SampleCluster(aws)
        fleet = bench_fleet.Fleet(int(urlsplit(aws.site.cloud_url).port or 0), cluster, node_count)
        parameters = stack_parameters(cluster) | ENFORCE | _PARAMETERS
        parameters |= {
            "PodCidrs": bench_fleet.POD_CIDRS,
            "Ingresses": "true",
            "QuotaApplicationTargets": _INGRESSES * node_count,
        }
        stack = deploy.by_cloudformation(replace(aws.site, cloud_url=fleet.url), parameters)
        *nodes, last = (events.node(Machine("", bench_fleet.node(n))) for n in range(node_count))
        for node in (*nodes, last):
            del node["status"]  # the relay does not send it
        services = [
            events.service(f"web-{n}", {80: 30000 + n}, {"type": "nlb"} if n % 2 else {})
            for n in range(service_count)
        ]
        steps = {
            "the Nodes": [*map(events.node_changed, nodes), *_snapshot(nodes)],
            "the Services": list(map(events.service_changed, services)),
            "the Ingresses": list(map(_ingress, range(_INGRESSES))),
            "the API load balancer": [events.sample("api-load-balancer.applied")],
            "one more Node": [events.node_changed(last), events.route_needed(last)],
        }
        outcomes: dict[tuple[str, str], Json] = {}
        peaks: Counter[str] = Counter()

        def finish(step: str) -> None:
            nonlocal peaks
            stack.rest(PATIENCE)
            peaks |= _function_peaks(aws.ministack.pid)
            for result in sorted(stack.results(), key=lambda result: result["time"]):
                outcomes[result["kind"], result["uid"]] = result
            figures = ", ".join(f"{name} {size / MB:.0f}" for name, size in sorted(peaks.items()))
            print(f"  peak MB after {step}: {figures}")

        print(f"\nFunctions, with {node_count} Nodes and {service_count} Services")
        for step, batch in steps.items():
            stack.put(*batch)
            finish(step)
        stack.send("sweep", events.scheduled())
        finish("a sweep")
        expected = {
            "Route": node_count,
            "Service": service_count,
            "Ingress": _INGRESSES,
            "ApiLoadBalancer": 1,
        }
        _check(stack, list(outcomes.values()), expected)
        full = sum(len(members) == node_count for members in fleet.members.values())
        if (len(fleet.routes), full) != (node_count, service_count + _INGRESSES):
            raise RigError(f"{len(fleet.routes)} routes, and {full} backends with every Node")
        if unmeasured := set(FUNCTIONS) - set(peaks):
            raise RigError(f"no process was found for {sorted(unmeasured)}")
    most = FUNCTION_MB if node_count <= 1000 else LARGEST_FUNCTION_MB
    for function in FUNCTIONS:
        what = f"{function}: peak MB, {node_count} Nodes and {service_count} Services"
        yield Verdict(what, peaks[function] / MB, most)


def _ingress(number: int) -> Json:
    name = f"site-{number}"
    service = events.service(name, {80: 32000 + number}, type="NodePort")
    ingress = events.ingress(name, {f"/{name}": f"{name}:80"}, {"group.name": "site"})
    return events.ingress_changed(ingress, [service])


def _snapshot(nodes: list[Json]) -> list[Json]:
    parts = [events.snapshot([], nodes[n : n + _PART]) for n in range(0, len(nodes), _PART)]
    for number, part in enumerate(parts, 1):
        part["detail"] |= {"part": number, "parts": len(parts)}
    return parts


def relay(node_count: int, scratch: Path, logs: Path) -> Iterator[Verdict]:
    """Through two listings. Routes are off, because these Nodes have no instances."""
    with ExitStack() as cleanup:
        aws, kube = LocalAws(scratch, cleanup), Kube(scratch, cleanup)
        aws.logs = logs
        for number in range(node_count):
            kube.call("POST", "/api/v1/nodes", bench_fleet.node(number))
        parameters = (
            stack_parameters(SampleCluster(aws)) | ENFORCE | _PARAMETERS | {"PodCidrs": "none"}
        )
        stack = deploy.by_cloudformation(aws.site, parameters)
        running = Relay(stack, kube.kubeconfig, ELBOW_SNAPSHOT_SECONDS="60")
        cleanup.callback(running.stop)

        def relisted() -> bool:
            metrics = running.metrics()
            return metrics.get("listings_total", 0) >= 2 and not metrics["unanswered"]

        wait_for("the relay's second listing to be answered", relisted, PATIENCE)
        peak = peak_bytes(Path(f"/proc/{running.process.pid}"))
    yield Verdict(f"elbow-relay: peak MB, {node_count} Nodes", peak / MB, RELAY_MB)


def _check(stack: Stack, results: list[Json], expected: dict[str, int]) -> None:
    """A figure counts only if the work was done."""
    ready = Counter(result["kind"] for result in results if result["outcome"] == "ready")
    others = [result for result in results if result["outcome"] != "ready"]
    if others or stack.dead_letters() or not ready >= Counter(expected):
        raise RigError(f"the work was not done: ready are {dict(ready)}, but not {others[:3]}")


def _function_peaks(ministack: int) -> Counter[str]:
    """The largest peak among each function's live processes."""
    names = {binary(function): function for function in FUNCTIONS}
    peaks: Counter[str] = Counter()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, KeyError):
            if _status(process)["PPid"] == ministack:
                peaks |= Counter({names[(process / "exe").readlink()]: peak_bytes(process)})
    return peaks


def peak_bytes(process: Path) -> int:
    return _status(process)["VmHWM"] * 1024


def _status(process: Path) -> dict[str, int]:
    fields = re.findall(r"^(\w+):\s+(\d+)", (process / "status").read_text(), re.MULTILINE)
    return {name: int(value) for name, value in fields}
