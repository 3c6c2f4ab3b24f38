"""What the benchmark asks of a controller. Each workload returns the seconds that it took."""

from collections.abc import Callable
from dataclasses import dataclass

from rig import Json, bench_ingresses, bindings
from rig.bench_run import Run, UnfinishedError

_TO_NODES = {"type": "external", "nlb-target-type": "instance", "scheme": "internet-facing"}
_TO_PODS = {
    "annotations": {"type": "nlb-ip", "scheme": "internet-facing"},
    "ports": [{"name": "web", "port": 80, "targetPort": 8080}],
}
_WAVE = 25  # a Deployment of 100 surges by this many, by default
_LISTENERS = 50  # the most that a Network load balancer may have


def _service(run: Run, first_node_port: int, ports: int = 1, *, network: bool = False) -> Json:
    built_in = {"type": "nlb"} if network else {}
    return {
        "annotations": _TO_NODES if run.external else built_in,
        "ports": [
            {"name": f"p{index}", "port": 80 + index, "nodePort": first_node_port + index}
            for index in range(ports)
        ],
    }


def _mixed(run: Run, services: int) -> Json:
    """Services with one port each; unless external, half get a classic balancer."""
    return {f"web-{n}": _service(run, 30000 + n, network=n % 2 == 1) for n in range(services)}


def _create_clb(run: Run) -> float:
    run.start()
    return run.create({"web": _service(run, 30000)})


def _create_nlb(run: Run) -> float:
    run.start()
    return run.create({"web": _service(run, 30000, ports=3, network=True)})


def _restart(run: Run) -> float:
    run.create(_mixed(run, 20))
    run.trial.perform("controller", "stop")
    run.start()
    run.trial.perform("controller", "start")
    run.wait_for_balancers(20, targets=3)
    return run.seconds_to_last_call()


def _node_joins(run: Run) -> float:
    run.create(_mixed(run, 20))
    run.trial.world.launch("node-4")
    run.start()
    run.trial.world.join("node-4")
    run.wait_for_balancers(20, targets=4)
    return run.seconds_to_last_call(writes_only=True)


def _create_50(run: Run) -> float:
    """Classic, unless external: 25 with node rules of their own would pass a group's 60."""
    run.start()
    return run.create({f"web-{n}": _service(run, 30000 + n) for n in range(50)})


def _routes(run: Run) -> float:
    names = [f"node-{number}" for number in range(4, 24)]
    for name in names:
        run.trial.world.launch(name)
    run.wait_for_routes(3)
    run.start()
    for name in names:
        run.trial.world.join(name)
    return run.wait_for_routes(23)


def _pods(service: str, numbers: range) -> Json:
    return {f"{service}-{n}": {"node": f"node-{n % 3 + 1}"} for n in numbers}


def _create_50_with_pods(run: Run) -> float:
    """Each has three pods, which are running already."""
    names = [f"web-{n}" for n in range(50)]
    for name in names:
        run.trial.perform("pods", _pods(name, range(3)))
    run.start()
    return run.create(dict.fromkeys(names, _TO_PODS))


def _follow(run: Run, change: Json, action: str) -> float:
    """Seconds from the last write of an EndpointSlice until `action` has covered these pods."""
    first_call, pods = len(run.trial.proxy.calls), run.trial.world.workloads
    run.trial.perform("pods", change)
    addresses = [pods.address(name) for name in change]
    return run.wait_for_targets(action, addresses, first_call) - pods.published_at


def _rollout(run: Run) -> float:
    """In each wave new pods start, and once they are registered as many old ones are deleted.

    Only the time from each change of the EndpointSlice to its effect counts, and not the rig's own.
    The pods have no readiness gates, which would measure how often each controller polls.
    """
    run.trial.perform("pods", _pods("web", range(100)))
    run.create({"web": _TO_PODS}, targets=100)
    run.start()
    seconds = 0.0
    for first in range(0, 100, _WAVE):
        old = _pods("web", range(first, first + _WAVE))
        new = _pods("web", range(100 + first, 100 + first + _WAVE))
        seconds += _follow(run, new, "RegisterTargets")
        seconds += _follow(run, {pod: {"state": "terminating"} for pod in old}, "DeregisterTargets")
    run.wait_for_balancers(1, targets=100)
    return seconds


