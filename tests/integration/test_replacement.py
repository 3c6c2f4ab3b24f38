"""An edit that AWS cannot make in place: a second load balancer takes over from the first."""

import time

import pytest

from harness import events, kubectl
from harness.cli import kops_documents
from harness.iam_caller import Caller
from harness.local_aws import read_back
from harness.process import wait_for
from harness.story import ingress

NODE_PORT, CHECK_PORT = 30080, 30999
SWEEP_SECONDS = 3


def hostnames(aws):
    classic = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    network = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    return {each["DNSName"] for each in classic + network}


def test_a_service_moves_from_classic_to_a_network_load_balancer(
    aws, world, deploy, start_relay, elbow
):
    kube = world.kube
    world.add_nodes({"node-1": {}, "node-2": {}})
    elbow.use(stack := deploy(world))
    start_relay(stack)

    def annotate(annotations):
        world.apply({"web": {"annotations": annotations}})

    def sweep_until(what, probe):
        """The stack would look again by itself, but only every 25 seconds."""
        due = time.monotonic() + 1

        def swept():
            nonlocal due
            if time.monotonic() > due and not aws.ministack.running():
                stack.send("sweep", events.scheduled())
                due = time.monotonic() + SWEEP_SECONDS
            return probe()

        return wait_for(what, swept)

    def told(reason, text, wait=wait_for):
        def found():
            return [e for e in kubectl.events(kube, "web", reason) if text in e["message"]]

        return wait(f"{reason} with {text!r}", found)[0]

    def status_shows(text):
        wait_for(f"{text!r} in the status", lambda: text in elbow("status default/web").out)

    world.apply({"web": {"ports": [{"port": 80, "nodePort": NODE_PORT}]}})
    old = kubectl.wait_for_hostname(kube, "web")
    [classic] = read_back(world)["classic"].values()

    # Only the new one checks this port, so it alone can be made unhealthy.
    for machine in world.machines.values():
        aws.silence(machine, CHECK_PORT)
    annotate({"type": "nlb", "healthcheck-port": str(CHECK_PORT)})
    assert told("SyncLoadBalancerFailed", "elbow/replace")["type"] == "Warning"
    assert hostnames(aws) == {old}

    annotate({"elbow/replace": "true", "elbow/replace-keep-seconds": "3600"})
    told("ReplacingLoadBalancer", "Preparing an internet-facing network load balancer")
    told(None, "from the clients' own addresses")
    told(None, "the new load balancer has no healthy target", sweep_until)
    [new] = hostnames(aws) - {old}
    status_shows("building the new one")
    assert kubectl.hostname(kube, "web") == old

    aws.silence(world.machines["node-1"])
    lagging = world.machines["node-2"].instance_id
    told(None, f"is not healthy on {lagging}, as the old one is", sweep_until)
    assert kubectl.hostname(kube, "web") == old

    aws.silence(world.machines["node-2"])
    sweep_until("the hostname to move", lambda: kubectl.hostname(kube, "web") == new)
    told("ReplacingLoadBalancer", f"Moved the hostname from {old} to {new}")
    told("ReplacingLoadBalancer", f"{old} serves on until")
    status_shows("retiring the old one")
    state = read_back(world)
    assert list(state["classic"].values()) == [classic]
    assert any("sg:k8s-elb-" in rule for rule in ingress(state, "sg:nodes"))

    annotate({"elbow/replace-keep-seconds": "0"})
    told("ReplacingLoadBalancer", "Removing the Classic load balancer")
    told("Note", "the replacement is over", sweep_until)
    assert hostnames(aws) == {new} == {kubectl.hostname(kube, "web")}
    assert "sg:k8s-elb-" not in str(read_back(world)["security_groups"])
    assert "Replacement:" not in elbow("status default/web").out
    assert stack.dead_letters() == []


@pytest.mark.parametrize("first", [{"class": "Classic"}, {"type": "Internal"}], ids=str)
def test_the_old_api_load_balancer_goes_only_when_it_is_named(aws, cluster, deploy, elbow, first):
    """Of two network load balancers, the new one needs second names, which IAM must also fit."""
    elbow.use(stack := deploy(cluster, NlbSecurityGroups=True, ExternalServices=True))
    before = read_back(cluster)
    elbow.write("old.yaml", *kops_documents(**first))
    elbow.write("new.yaml", *kops_documents())

    elbow("apply -f old.yaml --wait")
    [old] = hostnames(aws)
    assert "--replace" in str(elbow("apply -f new.yaml --wait", status=1))
    too_soon = elbow(f"apply -f new.yaml --remove-old {old}", status=1)
    assert "no API load balancer has been replaced" in too_soon.err
    assert hostnames(aws) == {old}

    elbow("apply -f new.yaml --replace")
    stack.hurry()
    [new] = hostnames(aws) - {old}
    stack.sweep()
    shown = elbow("status api").out
    assert new in shown
    assert f"elbow apply --remove-old {old}" in shown
    assert old in elbow(f"apply -f new.yaml --remove-old {new}", status=1).err
    assert hostnames(aws) == {old, new}

    services = Caller.function(aws, stack, "service-changed")
    for each in aws.elbv2.describe_load_balancers()["LoadBalancers"]:
        arn = each["LoadBalancerArn"]
        assert not services.may("elbv2.delete_load_balancer", LoadBalancerArn=arn)
    for each in aws.elbv2.describe_target_groups()["TargetGroups"]:
        arn = each["TargetGroupArn"]
        assert not services.may("elbv2.modify_target_group", TargetGroupArn=arn)

    elbow(f"apply -f new.yaml --remove-old {old}")
    stack.hurry()
    assert hostnames(aws) == {new}
    state = read_back(cluster)
    assert state["unused_target_groups"] == []
    assert len(state["security_groups"]) == len(before["security_groups"]) + 1
    assert "1/1" in elbow("status api --live").out

    elbow("delete -f new.yaml --yes")
    stack.hurry()
    assert read_back(cluster) == before
    assert stack.dead_letters() == []
