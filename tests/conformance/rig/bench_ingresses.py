"""The benchmark's workloads with Ingresses. Each returns the seconds that it took."""

import time

from rig import Json, bindings
from rig.bench_run import Run

_GROUP = {"group.name": "site", "scheme": "internet-facing", "target-type": "ip"}
_PODS = 2  # of each Service
_MEMBERS, _PATHS = 9, 10  # of the group with 90 rules


def create_80(run: Run) -> float:
    """Each has a host and a Service, whose pods are running already."""
    names = _backends(run, 80)
    run.start()
    _create(run, names, ["/"])
    run.milestones["last status"] = _wait_for_status(run)
    _wait_until_serving(run, names, rules=len(names))
    for title, action in (("last rule", "CreateRule"), ("last target", "RegisterTargets")):
        calls = run.trial.proxy.calls[run.first_call :]
        run.milestones[title] = max(c.end or 0 for c in calls if c.action == action) - run.started
    return max(*run.milestones.values(), run.seconds_to_last_call(writes_only=True))


def add_path(run: Run) -> float:
    """The middle member gets a path in the middle of its own, to the Service that it has."""
    names, paths = _group_of_90(run)
    paths.insert(_PATHS // 2, "Exact /new")
    middle = names[_MEMBERS // 2]
    run.start()
    run.trial.perform("ingresses", {middle: {"rules": _rules(middle, paths)}})
    _wait_until_serving(run, names, rules=_MEMBERS * _PATHS + 1)
    return run.seconds_to_last_call(writes_only=True)


def idle_group(run: Run) -> float:
    """An annotation that means nothing makes the controller look again. Then it restarts."""
    names, _paths = _group_of_90(run)
    run.start()
    run.trial.perform("ingresses", {names[0]: {"annotations": {"example.com/touched": "yes"}}})
    run.wait_for_last_call()
    seconds = run.seconds_to_last_call()
    run.trial.perform("controller", "stop")
    restarted = time.monotonic()
    run.trial.perform("controller", "start")
    _wait_until_serving(run, names, rules=_MEMBERS * _PATHS)
    return seconds + max(0.0, run.trial.proxy.last_activity() - restarted)


def _backends(run: Run, count: int) -> list[str]:
    names = [f"web{number:02}" for number in range(count)]
    run.trial.perform("apply", dict.fromkeys(names, bindings.SERVICE))
    pods = {
        f"{name}-{number}": {"node": f"node-{(index + number) % 3 + 1}"}
        for index, name in enumerate(names)
        for number in range(_PODS)
    }
    run.trial.perform("pods", pods)
    return names


def _rules(name: str, paths: list[str]) -> Json:
    return {f"{name}.example.com": dict.fromkeys(paths, f"{name}:80")}


def _create(run: Run, names: list[str], paths: list[str]) -> None:
    wanted = {name: {"annotations": _GROUP, "rules": _rules(name, paths)} for name in names}
    run.trial.perform("ingresses", wanted)


def _group_of_90(run: Run) -> tuple[list[str], list[str]]:
    names, paths = _backends(run, _MEMBERS), [f"Exact /{number}" for number in range(_PATHS)]
    _create(run, names, paths)
    _wait_for_status(run)
    _wait_until_serving(run, names, rules=_MEMBERS * _PATHS)
    return names, paths


def _wait_for_status(run: Run) -> float:
    def done() -> bool:
        found = run.trial.world.kube.ingresses().values()
        return all(each["status"]["loadBalancer"].get("ingress") for each in found)

    return run.wait("a status on every Ingress", done)


def _wait_until_serving(run: Run, names: list[str], rules: int) -> None:
    """Until the controller is quiet, and one listener has these rules and every pod."""
    world = run.trial.world
    elbv2 = world.aws.elbv2

    def done() -> bool:
        run.wait_for_last_call()
        counts = [
            len(elbv2.describe_rules(ListenerArn=listener["ListenerArn"])["Rules"]) - 1
            for balancer in elbv2.describe_load_balancers()["LoadBalancers"]
            for listener in elbv2.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])[
                "Listeners"
            ]
        ]
        groups = elbv2.describe_target_groups()["TargetGroups"]
        targets = [len(bindings.targets(world, group["TargetGroupArn"])) for group in groups]
        return counts == [rules] and targets == [_PODS] * len(names)

    run.wait(f"{rules} rules, and {len(names)} target groups with their pods", done)
