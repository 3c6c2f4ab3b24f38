"""Troubles that the model only imitates, with AWS's and DynamoDB's own answers on the wire."""

from datetime import UTC, datetime, timedelta

import pytest

from harness import events
from harness.local_aws import read_back
from harness.story import targets, texts

BOTH = ["node-1", "node-2"]


def item_of(stack, partition, key):
    [item] = (i for i in stack.items() if (i["pk"]["S"], i["sk"]["S"]) == (partition, key))
    return item


def without(item, attribute):
    return {name: value for name, value in item.items() if name != attribute}


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        pytest.param(lambda item: item | {"body": {"S": "{"}}, "elbow forget", id="cut short"),
        pytest.param(lambda item: without(item, "body"), "elbow forget", id="no body"),
        pytest.param(lambda item: item | {"format": {"N": "2"}}, "deploy the release", id="newer"),
    ],
)
def test_status_shows_an_unreadable_item_beside_the_sound_ones(stack, story, elbow, spoil, advice):
    elbow.use(stack)
    shop = events.service("shop", {80: 30081})
    story.play(events.service_changed(events.service("web")), events.service_changed(shop))
    key = f"service/{shop['metadata']['uid']}"
    spoilt = spoil(item_of(stack, "balancer", key))
    stack.put_items([spoilt])

    rows = [line.split()[:2] for line in elbow("status").out.splitlines() if "default/" in line]
    assert sorted(rows) == [["default/shop", "failed"], ["default/web", "ready"]]
    detail = elbow("status shop").out
    assert f"balancer/{key} cannot be read" in detail
    assert advice in detail

    [result] = stack.invoke("service-changed", events.service_changed(shop))["results"]
    assert result["outcome"] == "failed"
    assert advice in texts(result)
    assert item_of(stack, "balancer", key) == spoilt


def test_a_damaged_cache_is_built_again_even_without_its_revision(stack, story):
    routes = read_back(story.cluster)["routes"]
    damaged = without(item_of(stack, "shared", "routes"), "revision") | {"body": {"S": "{"}}
    stack.put_items([damaged])

    assert story.sweep()["routes"] == routes

    assert story.aws.writes() == []
    assert "revision" in item_of(stack, "shared", "routes")
    assert [story.result(node)["outcome"] for node in story.nodes.values()] == ["ready", "ready"]


def test_a_firewall_put_in_the_way_moves_no_load_balancer_and_gets_none(aws, cluster, story):
    tagged = [f"subnet:public-{zone}" for zone in "abc"]
    assert story.apply(events.service("old"))["subnets"] == tagged
    # The firewall's own subnets get the gateway, and the tagged ones a route to its endpoint.
    ec2 = aws.ec2
    outer = ec2.create_route_table(VpcId=cluster.vpc_id)["RouteTable"]["RouteTableId"]
    everywhere = {"DestinationCidrBlock": "0.0.0.0/0"}
    ec2.create_route(
        RouteTableId=cluster.name("rtb:outer", outer),
        GatewayId=cluster.resource("igw"),
        **everywhere,
    )
    cluster.add_subnets({f"firewall-{z}": {"zone": z, "table": "outer", "tags": {}} for z in "abc"})
    endpoint = ec2.create_vpc_endpoint(
        VpcId=cluster.vpc_id,
        VpcEndpointType="GatewayLoadBalancer",
        ServiceName="com.amazonaws.vpce.us-east-1.vpce-svc-00000000000000001",
        SubnetIds=[cluster.resource("subnet:firewall-a")],
    )["VpcEndpoint"]["VpcEndpointId"]
    default_route = {"RouteTableId": cluster.resource("rtb:public"), **everywhere}
    ec2.delete_route(**default_route)
    ec2.create_route(**default_route, VpcEndpointId=endpoint)

    story.expect_no_drift()

    new = events.service("new", {80: 30081}, {"type": "nlb"})
    assert sorted(story.apply(new)["subnets"]) == tagged
    assert texts(story.result(new), "warning") == ""


def test_an_instance_that_loses_its_tag_keeps_its_place_until_it_ends(aws, cluster, story):
    web, api = events.service("web"), events.service("api", {443: 30443}, {"type": "nlb"})
    story.apply(web)
    story.apply(api)
    before, instance = read_back(cluster), cluster.machines["node-2"].instance_id
    aws.ec2.delete_tags(Resources=[instance], Tags=[{"Key": cluster.cluster_tag}])

    assert story.sweep() == before

    assert aws.writes() == []
    assert story.result(story.nodes["node-2"])["outcome"] == "ready"
    for service in (web, api):
        assert f"lost the cluster's tag: {instance}" in texts(story.result(service), "warning")

    cluster.terminate(["node-2"])
    assert targets(story.sweep()) == {"web": ["node-1"], "api": ["node-1"]}


@pytest.mark.parametrize(
    "notice",
    [events.spot_notice, lambda instance: events.lifecycle_action(instance, "warm-pool")],
    ids=["spot", "lifecycle"],
)
def test_a_notice_from_before_a_restart_drains_nothing(aws, cluster, story, notice):
    """No event tells of the restart, so only the launch time that EC2 gives can show it."""
    story.apply(events.service("web"))
    instance = cluster.machines["node-2"].instance_id
    aws.ec2.stop_instances(InstanceIds=[instance])
    aws.ec2.start_instances(InstanceIds=[instance])
    a_minute_ago = f"{datetime.now(UTC) - timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"

    assert targets(story.play(notice(instance) | {"time": a_minute_ago})) == {"web": BOTH}
    assert aws.writes() == []

    assert targets(story.play(notice(instance))) == {"web": ["node-1"]}
