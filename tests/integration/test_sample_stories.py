"""The files in events/, played in order, leave AWS as their descriptions say."""

import pytest

from harness import events
from harness.local_aws import read_back
from harness.story import Story, ingress

PROXY = "k8s-proxyprotocol-enabled"
OFFICE, VPN = "203.0.113.0/24", "198.51.100.0/24"
PUBLIC_SUBNETS = [f"subnet:public-{zone}" for zone in "abc"]


@pytest.fixture
def play(aws, cluster, deploy):
    stack = deploy(cluster, NodePortRange="30000-32767")
    story = Story(aws, cluster, stack)
    yield lambda *names: story.play(*map(events.sample, names))
    assert stack.dead_letters() == []


def all_rules(state):
    return {group: ingress(state, group) for group in state["security_groups"]}


def test_a_service_from_the_first_listing_to_its_deletion(aws, cluster, play):
    service = events.sample("service-changed.added")["detail"]["object"]
    cluster.names[events.balancer_name(service)] = "edge"
    routes = {"10.244.1.0/24": "node-1", "10.244.2.0/24": "node-2"}
    nodes = (f"{kind}.node-{n}" for kind in ("instance-launched", "route-needed") for n in (1, 2))
    before = play(*nodes, "sweep.snapshot")
    assert before["routes"]["rtb:private"] == routes

    state = play("service-changed.added")
    [balancer] = state["classic"].values()
    assert balancer["subnets"] == PUBLIC_SUBNETS
    assert balancer["listeners"] == {
        "80": {"protocol": "TCP", "backend": "TCP:30080"},
        "443": {
            "protocol": "SSL",
            "backend": "TCP:30443",
            "certificate": "cert:demo",
            "policies": ["k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01"],
        },
    }
    assert balancer["backend_policies"] == {"30080": [PROXY], "30443": [PROXY]}
    assert balancer["health_check"]["Target"] == "HTTP:32254/healthz"
    assert balancer["instances"] == ["node-1", "node-2"]
    open_to_all = {f"{traffic} 0.0.0.0/0" for traffic in ("icmp 3-4", "tcp 443-443", "tcp 80-80")}
    assert ingress(state, "sg:k8s-elb-edge") == open_to_all
    node_ports = {f"tcp {port}-{port} sg:k8s-elb-edge" for port in (30080, 30443, 32254)}
    assert ingress(state, "sg:nodes") == node_ports

    cluster.add_node()
    state = play("instance-launched.ec2-running", "instance-launched.node-3", "route-needed.node-3")
    assert state["routes"]["rtb:private"] == routes | {"10.244.3.0/24": "node-3"}
    assert state["source_dest_check"]["node-3"] is False
    assert state["classic"]["edge"]["instances"] == ["node-1", "node-2", "node-3"]

    assert play("service-changed.added", "service-changed.stale") == state
    assert aws.writes() == []

    state = play("service-changed.deleted")
    assert state["classic"] == {}
    assert all_rules(state) == all_rules(before)


def test_the_api_load_balancer_from_its_manifest_to_its_deletion(cluster, play):
    def targets(state):
        [balancer] = state["network"].values()
        return balancer["listeners"]["443"]["target_group"]["targets"]

    def admitted(*clients):
        return {f"{each} {peer}" for peer in clients for each in ("icmp 3-4", "tcp 443-443")}

    def assert_access(state, *clients):
        group = f"sg:api-elb.{cluster.cluster}"
        assert ingress(state, group) == admitted(*clients) | {"icmp 3-4 sg:masters"}
        assert ingress(state, "sg:masters") == admitted(group)

    cluster.add_node()
    before = read_back(cluster)
    state = play("api-load-balancer.applied")
    balancer = state["network"]["api-demo-example-com-e58mr3"]
    assert sorted(balancer["subnets"]) == PUBLIC_SUBNETS
    assert {port: each["protocol"] for port, each in balancer["listeners"].items()} == {
        "443": "TCP"
    }
    assert targets(state) == ["control-plane-1:443"]
    assert_access(state, OFFICE, VPN)

    assert_access(play("api-load-balancer.narrowed"), OFFICE)

    cluster.terminate(["control-plane-1"])
    cluster.add_control_plane()
    state = play("api-load-balancer.ec2-terminated", "api-load-balancer.ec2-running")
    assert targets(state) == ["control-plane-2:443"]

    state = play("api-load-balancer.deleted")
    assert (state["network"], state["unused_target_groups"]) == ({}, [])
    assert all_rules(state) == all_rules(before)
