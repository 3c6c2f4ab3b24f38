"""Pods as targets: how soon a change reaches ELB, and what all the other pods cost."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import bench_fleet, chart, deploy, kubectl, workload
from harness.bench_memory import PATIENCE, peak_bytes
from harness.bench_verdict import MB, Verdict
from harness.bench_workloads import LATENCY
from harness.local_aws import LocalAws
from harness.process import wait_for
from harness.relay import Relay
from harness.sample_cluster import CLUSTER, ENFORCE, add_pod_address, stack_parameters
from harness.workload import PODS, SLICES, Workload
from rig import Json, RigError, bindings
from rig.kube import Kube
from rig.proxy import Call
from rig.world import World

SECONDS, RELAY_MB = 1, 100
_CHANGES = 5
_OTHER_PODS = 20
_QUIET_SECONDS = 3  # longer than the relay gathers changes for
_PER_SERVICE = 100  # as many as an EndpointSlice holds by default
_SERVED = 10


def changes(scratch: Path, logs: Path, *, bound: bool = False) -> Iterator[Verdict]:
    """From the write of an EndpointSlice to ELB's answer, with the stack's default waits.

    If `bound`, the pods are targets through a TargetGroupBinding.
    """
    kind, others = ("bound pod", "an unbound") if bound else ("pod", "another")
    with ExitStack() as cleanup:
        aws, world = _start(scratch, logs, cleanup)
        world.add_nodes({"node-1": {}, "node-2": {}})
        feature = "TargetGroupBindings" if bound else "ExternalServices"
        parameters = stack_parameters(world) | ENFORCE | {feature: True}
        stack = deploy.by_cloudformation(aws.site, parameters)
        if bound:
            chart.install_crd(world.kube)
        relay = Relay(stack, world.kube.kubeconfig)
        cleanup.callback(relay.stop)
        web, other = Workload(world, "web"), Workload(world, "other")
        (_bind if bound else _expose)(world)

        def settle() -> None:
            time.sleep(_QUIET_SECONDS)
            relay.wait_until_answered()
            stack.rest()

        def seconds_to_register(name: str) -> float:
            def registration() -> Call | None:
                made = (c for c in aws.calls[:] if c.action == "RegisterTargets" and c.end)
                return next((c for c in made if address in c.parameters.values()), None)

            address = add_pod_address(world, "node-1")
            settle()
            web.start(name, "node-1", address, gated=False)
            call = wait_for(f"{name} to be registered", registration)
            if call.error or not call.end:
                raise RigError(f"{name} was not registered: {call.error}")
            return call.end - web.published_at

        seconds_to_register("first")  # it also needs a node rule, and a function's cold start
        aws.delay(LATENCY)
        seconds = [seconds_to_register(f"web-{number}") for number in range(_CHANGES)]
        print(f"\nSeconds until a new {kind} is registered:", *(f"{each:.2f}" for each in seconds))

        settle()
        aws.calls.clear()
        for number in range(_OTHER_PODS):
            other.start(f"other-{number}", "node-2", f"10.244.2.{number + 2}", gated=False)
        for number in range(_OTHER_PODS):
            other.terminate(f"other-{number}")
            other.end(f"other-{number}")
        settle()
        sent = len(_sent(aws))
        seconds_to_register("last")  # so the relay was watching all along
    what = f"a {kind}'s change reaches ELB: seconds, median of {_CHANGES}"
    yield Verdict(what, statistics.median(seconds), SECONDS)
    yield Verdict(f"{_OTHER_PODS} pods of {others} Service come and go: events", sent, 0)


def memory(pod_count: int, node_count: int, scratch: Path, logs: Path) -> Iterator[Verdict]:
    """Through two listings. The Nodes have no instances, so no pod becomes a target."""
    with ExitStack() as cleanup:
        aws, world = _start(scratch, logs, cleanup)
        nodes = [
            world.kube.call("POST", "/api/v1/nodes", bench_fleet.node(number))["metadata"]["name"]
            for number in range(node_count)
        ]
        workload.allow_pods(world.kube)
        firsts = range(0, pod_count, _PER_SERVICE)
        for index, first in enumerate(firsts):
            name, numbers = f"app-{index}", range(first, min(first + _PER_SERVICE, pod_count))
            endpoints = [_run_pod(world.kube, name, n, nodes[n % node_count]) for n in numbers]
            world.kube.call("POST", SLICES, workload.endpoint_slice(name, name, endpoints))
            plain = {"type": "ClusterIP", "annotations": {}}
            world.apply({name: workload.SERVICE | ({} if index < _SERVED else plain)})
        parameters = (
            stack_parameters(world) | ENFORCE | {"ExternalServices": True, "PodCidrs": "none"}
        )
        stack = deploy.by_cloudformation(aws.site, parameters)
        relay = Relay(stack, world.kube.kubeconfig, ELBOW_SNAPSHOT_SECONDS="60")
        cleanup.callback(relay.stop)

        def has_sent_every_pod() -> bool:
            sets = (e["Detail"] for e in _sent(aws) if e["DetailType"] == "Pod Targets Changed")
            subsets = (subset for each in sets for subset in json.loads(each)["subsets"])
            addresses = {pod["address"] for subset in subsets for pod in subset["pods"]}
            return len(addresses) == min(pod_count, _SERVED * _PER_SERVICE)

        wait_for("a second listing", lambda: relay.metrics().get("listings_total", 0) > 1, PATIENCE)
        wait_for("the served Services' pods", has_sent_every_pod, PATIENCE)
        peak = peak_bytes(Path(f"/proc/{relay.process.pid}"))
    what = f"elbow-relay: peak MB, {pod_count} pods on {node_count} Nodes"
    yield Verdict(what, peak / MB, RELAY_MB)


def _start(scratch: Path, logs: Path, cleanup: ExitStack) -> tuple[LocalAws, World]:
    aws = LocalAws(scratch, cleanup)
    aws.logs = logs
    return aws, World(aws, Kube(scratch, cleanup), CLUSTER)


def _expose(world: World) -> None:
    world.apply({"web": workload.SERVICE, "other": {"ports": [{"port": 80}]}})
    for name in ("web", "other"):
        kubectl.wait_for_hostname(world.kube, name)


def _bind(world: World) -> None:
    world.apply(dict.fromkeys(("web", "other"), bindings.SERVICE))
    balancer = bindings.OutsideBalancer(world, "outside")
    group = balancer.add_group("web")
    bindings.consent(world, group)
    wanted = bindings.binding("web", targetGroupARN=group, networking=balancer.networking())
    world.kube.call("POST", bindings.BINDINGS, wanted)


def _sent(aws: LocalAws) -> list[Json]:
    """The relay's events since `calls` was cleared."""
    calls = (c for c in aws.calls[:] if (c.caller, c.action) == ("relay", "PutEvents"))
    return [entry for call in calls for entry in json.loads(call.body)["Entries"]]


def _run_pod(kube: Kube, service: str, number: int, node: str) -> Json:
    """A ready pod, whose settings give it a real one's few kilobytes. Gives its endpoint."""
    name, address = f"{service}-{number}", "100.64.{}.{}".format(*divmod(number, 250))
    pod = workload.pod(name, service, node, gated=False)
    settings = [{"name": f"SETTING_{n}", "value": "an-ordinary-value" * 2} for n in range(30)]
    pod["spec"]["containers"][0]["env"] = settings
    uid = kube.call("POST", PODS, pod)["metadata"]["uid"]
    kube.call("PATCH", f"{PODS}/{name}/status", {"status": workload.status(address, ready=True)})
    return workload.endpoint(name, uid, address, node)
