"""docs/upgrading.md, with both releases' own programs and a real API server."""

import subprocess
from pathlib import Path

import pytest

from harness import events, kubectl
from harness.deploy import update
from harness.iam_caller import Caller
from harness.local_aws import read_back
from harness.process import wait_for
from harness.release import CURRENT, RELEASED
from harness.story import targets

SERVICES = {
    "classic": {"ports": [{"port": 80}], "annotations": {"proxy-protocol": "*"}},
    "network": {"ports": [{"port": 443}], "annotations": {"type": "nlb"}},
}


def judge_as(aws, release):
    """The released policies test events:source with a plain StringEquals. The current get no help.

    If AWS denies that, no such stack works, and there is nothing to upgrade or go back to.
    """
    aws.iam.lone_source_is_text = release is RELEASED


def change(aws, stack, release):
    judge_as(aws, RELEASED)  # either release's policies may apply until the update ends
    stack = update(stack, release)
    judge_as(aws, release)
    return stack


def create_services(world):
    world.apply(SERVICES)
    return {name: kubectl.wait_for_hostname(world.kube, name) for name in SERVICES}


def settle(relay, stack):
    relay.wait_until_answered()
    stack.rest()


def join_and_delete(world, stack, relay):
    """A node joins, and then the Services go: both need the relay and the stack to agree."""
    world.add_nodes({"node-2": {}})
    kubectl.wait_for_network(world, "node-2", unavailable=False)
    both = {f"lb:default/{name}": ["node-1", "node-2"] for name in SERVICES}
    wait_for("node-2 to be a target", lambda: both.items() <= targets(read_back(world)).items())

    world.delete(SERVICES)
    for name in SERVICES:
        kubectl.wait_until_gone(world.kube, name)
    settle(relay, stack)
    assert both.keys().isdisjoint(targets(read_back(world)))
    assert read_back(world)["unused_target_groups"] == []
    assert relay.metrics()["errors_total"] == 0
    assert stack.dead_letters() == []


def sweep(aws, stack):
    """Gives the functions that read EC2 or ELB. The results are left for the relay."""
    start = len(aws.calls)
    stack.send("sweep", events.scheduled())
    stack.rest()
    return {call.caller for call in aws.calls[start:] if call.cloud}


def running_from(aws):
    """The directories of the programs that Lambda has running."""
    command = ["ps", "-ww", "-o", "args=", "--ppid", str(aws.ministack.pid)]
    programs = subprocess.check_output(command, text=True).splitlines()
    return {Path(program).parent for program in programs if program.startswith("/")}


@pytest.mark.parametrize("release", [RELEASED, CURRENT], ids=lambda release: release.name)
def test_only_the_released_policies_need_the_judges_help(aws, cluster, deploy, release):
    stack = deploy(cluster, release=release)
    entry = {"EventBusName": stack.outputs["EventBusName"], "DetailType": "any", "Detail": "{}"}
    caller, entries = Caller.function(aws, stack, "sweep"), [entry | {"Source": "elbow"}]
    assert caller.may("events.put_events", Entries=entries) == (release is CURRENT)
    judge_as(aws, RELEASED)
    assert caller.may("events.put_events", Entries=entries)
    assert not caller.may("events.put_events", Entries=[entry | {"Source": "another"}])


@pytest.mark.parametrize(
    ("of_relay", "of_stack"),
    [(RELEASED, CURRENT), (CURRENT, RELEASED)],
    ids=["old relay, new stack", "new relay, old stack"],
)
def test_a_relay_works_with_the_other_releases_stack(
    aws, world, deploy, start_relay, of_relay, of_stack
):
    judge_as(aws, of_stack)
    world.add_nodes({"node-1": {}})
    stack = deploy(world, release=of_stack)
    relay = start_relay(stack, release=of_relay)
    create_services(world)
    join_and_delete(world, stack, relay)


@pytest.mark.parametrize(
    ("first", "steps"),
    [(RELEASED, [CURRENT]), (RELEASED, [CURRENT, RELEASED]), (CURRENT, [RELEASED])],
    ids=["upgrade", "upgrade and go back", "go back with what the new release made"],
)
def test_changing_release_writes_nothing_and_work_goes_on(
    aws, world, deploy, start_relay, first, steps
):
    judge_as(aws, first)
    world.add_nodes({"node-1": {}})
    stack = deploy(world, release=first)
    relay = start_relay(stack, release=first)
    hostnames = create_services(world)
    settle(relay, stack)
    before, outputs = read_back(world), stack.outputs
    aws.calls.clear()

    for release in steps:
        # The stack goes first on the way up, and last on the way back.
        for part in ("stack", "relay") if release is CURRENT else ("relay", "stack"):
            if part == "stack":
                stack = change(aws, stack, release)
            else:
                assert relay.stop() == 0
                relay = start_relay(stack, release=release)
            settle(relay, stack)
            assert sweep(aws, stack) >= {"service-changed", "route-needed"}
            assert aws.writes() == [], f"after the {release.name} {part}"
        assert running_from(aws) == {release.binary("sweep").parent}

    assert read_back(world) == before
    assert {name: kubectl.hostname(world.kube, name) for name in SERVICES} == hostnames
    for name in RELEASED.template()["Outputs"]:
        assert stack.outputs[name] == outputs[name]
    assert [e["message"] for e in world.kube.items("events") if e["type"] == "Warning"] == []
    join_and_delete(world, stack, relay)


def test_the_api_load_balancer_is_untouched_by_an_upgrade_and_by_going_back(aws, cluster, deploy):
    judge_as(aws, RELEASED)
    stack = deploy(cluster, release=RELEASED)
    stack.play(*events.listing([], [events.node(cluster.machines["node-1"])]))
    [*_, result] = stack.play(events.sample("api-load-balancer.applied"))
    assert result["outcome"] == "ready"
    aws.calls.clear()

    for release in (CURRENT, RELEASED):
        stack = change(aws, stack, release)
        assert "api-load-balancer" in sweep(aws, stack)
        assert aws.writes() == []
        assert [each for each in stack.results() if each["outcome"] != "ready"] == [], release.name
