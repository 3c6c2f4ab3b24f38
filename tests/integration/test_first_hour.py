"""The README's commands, as written, take a cluster from nothing to `enforce`."""

import json
import re
from contextlib import ExitStack

import pytest

from harness import ROOT, installers, kubectl
from harness.iam_identity import of_role
from harness.kubelet import DEPLOYMENT, Kubelet
from harness.local_aws import read_back
from harness.process import wait_for
from harness.sample_cluster import CLUSTER
from harness.stack import Stack
from harness.terminal import Terminal
from rig.kube import Kube, ingress_path
from rig.world import World

IMAGE = "registry.example.com:5000/elbow-relay:1"
SERVED = ["default/cart", "default/web", "ingress/default/blog"]
PORTS = [{"name": "web", "port": 80, "targetPort": "http"}]


def get_started():
    return (ROOT / "README.md").read_text().partition("\n## Get started\n")[2].split("\n## ")[0]


@pytest.fixture
def own_world(aws, require, tmp_path):
    """An API server that no other test has used, since Helm leaves definitions and roles in it."""
    require("kube-current")
    require("helm")
    with ExitStack() as cleanup:
        kube = Kube(tmp_path, cleanup, "kube-current", ["--authorization-mode=RBAC"])
        world = World(aws, kube, CLUSTER)
        address = json.loads(kube.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        installers.kubeadm(world, aws, address)
        installers.add_pod_routes(world, "node-1", "control-plane-1")
        world.apply(
            {
                "web": {"ports": PORTS},
                "cart": {"ports": PORTS, "annotations": {"type": "nlb-ip"}},
                "blog": {"ports": PORTS, "type": "ClusterIP"},
            }
        )
        world.pods({"cart-1": {"node": "node-1"}, "blog-1": {"node": "node-2"}})
        world.ingress_classes({"alb": {}})
        annotations = {"scheme": "internet-facing", "target-type": "ip"}
        rules = {"blog.example.com": {"/": "blog:80"}}
        world.ingresses({"blog": {"annotations": annotations, "rules": rules}})
        yield world


@pytest.fixture
def kubelet(aws, own_world, tmp_path):
    kubelet = Kubelet(own_world, aws, tmp_path)
    yield kubelet
    kubelet.stop()


def attached_policies(aws, role):
    listed = aws.site.client("iam").list_attached_role_policies(RoleName=role)
    return [policy["PolicyArn"] for policy in listed["AttachedPolicies"]]


def test_from_nothing_to_enforce(aws, own_world, kubelet, tmp_path):
    world, kube = own_world, own_world.kube
    blocks = re.findall(r"```sh\n(.*?)```", get_started(), re.DOTALL)
    build, observe, enforce = (block.splitlines() for block in blocks)
    assert len(observe) <= 5
    assert observe[-1] == enforce[-1] == "elbow doctor"
    assert "ELBOW_IMAGE=" in "".join(build)
    terminal = Terminal(aws.site, kube.kubeconfig, tmp_path)
    terminal.environment["ELBOW_IMAGE"] = IMAGE
    topic = aws.site.client("sns").create_topic(Name="alarms")["TopicArn"]

    def follow(*lines):
        for line in lines:
            # Enter accepts the role that is offered, so the topic is all that is ever typed.
            ran = terminal.run(line, f"\n{topic}\n" if line == "elbow init" else "", kubelet.sync)
            assert ran.status == 0, line
        return ran.shown

    def image():
        return kube.call("GET", DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]["image"]

    def wait_until_all_are(result):
        def reached():
            rows = terminal.run("elbow status").shown.partition("\n\n")[0].splitlines()[1:]
            return [row.split()[:2] for row in rows] == [[name, result] for name in SERVED]

        wait_for(f"all to be {result}", reached, 120)
        aws.ministack.wait_until_at_rest(120)

    before = read_back(world)
    assert [line.strip() for line in follow(observe[0]).splitlines()[-4:]] == observe[1:]
    follow(*observe[1:])
    stack = Stack(aws.site, "elbow")
    assert attached_policies(aws, "control-plane") == [stack.outputs["RelayPolicyArn"]]
    assert attached_policies(aws, "workers") == []
    assert image() == IMAGE
    wait_until_all_are("planned")
    # IAM judged the relay by its instance's role, which has that policy and no other.
    assert {c.token for c in aws.history if c.caller == "relay"} == {of_role("control-plane")}
    assert "the relay was last heard" in follow("elbow doctor")
    planned = set(re.findall(r"create target group (\S+)", follow("elbow plan")))
    assert aws.writes() == []
    assert read_back(world) == before
    assert kubectl.hostname(kube, "web") is None

    old, new = re.findall(r"`(Mode=\w+)`", get_started())
    config = terminal.directory / "samconfig.toml"
    assert config.read_text().count(old) == 1
    config.write_text(config.read_text().replace(old, new))
    del terminal.environment["ELBOW_IMAGE"]  # days later, in a new shell
    follow(*enforce[:-1])
    assert image() == IMAGE
    wait_until_all_are("ready")
    follow(enforce[-1])

    state = read_back(world)
    assert state["classic"]["lb:default/web"]["instances"] == ["node-1", "node-2"]
    [network], [application] = state["network"].values(), state["application"].values()
    cart, blog = (world.workloads.address(pod) for pod in ("cart-1", "blog-1"))
    assert network["listeners"]["80"]["target_group"]["targets"] == [f"{cart}:8080"]
    [rule] = application["listeners"]["80"]["rules"].values()
    assert rule["when"] == ["host-header blog.example.com", "path-pattern /*"]
    [group] = rule["forward"]["weights"]
    assert application["target_groups"][group]["targets"] == {f"{blog} port 8080": "healthy"}
    routes = {machine.node["spec"]["podCIDR"]: name for name, machine in world.machines.items()}
    assert state["routes"]["rtb:private"] == routes

    def address():
        return kube.call("GET", ingress_path("blog"))["status"]["loadBalancer"].get("ingress")

    shown = {kubectl.wait_for_hostname(kube, name) for name in ("web", "cart")}
    shown.add(wait_for("the Ingress's hostname", address)[0]["hostname"])
    made = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    made += aws.elbv2.describe_load_balancers()["LoadBalancers"]
    assert shown == {balancer["DNSName"] for balancer in made}
    assert "No changes." in follow("elbow plan")
    groups = aws.elbv2.describe_target_groups()["TargetGroups"]
    assert {group["TargetGroupName"] for group in groups} == planned
