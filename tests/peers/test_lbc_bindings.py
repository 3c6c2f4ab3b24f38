"""docs/migrating-from-lbc.md for users' own TargetGroupBindings, with the real controller."""

import re

import pytest

from harness import kubectl
from harness.peer import LBC
from harness.process import wait_for
from harness.sample_cluster import silence_address
from peers.gated_pods import GatedPods
from peers.lbc_steps import BACK, GUIDE, OWN_BINDINGS
from rig.bindings import BINDINGS, SERVICE, OutsideBalancer, binding, consent, targets

pytestmark = pytest.mark.skipif(bool(LBC.obstacle()), reason=LBC.obstacle() or "")

GATE = "target-health.elbv2.k8s.aws/web"
FINALIZER = "elbv2.k8s.aws/resources"
NODE_PORT = 30080
SERVICES = {
    "web": SERVICE,
    "shared": SERVICE,
    "edge": {"type": "NodePort", "ports": [{"port": 80, "nodePort": NODE_PORT}]},
}
MADE_BY_LBC = {"plain": {"ports": [{"port": 80, "nodePort": 30090}]}}


def add_foreign_target(world, balancer, group):
    """An instance of someone else's, which serves from the same target group."""
    ec2, stranger = world.aws.ec2, world.launch("stranger", group="stranger")
    ec2.delete_tags(Resources=[stranger.instance_id], Tags=[{"Key": world.cluster_tag}])
    source = {"UserIdGroupPairs": [{"GroupId": balancer.security_group}]}
    ec2.authorize_security_group_ingress(
        GroupId=world.resource("sg:stranger"),
        IpPermissions=[{"IpProtocol": "tcp", "FromPort": 8080, "ToPort": 8080, **source}],
    )
    address = stranger.node["status"]["addresses"][0]["address"]
    world.aws.elbv2.register_targets(TargetGroupArn=group, Targets=[{"Id": address, "Port": 8080}])
    return address


def add_tags(world, plan):
    """Carry out the commands that a plan lists. Gives the groups that they name."""
    pattern = r"^ *aws elbv2 add-tags --resource-arns (\S+) --tags 'Key=(.+),Value=(.+)'$"
    commands = re.findall(pattern, plan, re.MULTILINE)
    for group, key, value in commands:
        world.aws.elbv2.add_tags(ResourceArns=[group], Tags=[{"Key": key, "Value": value}])
    return {group for group, _, _ in commands}


def conditions(kube, name):
    found = kube.call("GET", f"{BINDINGS}/{name}").get("status", {}).get("conditions", [])
    return {each["type"]: each["status"] for each in found}


def wait_until_served(kube, name):
    kubectl.wait_for_condition(kube, f"{BINDINGS}/{name}", "LoadBalancerApplied", "True")


def wait_for_targets(world, group, *wanted):
    wait_for(f"the targets {wanted}", lambda: targets(world, group) == set(wanted), 120)


def delete(kube, name):
    kube.call("DELETE", f"{BINDINGS}/{name}")
    wait_for(f"{name} to go", lambda: not kube.exists(f"{BINDINGS}/{name}"), 120)


