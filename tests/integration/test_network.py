"""Network load balancers, where the conformance scenarios have no recording to compare with."""

import pytest

from harness import events
from harness.local_aws import read_back
from harness.story import Story, ingress, texts


def nlb(annotations=None, ports=None, name="web", **spec):
    return events.service(name, ports, {"type": "nlb"} | (annotations or {}), **spec)


def described(aws):
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    return balancer


def listeners(aws):
    return aws.elbv2.describe_listeners(LoadBalancerArn=described(aws)["LoadBalancerArn"])[
        "Listeners"
    ]


def target_group(aws):
    [group] = aws.elbv2.describe_target_groups()["TargetGroups"]
    return group


def pairs(items):
    return {item["Key"]: item["Value"] for item in items}


def test_proxy_v2_follows_the_listed_ports(aws, story):
    def proxied(annotations):
        found = story.apply(nlb(annotations, {80: 30080, 443: 30443}))["listeners"]
        return {port for port in found if found[port]["target_group"]["proxy_protocol_v2"]}

    assert proxied({"proxy-protocol": "port-443"}) == {"443"}
    assert proxied({"proxy-protocol": "*"}) == {"80", "443"}
    assert aws.writes() == ["elbv2:ModifyTargetGroupAttributes"]
    assert proxied({}) == set()


@pytest.mark.parametrize("grouped", [True, False])
def test_tcp_and_udp_share_a_service_and_a_port(aws, cluster, deploy, grouped):
    def port(number, protocol):
        return {"port": number, "protocol": protocol, "nodePort": 30000 + number}

    story = Story(aws, cluster, deploy(cluster, NlbSecurityGroups=grouped))
    story.list_nodes("node-1", "node-2")
    ports = [port(53, "TCP"), port(53, "UDP"), port(80, "TCP"), port(514, "UDP")]

    balancer = story.apply(nlb({}, ports))

    found = balancer["listeners"]
    assert {p: (found[p]["protocol"], found[p]["target_group"]["backend"]) for p in found} == {
        "53": ("TCP_UDP", "instance TCP_UDP:30053"),
        "80": ("TCP", "instance TCP:30080"),
        "514": ("UDP", "instance UDP:30514"),
    }
    admitted = ingress(state := read_back(cluster), "sg:nodes")
    traffic = ("tcp 30053-30053", "udp 30053-30053", "tcp 30080-30080", "udp 30514-30514")
    if grouped:
        [own] = balancer["security_groups"]
        assert admitted == {f"{each} {own}" for each in (*traffic, "tcp 10256-10256")}
        public = ("tcp 53-53", "udp 53-53", "tcp 80-80", "udp 514-514", "icmp 3-4")
        assert ingress(state, own) == {f"{each} 0.0.0.0/0" for each in public}
    else:
        public = {rule for rule in admitted if "0.0.0.0/0" in rule}
        assert public == {f"{each} 0.0.0.0/0" for each in (*traffic, "icmp 3-4")}

    # On the same node port, the old target group would stay for five minutes.
    found = story.apply(nlb({}, [port(53, "UDP") | {"nodePort": 30054}]))["listeners"]
    assert {p: found[p]["protocol"] for p in found} == {"53": "UDP"}
    assert read_back(cluster)["unused_target_groups"] == []


def test_dual_stack_comes_and_goes_in_place(aws, cluster, story):
    cluster.add_ipv6()
    story.apply(nlb())
    before = described(aws)

    story.apply(nlb({"ip-address-type": "dualstack"}))
    assert described(aws) == before | {"IpAddressType": "dualstack"}

    story.apply(nlb())
    assert described(aws) == before | {"IpAddressType": "ipv4"}


