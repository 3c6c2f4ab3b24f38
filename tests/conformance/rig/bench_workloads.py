"""What the benchmark asks of a controller. Each workload returns the seconds that it took."""

from collections.abc import Callable
from dataclasses import dataclass

from rig import Json
from rig.bench_run import Run

_TO_NODES = {"type": "external", "nlb-target-type": "instance", "scheme": "internet-facing"}
_TO_PODS = {
    "annotations": {"type": "nlb-ip", "scheme": "internet-facing"},
    "ports": [{"name": "web", "port": 80, "targetPort": 8080}],
}
_WAVE = 25  # a Deployment of 100 surges by this many, by default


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


def _rollout(run: Run) -> float:
    """In each wave new pods start, and once they are registered as many old ones are deleted.

    Only the time from each change of the EndpointSlice to its effect counts, and not the rig's own.
    The pods have no readiness gates, which would measure how often each controller polls.
    """
    trial, pods = run.trial, run.trial.world.workloads

    def follow(change: Json, action: str) -> float:
        first_call = len(trial.proxy.calls)
        trial.perform("pods", change)
        addresses = [pods.address(name) for name in change]
        return run.wait_for_targets(action, addresses, first_call) - pods.published_at

    trial.perform("pods", _pods("web", range(100)))
    run.create({"web": _TO_PODS}, targets=100)
    run.start()
    seconds = 0.0
    for first in range(0, 100, _WAVE):
        old = _pods("web", range(first, first + _WAVE))
        seconds += follow(_pods("web", range(100 + first, 100 + first + _WAVE)), "RegisterTargets")
        seconds += follow({name: {"state": "terminating"} for name in old}, "DeregisterTargets")
    run.wait_for_balancers(1, targets=100)
    return seconds


@dataclass(frozen=True)
class Workload:
    play: Callable[[Run], float]
    until: str  # what stops the clock
    objects: int
    built_in: bool = True  # it has a form that cloud-provider-aws can do
    external: bool = True  # and one that LBC can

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
}