def _rollout_bindings(run: Run) -> float:
    """Each binding has `networking` and two pods, which are replaced as a Deployment does it.

    A new pod starts, an old one terminates once that is registered, and it goes once it is
    deregistered. All the Deployments take each step together. The clock is that of `_rollout`.
    """
    world, names = run.trial.world, [f"web{n}" for n in range(100)]

    def each_pod(number: int) -> Json:
        return {
            f"{name}-{number}": {"node": f"node-{(index + number) % 3 + 1}"}
            for index, name in enumerate(names)
        }

    groups: dict[str, str] = {}
    for first in range(0, len(names), _LISTENERS):
        balancer = bindings.OutsideBalancer(world, f"outside-{first}")
        groups |= {name: balancer.add_group(name) for name in names[first : first + _LISTENERS]}
    for group in groups.values():
        bindings.consent(world, group)
    world.apply(dict.fromkeys(names, bindings.SERVICE))
    running = each_pod(0) | each_pod(1)
    world.pods(running)

    run.start()
    for name, group in groups.items():
        wanted = bindings.binding(name, targetGroupARN=group, networking=balancer.networking())
        world.kube.call("POST", bindings.BINDINGS, wanted)
    addresses = [world.workloads.address(name) for name in running]
    run.wait_for_targets("RegisterTargets", addresses, run.first_call)
    run.wait_for_last_call()
    run.lap("creating them")

    seconds = 0.0
    for number in (0, 1):
        old = each_pod(number)
        seconds += _follow(run, each_pod(number + 2), "RegisterTargets")
        seconds += _follow(run, {pod: {"state": "terminating"} for pod in old}, "DeregisterTargets")
        world.pods({pod: {"state": "gone"} for pod in old})
    run.wait_for_last_call()
    for name, group in groups.items():
        new = {world.workloads.address(f"{name}-{number}") for number in (2, 3)}
        if (found := bindings.targets(world, group)) != new:
            raise UnfinishedError(f"{name} ended with {sorted(found)}, not {sorted(new)}")
    return seconds


@dataclass(frozen=True)
class Workload:
    play: Callable[[Run], float]
    until: str  # what stops the clock
    objects: int
    built_in: bool = True  # it has a form that cloud-provider-aws can do
    external: bool = True  # and one that LBC can
    bindings: bool = False  # it has TargetGroupBindings, and no Service with a load balancer
    ingresses: bool = False  # the same for Ingresses

    def has_form(self, *, external: bool) -> bool:
        return self.external if external else self.built_in


WORKLOADS = {
    "create-clb": Workload(_create_clb, "serving", 1, external=False),
    "create-nlb-3-ports": Workload(_create_nlb, "serving", 1),
    "restart-20-services": Workload(_restart, "last call", 20),
    "node-joins-20-services": Workload(_node_joins, "last write", 20),
    "create-50-services": Workload(_create_50, "all serving", 50),
    "routes-20-nodes": Workload(_routes, "last condition", 20, external=False),
    "create-50-pod-services": Workload(_create_50_with_pods, "all serving", 50, built_in=False),
    "rollout-100-pods": Workload(_rollout, "each wave", 100, built_in=False),
    "rollout-100-bindings": Workload(
        _rollout_bindings, "each step", 100, built_in=False, bindings=True
    ),
    "add-path-90-rules": Workload(
        bench_ingresses.add_path, "last write", 90, built_in=False, ingresses=True
    ),
    "create-80-ingresses": Workload(
        bench_ingresses.create_80, "all serving", 80, built_in=False, ingresses=True
    ),
    "idle-group": Workload(
        bench_ingresses.idle_group, "last call", 90, built_in=False, ingresses=True
    ),
}
