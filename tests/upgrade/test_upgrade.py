"""docs/upgrading.md, with both releases' own programs and a real API server."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import events, kubectl
from harness.deploy import update
from harness.local_aws import read_back
from harness.process import wait_for
from harness.release import CURRENT, RELEASED, UPGRADE_PARAMETERS
from harness.sample_cluster import CLUSTER
from harness.story import ingress, targets

KOPS_NODE = {"tags": {"KubernetesCluster": CLUSTER}}
CERTIFICATE = {"ssl-cert": "$(cert:one)"}


def service(port, annotations, protocol="TCP"):
    return {"ports": [{"port": port, "protocol": protocol}], "annotations": annotations}


def nlb(port, annotations=None, protocol="TCP"):
    return service(port, {"type": "nlb"} | (annotations or {}), protocol)


# Under the last release, each gets some default that a new load balancer no longer does.
SERVICES = {
    "classic": service(80, {"proxy-protocol": "*"}),
    "classic-tls": service(443, CERTIFICATE),
    "named-group": service(80, {"security-groups": "$(sg:edge)"}),
    "network": nlb(443),
    "internal": nlb(5432, {"internal": "true"}),
    "udp": nlb(53, protocol="UDP"),
    "https": nlb(443, CERTIFICATE | {"backend-protocol": "https"}),
    "replaceable": nlb(80, {"elbow/replace": "true"}),
}
# The named group admits nobody, the UDP check cannot pass, and the pods of `https` get plain text.
WARNED = {(name, "LoadBalancerWarning") for name in ("named-group", "udp", "https")}


def create_services(world, services=SERVICES):
    world.apply(services)
    return {name: kubectl.wait_for_hostname(world.kube, name) for name in services}


def settle(relay, stack):
    relay.wait_until_answered()
    stack.rest()


def warnings(world):
    found = (each for each in world.kube.items("events") if each["type"] == "Warning")
    return {(each["involvedObject"]["name"], each["reason"]): each["message"] for each in found}


def join_and_delete(world, stack, relay):
    """A node joins, and then the Services go: both need the relay and the stack to agree."""
    settle(relay, stack)
    groups = read_back(world)["security_groups"]
    world.add_nodes({"node-2": KOPS_NODE})
    kubectl.wait_for_network(world, "node-2", unavailable=False)
    both = {f"lb:default/{name}": ["node-1", "node-2"] for name in SERVICES}
    wait_for("node-2 to be a target", lambda: both.items() <= targets(read_back(world)).items())
    settle(relay, stack)
    assert read_back(world)["security_groups"] == groups

    world.delete(SERVICES)
    for name in SERVICES:
        kubectl.wait_until_gone(world.kube, name)
    settle(relay, stack)
    state = read_back(world)
    assert (targets(state), state["unused_target_groups"]) == ({}, [])
    assert ingress(state, "sg:nodes") == set()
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


class Installation:
    """The last release's stack and relay, at rest with these Services on a node of kops'."""

    def __init__(self, aws, world, deploy, start_relay, services):
        self._aws, self._start_relay = aws, start_relay
        world.add_nodes({"node-1": KOPS_NODE})
        self.stack = deploy(world, release=RELEASED)
        self.relay = start_relay(self.stack, release=RELEASED)
        self.hostnames = create_services(world, services)
        kubectl.wait_for_network(world, "node-1", unavailable=False)
        settle(self.relay, self.stack)

    def upgrade(self):
        """The stack and then the relay. Neither may write, at once or in a sweep."""
        self._aws.calls.clear()
        self.stack = update(self.stack, CURRENT, **UPGRADE_PARAMETERS)
        self._expect_no_write("stack")
        assert self.relay.stop() == 0
        self.relay = self._start_relay(self.stack, release=CURRENT)
        self._expect_no_write("relay")
        assert running_from(self._aws) == {CURRENT.binary("sweep").parent}

    def _expect_no_write(self, part):
        settle(self.relay, self.stack)
        assert sweep(self._aws, self.stack) >= {"service-changed", "route-needed"}
        assert self._aws.writes() == [], f"after upgrading the {part}"


@pytest.fixture
def install(aws, world, deploy, start_relay):
    return lambda services=SERVICES: Installation(aws, world, deploy, start_relay, services)


def expect_the_old_defaults(state):
    def named(name):
        return (state["classic"] | state["network"])[f"lb:default/{name}"]

    def target_group(name):
        [listener] = named(name)["listeners"].values()
        return listener["target_group"]

    for balancer in state["classic"].values():
        assert not balancer["attributes"]["draining"]
    for balancer in state["network"].values():
        assert balancer["security_groups"] == []
    for name in SERVICES:
        assert "KubernetesCluster" not in named(name)["tags"]
    assert named("classic-tls")["listeners"]["443"]["certificate"] == "cert:one"
    assert named("classic-tls")["policies"] == {}
    assert "all sg:edge" in ingress(state, "sg:nodes")
    port = target_group("internal")["backend"].rpartition(":")[2]
    assert f"tcp {port}-{port} 0.0.0.0/0" in ingress(state, "sg:nodes")
    assert target_group("udp")["health_check"]["port"] == "traffic-port"
    assert target_group("https")["backend"].startswith("instance TCP:")
    assert named("https")["listeners"]["443"]["security_policy"] == "ELBSecurityPolicy-2016-08"


def test_the_old_relay_works_with_the_new_stack(world, deploy, start_relay):
    world.add_nodes({"node-1": KOPS_NODE})
    stack = deploy(world)
    relay = start_relay(stack, release=RELEASED)
    create_services(world)
    join_and_delete(world, stack, relay)


def test_an_upgrade_writes_nothing_and_work_goes_on(world, install):
    cluster = install()
    before, outputs, warned = read_back(world), cluster.stack.outputs, warnings(world)
    expect_the_old_defaults(before)

    cluster.upgrade()

    assert read_back(world) == before
    assert {name: kubectl.hostname(world.kube, name) for name in SERVICES} == cluster.hostnames
    assert outputs.items() <= cluster.stack.outputs.items()
    expected = WARNED | warned.keys()
    assert {about: text for about, text in warnings(world).items() if about not in expected} == {}
    join_and_delete(world, cluster.stack, cluster.relay)


def test_after_an_upgrade_doctor_names_each_that_has_an_old_default(aws, install, elbow):
    cluster = install()
    cluster.upgrade()
    elbow.use(cluster.stack)

    checks = elbow("doctor -o json").json()["checks"]

    found = [each for each in checks if (each["topic"], each["level"]) == ("defaults", "warning")]
    named = {re.match(r"[\w/-]*", each["finding"])[0] for each in found}
    assert named == {f"default/{name}" for name in SERVICES}
    assert all(each["fix"] for each in found)
    assert aws.writes() == []


def test_after_an_upgrade_the_annotation_alone_gives_a_network_load_balancer_a_group(
    aws, world, install
):
    cluster = install({name: SERVICES[name] for name in ("network", "replaceable")})
    cluster.upgrade()
    old = set(cluster.hostnames.values())

    world.apply({"network": {"annotations": {"elbow/replace": "true"}}})

    # The stack looks at the new one's health every 25 seconds.
    wait_for(
        "the hostname to move", lambda: kubectl.hostname(world.kube, "network") not in old, 120
    )
    balancers = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    groups = {each["DNSName"]: len(each.get("SecurityGroups", [])) for each in balancers}
    assert groups == dict.fromkeys(old, 0) | {kubectl.hostname(world.kube, "network"): 1}


@pytest.mark.parametrize("kind", ["Classic", "Network"])
def test_the_api_load_balancer_is_untouched_by_an_upgrade(aws, cluster, deploy, kind):
    stack = deploy(cluster, release=RELEASED)
    stack.play(*events.listing([], [events.node(cluster.machines["node-1"])]))
    [*_, result] = stack.play(events.sample_manifest(kind))
    assert result["outcome"] == "ready"
    aws.calls.clear()

    stack = update(stack, CURRENT, **UPGRADE_PARAMETERS)

    assert "api-load-balancer" in sweep(aws, stack)
    assert aws.writes() == []
    assert [each for each in stack.results() if each["outcome"] != "ready"] == []
    [*_, result] = stack.play(events.sample_manifest(kind))
    assert (result["outcome"], aws.writes()) == ("ready", [])
