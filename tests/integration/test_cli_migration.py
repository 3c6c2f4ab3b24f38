"""docs/migrating.md, followed step by step from Kubernetes' own controller to elbow and back."""

import re
from contextlib import ExitStack

from harness import ROOT, kubectl
from harness import deploy as deployment
from harness.cli import assert_snapshot, planned_calls
from harness.local_aws import read_back
from harness.peer import running_peer
from harness.process import wait_for
from harness.sample_cluster import stack_parameters

GUIDE = (ROOT / "docs/migrating.md").read_text()
SERVICES = {
    "shop/web": {"ports": [{"port": 80, "nodePort": 30080}]},
    # The peer ignores this on an NLB, so the pods behind it do not expect the header.
    "shop/api": {
        "annotations": {"type": "nlb", "proxy-protocol": "*"},
        "ports": [{"port": 443, "nodePort": 30443}],
    },
}


def commands_of(heading):
    """The guide's own `elbow` commands under a heading."""
    section = GUIDE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    [block] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return re.findall(r"^elbow ([^#\n]+?) *(?:#.*)?$", block, re.MULTILINE)


def test_the_guide_leads_from_the_peer_to_elbow_and_back(aws, world, start_relay, elbow, tmp_path):
    kube = world.kube
    elbow.environment["KUBECONFIG"] = str(kube.kubeconfig)

    def deploy(**parameters):
        """`sam deploy`, and then the relay's start in the same mode."""
        stack = deployment.by_sam(aws.site, parameters, tmp_path)
        relay = start_relay(stack)
        relay.wait_until_answered()
        stack.rest()
        return relay

    def elbows_writes():
        return sorted(
            f"{call.service}:{call.action}"
            for call in aws.calls
            if call.cloud and call.mutating and call.caller != "peer"
        )

    world.add_nodes({"node-1": {}, "node-2": {}})
    world.apply(SERVICES)
    with ExitStack() as old_controllers:
        old_controllers.enter_context(running_peer(aws.site, world))
        hostnames = {name: kubectl.wait_for_hostname(kube, name) for name in SERVICES}
        for node in world.machines:
            kubectl.wait_for_network(world, node, unavailable=False)
        for name in ("web", "api"):
            kubectl.wait_for_event(kube, name, "EnsuredLoadBalancer")

        elbow.use_no_stack(world)
        runs = [elbow(line) for line in commands_of("1. Plan")]
        assert runs[-1].out.endswith("No changes.\n")

        tightest, *rest = commands_of("2. Observe")
        words = elbow(tightest.removesuffix(" > guardrails.txt")).out.split()
        guardrails = dict(word.split("=", 1) for word in words)
        del guardrails["NodePortRange"]  # as the guide says to, if nothing may change
        relay = deploy(**stack_parameters(world), **guardrails, SettleSeconds=0, Mode="observe")
        runs += [elbow(line) for line in rest]

    # An edit made while nothing enforces waits for elbow.
    world.apply({"shop/web": {"annotations": {"connection-idle-timeout": "120"}}})
    [plan] = commands_of("3. Switch off the old controllers")
    runs.append(elbow(plan))
    planned = planned_calls(elbow(f"{plan} -o json").json())
    assert (planned, elbows_writes()) == (["elb:ModifyLoadBalancerAttributes"], [])

    relay.stop()
    relay = deploy(Mode="enforce")
    runs += [elbow(line) for line in commands_of("4. Enforce")]
    assert elbows_writes() == planned
    assert {name: kubectl.hostname(kube, name) for name in SERVICES} == hostnames
    assert_snapshot("migration", *runs, vpc=world)

    # What adoption held back happens once its annotation is edited.
    aws.calls.clear()
    world.apply({"shop/api": {"annotations": {"proxy-protocol": "443"}}})
    wait_for("the PROXY protocol", lambda: aws.writes() == ["elbv2:ModifyTargetGroupAttributes"])

    # The way back.
    relay.stop()
    wait_for("the functions to come to rest", aws.ministack.at_rest)
    stack = deployment.by_sam(aws.site, {"Mode": "observe"}, tmp_path)
    assert stack.settings()["ELBOW_MODE"] == "observe"
    kube.call("DELETE", "/api/v1/namespaces/shop/events")
    left = read_back(world)
    with running_peer(aws.site, world):
        for name in ("web", "api"):
            kubectl.wait_for_event(kube, name, "EnsuredLoadBalancer")
        assert read_back(world) == left
        assert {name: kubectl.hostname(kube, name) for name in SERVICES} == hostnames
        world.delete(SERVICES)
        for name in SERVICES:
            kubectl.wait_until_gone(kube, name)
    assert (read_back(world)["classic"], read_back(world)["network"]) == ({}, {})