def test_there_and_back(world, steps, installation, watch):
    kube, balancer = world.kube, OutsideBalancer(world, "outside")
    groups = {
        "web": balancer.add_group("web"),
        "shared": balancer.add_group("shared"),
        "edge": balancer.add_group("edge", "instance", NODE_PORT),
    }
    foreign = add_foreign_target(world, balancer, groups["shared"])
    world.label_nodes({"node-1": {"pool": "edge"}})
    world.apply(SERVICES)
    steps.start_lbc()
    world.apply(MADE_BY_LBC)
    for each in (
        binding("web", targetGroupARN=groups["web"], networking=balancer.networking()),
        binding(
            "shared",
            targetGroupName="shared",
            multiClusterTargetGroup=True,
            networking=balancer.networking(),
        ),
        binding(
            "edge",
            targetGroupARN=groups["edge"],
            nodeSelector={"matchLabels": {"pool": "edge"}},
            networking=balancer.networking(NODE_PORT),
        ),
    ):
        kube.call("POST", BINDINGS, each)
    steps.wait_for_lbc(MADE_BY_LBC)
    [generated] = {path.rpartition("/")[2] for path in kube.bindings()} - set(groups)
    web, shared = GatedPods(world, "web", 8080), GatedPods(world, "shared", 8080)
    first, first_shared = web.start("web-1"), shared.start("shared-1")
    assert list(web.gates("web-1")) == [GATE]
    web.wait_until_ready("web-1")
    shared.wait_until_ready("shared-1")
    # This pod's gate is still shut when LBC stops.
    slow = world.add_pod_addresses("node-2")["IPv4"]
    silence_address(world, slow, 8080)
    web.start("web-2", "node-2", slow)
    wait_for("LBC to shut the gate", lambda: web.gates("web-2") == {GATE: "False"})
    watch.wait_until_serving(6)
    watch.start()

    # The plan asks for a tag on the users' groups, and on no other.
    name, value = GUIDE.quotes(OWN_BINDINGS, "ELBOW_TARGET_GROUP_BINDINGS=true").split("=")
    installation.cli.environment[name] = value
    plan = steps.plan(status=1)
    assert generated not in plan
    assert add_tags(world, plan) == set(groups.values())
    plan = steps.plan()
    assert "No changes." in plan
    assert add_tags(world, plan) == set()
    # Even a tag does not get LBC's own binding served.
    consent(world, kube.call("GET", f"{BINDINGS}/{generated}")["spec"]["targetGroupARN"])
    assert "No changes." in steps.observe(TargetGroupBindings=True)
    steps.stop_lbc()
    assert watch.check() == []

    silence_address(world, slow)
    steps.enforce(MADE_BY_LBC)
    web.wait_until_ready("web-2")
    for name in groups:
        wait_until_served(kube, name)
    status = installation.run("status --stack elbow")
    assert set(re.findall(r"binding/default/(\S+)", status)) == set(groups)
    assert "LoadBalancerApplied" not in conditions(kube, generated)
    steps.remove_bindings()
    assert {path.rpartition("/")[2] for path in kube.bindings()} == set(groups)
    installation.sweep()
    for name in groups:
        kubectl.wait_for_condition(kube, f"{BINDINGS}/{name}", "LoadBalancerHealthy", "True")
    assert watch.check() == []
    assert len(watch.healthy()) == 7

    # elbow follows rollouts and Nodes. LBC's gate is now in the pod template.
    second = world.add_pod_addresses("node-1")["IPv4"]
    silence_address(world, second, 8080)
    web.start("web-3", address=second, gate=GATE)
    wait_for("elbow to shut the gate", lambda: web.gates("web-3") == {GATE: "False"})
    silence_address(world, second)
    web.wait_until_ready("web-3")
    second_shared = shared.start("shared-2", "node-2")
    wait_for_targets(world, groups["shared"], foreign, first_shared, second_shared)
    watch.may_leave(first, first_shared)
    web.end("web-1")
    shared.end("shared-1")
    world.label_nodes({"node-2": {"pool": "edge"}})
    nodes = [world.machines[name].instance_id for name in ("node-1", "node-2")]
    wait_for_targets(world, groups["web"], slow, second)
    wait_for_targets(world, groups["shared"], foreign, second_shared)
    wait_for_targets(world, groups["edge"], *nodes)
    installation.settle()
    actions = sorted(write.partition(":")[2] for write in watch.check())
    assert actions == ["DeregisterTargets"] * 2 + ["RegisterTargets"] * 3

    # A binding takes only its own targets with it. Its successor has seen no webhook.
    watch.may_leave(second_shared)
    delete(kube, "shared")
    assert targets(world, groups["shared"]) == {foreign}
    again = binding(
        "shared",
        targetGroupName="shared",
        multiClusterTargetGroup=True,
        networking=balancer.networking(),
    )
    kube.call("POST", BINDINGS, again)
    wait_for_targets(world, groups["shared"], foreign, second_shared)
    wait_until_served(kube, "shared")
    watch.wait_until_serving(8)
    installation.settle()
    watch.check()

    # The way back.
    fields = {"targetGroupARN": groups["shared"], "targetType": "ip"}
    spec = {GUIDE.quotes(BACK, field): value for field, value in fields.items()}
    kube.call("PATCH", f"{BINDINGS}/shared", {"spec": spec})
    installation.settle()
    steps.release(bindings=True)
    kept = steps.protect_rules()
    assert watch.check() == []
    steps.start_lbc()
    steps.wait_for_lbc(MADE_BY_LBC)
    steps.forget("plain")
    for name in groups:
        installation.run(f"forget binding/default/{name} --yes --stack elbow")
        assert kube.call("GET", f"{BINDINGS}/{name}")["metadata"]["finalizers"] == [FINALIZER]
    installation.restart_relay()
    installation.sweep()
    assert "binding/" not in installation.run("status --stack elbow")
    steps.give_rules_to_lbc(kept)
    steps.start_lbc()
    steps.wait_for_lbc(MADE_BY_LBC)

    third, third_shared = web.start("web-4"), shared.start("shared-3")
    web.wait_until_ready("web-4")
    shared.wait_until_ready("shared-3")
    watch.may_leave(second, nodes[1])
    web.end("web-3")
    shared.end("shared-2")
    world.label_nodes({"node-2": {"pool": None}})
    wait_for_targets(world, groups["edge"], nodes[0])
    wait_for_targets(world, groups["web"], slow, third)
    wait_for_targets(world, groups["shared"], foreign, third_shared)
    assert {write.partition(":")[0] for write in watch.check()} == {"lbc"}

    # LBC can delete all of it. It revokes no rule while it skips a binding as unchanged.
    watch.stop()
    world.delete(MADE_BY_LBC)
    kubectl.wait_until_gone(kube, "plain")
    for name in groups:
        delete(kube, name)
    assert [targets(world, group) for group in groups.values()] == [set(), {foreign}, set()]
    found = world.aws.ec2.describe_security_groups(GroupIds=[world.resource("sg:nodes")])
    assert found["SecurityGroups"][0]["IpPermissions"] == []