def test_a_dual_stack_one_always_gets_a_group_that_enforces_its_source_ranges(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster, NlbSecurityGroups=False))
    story.list_nodes("node-1", "node-2")
    cluster.add_ipv6()
    ranges = ["192.0.2.0/24", "2001:db8:ff::/48"]

    balancer = story.apply(nlb({"ip-address-type": "dualstack"}, loadBalancerSourceRanges=ranges))

    assert described(aws)["IpAddressType"] == "dualstack"
    [group] = balancer["security_groups"]
    admitted = {rule for rule in ingress(read_back(cluster), group) if rule.startswith("tcp")}
    assert admitted == {f"tcp 80-80 {cidr}" for cidr in ranges}


def test_an_internal_one_keeps_its_private_addresses_and_cannot_turn_public(aws, story):
    def internal(addresses):
        annotations = {
            "scheme": "internal",
            "subnets": ",".join(f"private-{zone}" for zone in addresses),
            "private-ipv4-addresses": ",".join(addresses.values()),
        }
        balancer = story.apply(nlb(annotations))
        assert balancer["scheme"] == "internal"
        assert balancer["subnets"] == {f"subnet:private-{z}": [a] for z, a in addresses.items()}

    internal({"a": "10.0.3.200", "b": "10.0.4.200"})
    internal({"a": "10.0.3.200", "b": "10.0.4.200", "c": "10.0.5.200"})
    assert "elbv2:SetSubnets" in aws.writes()

    story.play(events.service_changed(public := nlb({"scheme": "internet-facing"})))
    assert "AWS cannot change a scheme" in texts(story.result(public))
    assert aws.writes() == []


def test_certificates_and_alpn_change_on_the_same_listener(aws, cluster, story):
    def tls(names, more):
        arns = ", ".join(cluster.resource(f"cert:{name}") for name in names)
        story.apply(nlb(({"ssl-cert": arns} if names else {}) | more, {443: 30443}))
        [listener] = listeners(aws)
        arns_seen.add(listener["ListenerArn"])
        found = aws.elbv2.describe_listener_certificates(ListenerArn=listener["ListenerArn"])
        certificates = [cluster.names[c["CertificateArn"]] for c in found["Certificates"]]
        alpn = [policy for policy in listener.get("AlpnPolicy", []) if policy != "None"]
        return listener["Protocol"], certificates[:1] + sorted(certificates[1:]), alpn

    arns_seen = set()
    http2, http1 = {"alpn-policy": "HTTP2Preferred"}, {"alpn-policy": "http1only"}
    # The default comes first, and beside others it is in the list for SNI as well.
    assert tls("abc", http2) == ("TLS", [f"cert:{n}" for n in "aabc"], ["HTTP2Preferred"])
    assert tls("dc", http1) == ("TLS", ["cert:d", "cert:c", "cert:d"], ["HTTP1Only"])
    assert tls("e", {}) == ("TLS", ["cert:e"], [])
    assert tls("", {}) == ("TCP", [], [])
    assert len(arns_seen) == 1


def test_any_attribute_is_set_and_returns_to_its_default(aws, story):
    def attributes():
        elbv2, group = aws.elbv2, target_group(aws)
        [arn] = group["LoadBalancerArns"]
        own = elbv2.describe_load_balancer_attributes(LoadBalancerArn=arn)
        groups = elbv2.describe_target_group_attributes(TargetGroupArn=group["TargetGroupArn"])
        return pairs(own["Attributes"])[routing], pairs(groups["Attributes"])[delay]

    routing, delay = "dns_record.client_routing_policy", "deregistration_delay.timeout_seconds"
    annotations = {
        "attributes": f"{routing}=availability_zone_affinity",
        "target-group-attributes": f"{delay}=30",
    }
    story.apply(nlb(annotations))
    assert attributes() == ("availability_zone_affinity", "30")

    story.apply(nlb())
    assert attributes() == ("any_availability_zone", "300")


