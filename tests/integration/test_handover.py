"""A cluster passes from Kubernetes' own controller to elbow, and back."""

from harness import events, kubectl
from harness.local_aws import read_back
from harness.peer import running_peer
from harness.process import wait_for

NLB = {"type": "nlb"}
TLS = {
    "ssl-cert": "$(cert:one)",
    "ssl-ports": "443",
    "ssl-negotiation-policy": "ELBSecurityPolicy-TLS-1-2-2017-01",
}
HTTP = [{"name": "http", "port": 80}]
HTTP_AND_HTTPS = [*HTTP, {"name": "https", "port": 443}]

MADE_BY_THE_PEER = {
    "clb-tls": {"annotations": TLS | {"backend-protocol": "http"}, "ports": HTTP_AND_HTTPS},
    "clb-proxy": {"annotations": TLS | {"proxy-protocol": "*"}, "ports": HTTP_AND_HTTPS},
    "clb-given-groups": {
        "annotations": {"security-groups": "$(sg:edge)", "extra-security-groups": "$(sg:vpn)"},
        "ports": HTTP,
    },
    "clb-attributes": {
        "annotations": {
            "internal": "true",
            "connection-draining-enabled": "true",
            "connection-draining-timeout": "45",
            "connection-idle-timeout": "120",
            "cross-zone-load-balancing-enabled": "true",
            "healthcheck-interval": "20",
            "additional-resource-tags": "team=web",
        },
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
        "ports": HTTP,
    },
    "nlb-tcp": {
        "annotations": NLB | {"cross-zone-load-balancing-enabled": "true"},
        "ports": HTTP_AND_HTTPS,
    },
    "nlb-udp": {
        "annotations": NLB | {"internal": "true"},
        "ports": [{"port": 53, "protocol": "UDP"}],
    },
    "nlb-tls": {"annotations": NLB | TLS, "ports": HTTP_AND_HTTPS},
    "nlb-local": {"annotations": NLB, "externalTrafficPolicy": "Local", "ports": HTTP},
    "nlb-ranges": {
        "annotations": NLB,
        "loadBalancerSourceRanges": ["192.0.2.0/24", "198.51.100.0/24"],
        "ports": HTTP,
    },
    # The peer ignores this on an NLB, so the pods behind it do not expect the header.
    "nlb-proxy": {"annotations": NLB | {"proxy-protocol": "*"}, "ports": HTTP},
}
MADE_BY_ELBOW = {
    "new-clb": {"annotations": TLS, "ports": HTTP_AND_HTTPS},
    "new-nlb": {"annotations": NLB | TLS, "ports": HTTP_AND_HTTPS},
}


def hostnames(kube, services):
    return {name: kubectl.wait_for_hostname(kube, name) for name in services}


def told_by(component, kube, name):
    return [e for e in kubectl.events(kube, name) if e["source"]["component"] == component]


def wait_for_the_peer(kube, services):
    """Until it has been through each Service. It says so even when it had nothing to do."""

    def ensured(name):
        reasons = [event["reason"] for event in told_by("service-controller", kube, name)]
        return "EnsuredLoadBalancer" in reasons

    wait_for("the peer", lambda: all(map(ensured, services)), 180)


def test_from_the_peer_to_elbow_and_back(aws, deploy, world, start_relay):
    kube = world.kube
    world.add_nodes({"node-1": {}, "node-2": {}, "node-3": {}})
    world.apply(MADE_BY_THE_PEER)
    with running_peer(aws.site, world):
        wait_for_the_peer(kube, MADE_BY_THE_PEER)
        for node in world.machines:
            kubectl.wait_for_network(world, node, unavailable=False)
        names = hostnames(kube, MADE_BY_THE_PEER)
    built = read_back(world)
    assert (len(built["classic"]), len(built["network"])) == (4, 6)
    assert len(built["routes"]["rtb:private"]) == 3

    # elbow takes over, and then sweeps, without a write.
    aws.calls.clear()
    stack = deploy(world, NlbSecurityGroups=False)  # the peer knows no other layout
    relay = start_relay(stack)
    relay.wait_until_answered()
    stack.rest()
    assert aws.writes() == []
    aws.calls.clear()
    stack.send("sweep", events.scheduled())
    stack.rest()
    assert {"sweep", "service-changed", "route-needed"} <= {c.caller for c in aws.calls if c.cloud}
    assert aws.writes() == []
    assert read_back(world) == built
    assert hostnames(kube, MADE_BY_THE_PEER) == names

    mismatch = kubectl.wait_for_event(kube, "nlb-proxy", "LoadBalancerWarning")
    assert "PROXY" in mismatch["message"]
    # The groups that it names have no rules.
    closed = kubectl.wait_for_event(kube, "clb-given-groups", "LoadBalancerWarning")
    assert "no client can connect to port 80" in closed["message"]
    unanswered = kubectl.wait_for_event(kube, "nlb-udp", "LoadBalancerWarning")
    assert "that port has only UDP" in unanswered["message"]

    # It makes a load balancer of each class itself.
    world.apply(MADE_BY_ELBOW)
    names |= hostnames(kube, MADE_BY_ELBOW)
    stack.rest()
    for name, hostname in names.items():
        told = told_by("elbow", kube, name)
        warnings = {event["message"] for event in told if event["type"] != "Normal"}
        assert name == "nlb-proxy" or warnings <= {closed["message"], unanswered["message"]}
        assert name in MADE_BY_ELBOW or any(hostname in event["message"] for event in told)
    assert relay.stop() == 0
    stack.rest()
    stack.pause()
    left = read_back(world)

    # The peer takes everything back, and can delete what elbow made. It only turns draining off.
    attributes = left["classic"]["lb:default/new-clb"]["attributes"]
    assert attributes["draining"] == 300
    attributes["draining"] = False
    kube.call("DELETE", "/api/v1/namespaces/default/events")
    aws.calls.clear()
    with running_peer(aws.site, world):
        wait_for_the_peer(kube, names)
        assert hostnames(kube, names) == names
        assert read_back(world) == left
        replacing = ("CreateLoadBalancer", "CreateTargetGroup", "CreateListener", "CreateRoute")
        assert [call.action for call in aws.calls if call.action in replacing] == []

        world.delete(MADE_BY_ELBOW)
        for name in MADE_BY_ELBOW:
            kubectl.wait_until_gone(kube, name)
    assert read_back(world) == built
