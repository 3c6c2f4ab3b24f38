"""Each of an external Service's rarer settings, once on the wire. Golden plans have the cases."""

import pytest

from harness import events, kubectl, workload
from harness.process import wait_for
from harness.sample_cluster import add_ipv6_range

CLASS = "service.k8s.aws/nlb"
SUBNET = "2001:db8:1:a::/64"


@pytest.fixture
def stack(deploy, cluster):
    return deploy(cluster, ExternalServices=True)


def settings(aws):
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    named = {"LoadBalancerArn": balancer["LoadBalancerArn"]}
    [listener] = aws.elbv2.describe_listeners(**named)["Listeners"]
    found = aws.elbv2.describe_listener_attributes(ListenerArn=listener["ListenerArn"])
    attributes = {each["Key"]: each["Value"] for each in found["Attributes"]}
    capacity = aws.elbv2.describe_capacity_reservation(**named)
    return (
        attributes["tcp.idle_timeout.seconds"],
        balancer.get("EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"),
        capacity.get("MinimumLoadBalancerCapacity", {}).get("CapacityUnits", 0),
    )


def test_options_are_set_and_taken_back(aws, story):
    def apply(annotations):
        db = events.service("db", {5432: 30432}, annotations, loadBalancerClass=CLASS)
        story.settle(db, events.service_changed(db))
        return settings(aws)

    apply({})
    options = {
        "listener-attributes.TCP-5432": "tcp.idle_timeout.seconds=2400",
        "inbound-sg-rules-on-private-link-traffic": "off",
        "minimum-load-balancer-capacity": "CapacityUnits=3000",
    }
    assert apply(options) == ("2400", "off", 3000)
    assert apply({}) == ("350", "on", 0)


def test_fixed_ipv6_addresses_and_source_nat_outlast_a_new_subnet(aws, cluster, story):
    add_ipv6_range(cluster, "public-a", SUBNET)
    add_ipv6_range(cluster, "public-b", "2001:db8:1:b::/64")
    annotations = {
        "nlb-target-type": "ip",
        "scheme": "internet-facing",
        "ip-address-type": "dualstack",
        "healthcheck-port": "8081",
        "ipv6-addresses": "2001:db8:1:a::10",
        "source-nat-ipv6-prefixes": "2001:db8:1:a:1::/80",
    }
    ports = [{"name": "voice", "protocol": "UDP", "port": 5060, "targetPort": 5060}]
    for subnets in ("public-a", "public-a,public-b"):
        named = annotations | {"subnets": subnets}
        sip = events.service("sip", ports, named, loadBalancerClass=CLASS, ipFamilies=["IPv6"])
        story.settle(sip, events.service_changed(sip))

    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    zones = {zone["SubnetId"]: zone for zone in balancer["AvailabilityZones"]}
    first = zones[cluster.resource("subnet:public-a")]
    assert (len(zones), balancer["EnablePrefixForIpv6SourceNat"]) == (2, "on")
    assert first["SourceNatIpv6Prefixes"] == ["2001:db8:1:a:1::/80"]
    assert "2001:db8:1:a::10" in [
        each.get("IPv6Address") for each in first["LoadBalancerAddresses"]
    ]


def test_a_service_without_a_class_is_served_and_told_why_it_has_no_target(
    aws, world, deploy, start_relay
):
    world.add_nodes({"node-1": {}})
    start_relay(deploy(world, ExternalServices=True, ExternalByDefault=True))
    ports = [{"name": "web", "port": 80, "targetPort": 8080}]
    annotations = {"nlb-target-type": "ip"}
    world.apply({"gateway": {"annotations": annotations, "selector": None, "ports": ports}})

    def wait_for_warning(words):
        def is_warned():
            told = kubectl.events(world.kube, "gateway")
            return any(each["type"] == "Warning" and words in each["message"] for each in told)

        wait_for(f"a warning of '{words}'", is_warned)

    try:
        wait_for_warning("has no EndpointSlice")
        [group] = aws.elbv2.describe_target_groups()["TargetGroups"]
        assert (group["TargetType"], group["Port"]) == ("ip", 8080)

        entries = [{"addresses": ["192.0.2.77"], "conditions": {"ready": True}}]
        by_hand = workload.endpoint_slice("gateway", "gateway", entries)
        world.kube.call("POST", workload.SLICES, by_hand)
        wait_for_warning("name no Pod")
    finally:
        workload.clear(world.kube)
