"""The API server's load balancer. No relay has ever spoken to these stacks."""

import pytest

from harness import events
from harness.events import sample_manifest as manifest
from harness.local_aws import read_back
from harness.story import Story, ingress, targets, texts

NAME, OWN_GROUP = "api-demo-example-com-e58mr3", "sg:api-elb.demo.example.com"
OFFICE, VPN = "203.0.113.0/24", "198.51.100.0/24"
FROM_THE_VPC = {"tcp 443-443 10.0.0.0/16"}
BOTH_CLASSES = pytest.mark.parametrize("kind", ["Classic", "Network"])


@pytest.fixture
def story(aws, cluster, stack):
    return Story(aws, cluster, stack)


def apply(story, event):
    return story.settle(event["detail"]["cluster"], event)


def admitting(*clients):
    return {f"{traffic} {cidr}" for cidr in clients for traffic in ("tcp 443-443", "icmp 3-4")}


def test_an_internal_classic_one_is_in_private_subnets_and_keeps_an_access_log(cluster, story):
    log = {"bucket": cluster.resource("bucket:logs"), "bucketPrefix": "api", "interval": 5}

    state = apply(
        story, manifest("Classic", type="Internal", accessLog=log, idleTimeoutSeconds=900)
    )

    balancer = state["classic"][NAME]
    assert balancer["scheme"] == "internal"
    assert balancer["subnets"] == [f"subnet:private-{zone}" for zone in "abc"]
    assert balancer["instances"] == ["control-plane-1"]
    assert balancer["attributes"] == {
        "access_log": {"bucket": "bucket:logs", "prefix": "api", "interval": 5},
        "cross_zone": False,
        "draining": 300,
        "idle_timeout": 900,
    }
    assert ingress(state, OWN_GROUP) == admitting(OFFICE)
    assert ingress(state, "sg:masters") == {f"tcp 443-443 {OWN_GROUP}"}


def test_an_internal_network_one_gets_its_private_addresses(story):
    addresses = {"private-a": "10.0.3.200", "private-b": "10.0.4.200"}
    subnets = [{"name": name, "privateIPv4Address": ip} for name, ip in addresses.items()]

    balancer = apply(story, manifest("Network", type="Internal", subnets=subnets))["network"][NAME]

    assert balancer["scheme"] == "internal"
    assert balancer["subnets"] == {f"subnet:{name}": [ip] for name, ip in addresses.items()}


@pytest.mark.parametrize(
    ("kind", "parameters", "entrance", "rest"),
    [
        ("Classic", {}, OWN_GROUP, set()),
        ("Network", {}, OWN_GROUP, {"icmp 3-4 sg:masters"}),
        ("Network", {"NlbSecurityGroups": False}, "sg:masters", FROM_THE_VPC),
    ],
    ids=["Classic", "Network", "groupless"],
)
def test_a_dropped_range_loses_its_rules_and_a_foreign_rule_stays(
    aws, cluster, deploy, kind, parameters, entrance, rest
):
    story = Story(aws, cluster, deploy(cluster, **parameters))
    prefixes = aws.ec2.create_managed_prefix_list(
        PrefixListName="partners", MaxEntries=1, AddressFamily="IPv4"
    )
    partners = cluster.name("partners", prefixes["PrefixList"]["PrefixListId"])
    state = apply(story, manifest(kind, [OFFICE, VPN, partners, "2001:db8::/32"]))
    ipv6 = {"tcp 443-443 2001:db8::/32", "icmpv6 -1--1 2001:db8::/32"}
    assert ingress(state, entrance) == admitting(OFFICE, VPN, "partners") | ipv6 | rest
    [group] = (group for group, name in cluster.names.items() if name == entrance)
    aws.ec2.authorize_security_group_ingress(
        GroupId=group, IpProtocol="tcp", FromPort=443, ToPort=443, CidrIp="192.0.2.0/24"
    )

    state = apply(story, manifest(kind, [OFFICE]))

    assert ingress(state, entrance) == admitting(OFFICE) | rest | {"tcp 443-443 192.0.2.0/24"}
    assert set(aws.writes()) == {"ec2:RevokeSecurityGroupIngress"}


def test_a_certificate_comes_and_goes_in_place(aws, cluster, story):
    plain = apply(story, manifest("Network"))
    policy = "ELBSecurityPolicy-TLS13-1-3-2021-06"
    tls = manifest("Network", sslCertificate=cluster.resource("cert:api"), sslPolicy=policy)

    listeners = apply(story, tls)["network"][NAME]["listeners"]

    paths = {port: (f["protocol"], f["target_group"]["backend"]) for port, f in listeners.items()}
    assert paths == {"443": ("TLS", "instance TLS:443"), "8443": ("TCP", "instance TCP:443")}
    assert listeners["443"]["certificates"] == ["cert:api"]
    assert listeners["443"]["security_policy"] == policy
    assert apply(story, manifest("Network")) == plain
    assert "DeleteLoadBalancer" not in [call.action for call in aws.history]