def test_success_codes_and_the_timeout_change_on_the_same_target_group(aws, story):
    def checked(codes, timeout):
        check = {"protocol": "HTTP", "path": "/ok", "success-codes": codes, "timeout": timeout}
        story.apply(nlb({f"healthcheck-{key}": value for key, value in check.items()}))
        return target_group(aws)

    before = checked("200-299", "4")
    assert (before["Matcher"], before["HealthCheckTimeoutSeconds"]) == ({"HttpCode": "200-299"}, 4)

    changes = {"Matcher": {"HttpCode": "200,204"}, "HealthCheckTimeoutSeconds": 8}
    assert checked("200, 204", "8") == before | changes
    assert aws.writes() == ["elbv2:ModifyTargetGroup"]


def test_a_new_node_port_is_open_and_has_targets_before_the_listener_moves(aws, story):
    story.apply(nlb({}, {80: 30080}))

    balancer = story.apply(nlb({}, {80: 31080}))

    assert balancer["listeners"]["80"]["target_group"]["targets"] == [
        "node-1:31080",
        "node-2:31080",
    ]
    writes = aws.writes()
    move = writes.index("elbv2:ModifyListener")
    assert {"elbv2:RegisterTargets", "ec2:AuthorizeSecurityGroupIngress"} <= set(writes[:move])
    assert {"elbv2:DeleteTargetGroup", "ec2:RevokeSecurityGroupIngress"} <= set(writes[move:])


def test_tags_change_and_go_on_every_part_and_those_of_others_stay(aws, cluster, story):
    story.apply(nlb({"additional-resource-tags": "a=1,b=2"}))
    [listener], group = listeners(aws), target_group(aws)
    parts = [listener["LoadBalancerArn"], listener["ListenerArn"], group["TargetGroupArn"]]
    aws.elbv2.add_tags(ResourceArns=parts, Tags=[{"Key": "billing", "Value": "theirs"}])

    story.apply(nlb({"additional-resource-tags": "b=3"}))

    ownership = {
        cluster.cluster_tag: "owned",
        "KubernetesCluster": cluster.cluster,
        "kubernetes.io/service-name": "default/web",
    }
    found = aws.elbv2.describe_tags(ResourceArns=parts)["TagDescriptions"]
    assert [pairs(part["Tags"]) for part in found] == [
        ownership | {"b": "3", "billing": "theirs"}
    ] * 3


def test_its_security_groups_follow_the_service_and_go_with_it(aws, cluster, stack):
    story, vpn = Story(aws, cluster, stack), "sg:vpn"
    extra = {"extra-security-groups": cluster.resource(vpn)}
    before = story.list_nodes("node-1", "node-2")

    [own] = story.apply(nlb(loadBalancerSourceRanges=["192.0.2.0/24"]))["security_groups"]
    assert ingress(read_back(cluster), own) == {"tcp 80-80 192.0.2.0/24", "icmp 3-4 192.0.2.0/24"}

    assert story.apply(web := nlb(extra))["security_groups"] == [own, vpn]
    assert ingress(read_back(cluster), own) == {"tcp 80-80 0.0.0.0/0", "icmp 3-4 0.0.0.0/0"}

    assert story.play(events.service_changed(web, "DELETED")) == before


def test_a_node_rule_that_two_need_passes_to_the_one_that_stays(aws, cluster, deploy):
    def rule():
        return read_back(cluster)["security_groups"]["sg:nodes"]["ingress"][health]

    story = Story(aws, cluster, deploy(cluster, NlbSecurityGroups=False))
    story.list_nodes("node-1", "node-2")
    health, check = "tcp 10256-10256 10.0.0.0/24", {"healthcheck-port": "10256"}
    story.apply(first := nlb(check, {80: 30080}, "first"))
    story.apply(nlb(check, {80: 30081}, "second"))
    assert rule() == "kubernetes.io/rule/nlb/health=first"

    story.play(events.service_changed(first, "DELETED"))

    assert rule() == "kubernetes.io/rule/nlb/health=second"
    assert "ec2:UpdateSecurityGroupRuleDescriptionsIngress" in aws.writes()
    story.expect_no_drift()
