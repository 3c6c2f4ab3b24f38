"""Pod routes, where the conformance scenarios have no recording to compare with."""

import pytest

from harness import events
from harness.story import Story, texts

BOTH = {"10.244.1.0/24": "node-1", "10.244.2.0/24": "node-2"}


@pytest.fixture
def new_story(aws, cluster, deploy):
    return lambda **parameters: Story(aws, cluster, deploy(cluster, **parameters))


def add_table(cluster, name, tags):
    ec2 = cluster.aws.ec2
    table = ec2.create_route_table(VpcId=cluster.vpc_id)["RouteTable"]["RouteTableId"]
    ec2.create_tags(Resources=[table], Tags=[{"Key": k, "Value": v} for k, v in tags.items()])
    return cluster.name(f"rtb:{name}", table)


def test_every_table_with_the_clusters_tag_gets_the_routes(cluster, new_story):
    add_table(cluster, "shared", {cluster.cluster_tag: "shared"})
    add_table(cluster, "legacy", {"KubernetesCluster": cluster.cluster})
    add_table(cluster, "theirs", {"KubernetesCluster": "other", "kubernetes.io/cluster/other": "x"})
    story, ours = new_story(), ("rtb:private", "rtb:shared", "rtb:legacy")
    public = {"rtb:public": {"0.0.0.0/0": "igw"}}

    assert story.list_nodes("node-1", "node-2")["routes"] == public | dict.fromkeys(ours, BOTH)
    story.expect_no_drift()

    left = {table: {"10.244.1.0/24": "node-1"} for table in ours}
    assert story.tell_node(story.nodes["node-2"], "DELETED")["routes"] == public | left


def test_named_tables_replace_the_tagged_ones(cluster, new_story):
    story = new_story(RouteTableIds=add_table(cluster, "named", {"Name": "named"}))

    routes = story.list_nodes("node-1", "node-2")["routes"]

    assert routes == {"rtb:named": BOTH, "rtb:public": {"0.0.0.0/0": "igw"}}


def test_ipv6_ranges_are_routed_moved_and_removed(aws, cluster, new_story):
    ranges = ["10.244.1.0/24", "fd00:10:244:1::/64"]
    for name in ("node-1", "node-2"):
        cluster.machines[name].node["spec"] |= {"podCIDR": ranges[0], "podCIDRs": ranges}
    story = new_story(PodCidrs="10.244.0.0/16,fd00:10:244::/56")

    assert story.list_nodes("node-1")["routes"]["rtb:private"] == dict.fromkeys(ranges, "node-1")
    assert story.result(story.nodes["node-1"])["routes"] == ranges
    story.expect_no_drift()

    cluster.terminate(["node-1"])
    state = story.tell_node(heir := events.node(cluster.machines["node-2"]))
    assert state["routes"]["rtb:private"] == dict.fromkeys(ranges, "node-2")
    assert aws.writes() == ["ec2:ModifyInstanceAttribute", "ec2:ReplaceRoute", "ec2:ReplaceRoute"]

    assert "rtb:private" not in story.tell_node(heir, "DELETED")["routes"]


def test_a_node_without_a_provider_id_is_found_by_its_name(cluster, new_story):
    for machine in cluster.machines.values():
        del machine.node["spec"]["providerID"]
    by_id = cluster.machines["node-2"]
    by_id.node["metadata"]["name"] = f"{by_id.instance_id}.ec2.internal"
    story = new_story()

    state = story.list_nodes("node-1", "node-2")

    assert state["routes"]["rtb:private"] == BOTH
    assert state["source_dest_check"] == {"node-1": False, "node-2": False, "control-plane-1": True}
    assert story.apply(events.service())["instances"] == ["node-1", "node-2"]


def test_an_instance_with_several_interfaces_is_routed_by_its_first(aws, cluster, new_story):
    instance = cluster.machines["node-1"].instance_id
    own = [{"Name": "attachment.instance-id", "Values": [instance]}]
    [first] = aws.ec2.describe_network_interfaces(Filters=own)["NetworkInterfaces"]
    second = aws.ec2.create_network_interface(SubnetId=first["SubnetId"])["NetworkInterface"]
    aws.ec2.attach_network_interface(
        NetworkInterfaceId=second["NetworkInterfaceId"], InstanceId=instance, DeviceIndex=1
    )
    story = new_story()

    state = story.list_nodes("node-1")

    assert state["routes"]["rtb:private"] == {"10.244.1.0/24": "node-1"}
    assert state["source_dest_check"]["node-1"] is False
    writes = [call for call in aws.calls if call.cloud and call.mutating]
    assert [(call.action, call.parameters["NetworkInterfaceId"]) for call in writes] == [
        ("ModifyNetworkInterfaceAttribute", first["NetworkInterfaceId"]),
        ("CreateRoute", first["NetworkInterfaceId"]),
    ]
    story.expect_no_drift()


def test_foreign_routes_stay_and_hold_up_only_their_own_node(aws, cluster, new_story):
    appliance = cluster.launch("appliance").instance_id
    aws.ec2.delete_tags(Resources=[appliance], Tags=[{"Key": cluster.cluster_tag}])
    foreign = {
        "10.244.2.0/24": "appliance",
        "10.244.7.0/24": "appliance",
        "192.168.0.0/24": "node-1",
    }
    cluster.add_routes(foreign)
    story = new_story()

    state = story.list_nodes("node-1", "node-2")

    assert state["routes"]["rtb:private"] == foreign | {"10.244.1.0/24": "node-1"}
    assert story.result(story.nodes["node-1"])["outcome"] == "ready"
    assert "10.244.2.0/24 that is not elbow's" in texts(story.result(story.nodes["node-2"]))
    assert story.sweep() == state