def test_an_override_takes_the_place_of_its_own_group_and_gives_it_back(cluster, story):
    override = cluster.resource("sg:override")
    own = apply(story, manifest("Classic"))

    state = apply(story, manifest("Classic", securityGroupOverride=override))

    assert state["classic"][NAME]["security_groups"] == ["sg:override"]
    assert OWN_GROUP not in state["security_groups"]
    assert ingress(state, "sg:override") == admitting(OFFICE)
    assert state["security_groups"]["sg:override"]["egress"].keys() == {"all 0.0.0.0/0", "all ::/0"}
    assert ingress(state, "sg:masters") == {"tcp 443-443 sg:override"}
    assert apply(story, manifest("Classic")) == own


def test_another_class_or_scheme_or_cluster_is_refused_and_nothing_changes(aws, story):
    before = apply(story, manifest("Classic"))
    other_cluster = manifest("Classic", change="DELETED")
    other_cluster["detail"]["cluster"]["metadata"]["name"] = "other.example.com"
    refusals = {
        "spec.api.loadBalancer.class": manifest("Network"),
        "spec.api.loadBalancer.type": manifest("Classic", type="Internal"),
        "metadata.name": other_cluster,
    }
    for field, event in refusals.items():
        assert story.play(event) == before
        assert f"{field}: " in texts(story.result(event["detail"]["cluster"]))
        assert aws.writes() == []


@BOTH_CLASSES
def test_a_control_plane_instance_is_replaced_without_the_cluster(cluster, story, kind):
    apply(story, manifest(kind))

    cluster.terminate(["control-plane-1"])
    ended = events.instance_state(cluster.machines["control-plane-1"].instance_id, "terminated")
    assert targets(story.play(ended)) == {NAME: []}
    story.expect_no_drift()

    started = events.instance_state(cluster.add_control_plane().instance_id, "running")
    assert targets(story.play(started)) == {NAME: ["control-plane-2"]}


def test_one_with_the_name_tag_is_adopted_under_its_own_name(aws, cluster, story):
    tags = {"Name": f"api.{cluster.cluster}", "KubernetesCluster": cluster.cluster, "by": "kops"}
    hostname = aws.elb.create_load_balancer(
        LoadBalancerName="api-of-old",
        Listeners=[{"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 443}],
        Subnets=[cluster.resource(f"subnet:public-{zone}") for zone in "abc"],
        SecurityGroups=[cluster.add_group("kept", f"api-elb.{cluster.cluster}", tags)],
        Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
    )["DNSName"]

    state = apply(story, event := manifest("Classic"))

    assert story.result(event["detail"]["cluster"])["hostname"] == hostname
    assert targets(state) == {"api-of-old": ["control-plane-1"]}
    balancer = state["classic"]["api-of-old"]
    assert (balancer["security_groups"], balancer["tags"]) == (["sg:kept"], tags)
    assert [write for write in aws.writes() if "Create" in write or "Delete" in write] == []


def test_a_new_network_one_gets_the_groups_that_kops_gives_today(cluster, story):
    extra, before = [cluster.resource("sg:vpn")], read_back(cluster)

    state = apply(story, manifest("Network", additionalSecurityGroups=extra))

    assert state["network"][NAME]["security_groups"] == [OWN_GROUP, "sg:vpn"]
    assert ingress(state, OWN_GROUP) == admitting(OFFICE) | {"icmp 3-4 sg:masters"}
    assert ingress(state, "sg:masters") == admitting(OWN_GROUP)
    assert story.play(manifest("Network", change="DELETED")) == before


def test_a_network_one_without_groups_is_adopted_as_it_is(aws, cluster, deploy):
    earlier = Story(aws, cluster, deploy(cluster, "earlier", NlbSecurityGroups=False))
    before = apply(earlier, manifest("Network"))
    assert before["network"][NAME]["security_groups"] == []
    story = Story(aws, cluster, deploy(cluster))

    assert apply(story, manifest("Network")) == before
    assert aws.writes() == []


@BOTH_CLASSES
def test_deletion_leaves_only_what_was_not_elbows(aws, cluster, story, kind):
    ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": OFFICE}
    aws.ec2.authorize_security_group_ingress(GroupId=cluster.resource("sg:masters"), **ssh)
    before, applied = read_back(cluster), manifest(kind)
    apply(story, applied)

    assert story.play(manifest(kind, change="DELETED")) == before
    assert story.result(applied["detail"]["cluster"])["outcome"] == "deleted"
    assert story.play(applied) == story.sweep() == before
