"""Troubles that the model only imitates, with AWS's and DynamoDB's own answers on the wire."""

from datetime import UTC, datetime, timedelta

from harness import deploy as deployment
from harness import events
from harness.local_aws import read_back
from harness.story import targets, texts
from rig.vpc import Vpc

BOTH = ["node-1", "node-2"]


def item_of(stack, partition, key):
    [item] = (i for i in stack.items() if (i["pk"]["S"], i["sk"]["S"]) == (partition, key))
    return item


def without(item, attribute):
    return {name: value for name, value in item.items() if name != attribute}


def route_outcomes(story):
    """What the relay hears of each Node's routes when it asks. A sweep tells only of trouble."""
    story.play(*map(events.route_needed, story.nodes.values()))
    return [story.result(node)["outcome"] for node in story.nodes.values()]


def test_status_shows_unreadable_items_beside_the_sound_one(stack, story, elbow):
    elbow.use(stack)
    damage = {
        "cut-short": (lambda item: item | {"body": {"S": "{"}}, "elbow forget"),
        "no-body": (lambda item: without(item, "body"), "elbow forget"),
        "newer": (lambda item: item | {"format": {"N": "2"}}, "deploy the release"),
    }
    services = {name: events.service(name, {80: 30081 + n}) for n, name in enumerate(damage)}
    story.play(*map(events.service_changed, [events.service("web"), *services.values()]))
    keys = {name: f"service/{service['metadata']['uid']}" for name, service in services.items()}
    spoilt = {
        name: spoil(item_of(stack, "balancer", keys[name])) for name, (spoil, _) in damage.items()
    }
    stack.put_items(spoilt.values())

    rows = [line.split()[:2] for line in elbow("status").out.splitlines() if "default/" in line]
    assert sorted(rows) == [
        *([f"default/{name}", "failed"] for name in sorted(damage)),
        ["default/web", "ready"],
    ]
    for name, (_, advice) in damage.items():
        detail = elbow(f"status {name}").out
        assert f"balancer/{keys[name]} cannot be read" in detail
        assert advice in detail

        [result] = stack.invoke("service-changed", events.service_changed(services[name]))[
            "results"
        ]
        assert result["outcome"] == "failed"
        assert advice in texts(result)
        assert item_of(stack, "balancer", keys[name]) == spoilt[name]


def test_a_damaged_cache_is_built_again_even_without_its_revision(stack, story):
    routes = read_back(story.cluster)["routes"]
    damaged = without(item_of(stack, "shared", "routes"), "revision") | {"body": {"S": "{"}}
    stack.put_items([damaged])

    assert story.sweep()["routes"] == routes

    assert story.aws.writes() == []
    assert "revision" in item_of(stack, "shared", "routes")
    assert story.results == []
    assert route_outcomes(story) == ["ready", "ready"]


def test_a_stack_given_another_clusters_name_does_nothing_and_says_why(aws, cluster, story, elbow):
    elbow.use(stack := story.stack)
    story.apply(events.service("web"))
    items, other = stack.items(), Vpc(aws, "staging.example.com")
    node, theirs = events.node(other.launch("staging-1")), events.service("theirs")
    fix = f"ClusterName={cluster.cluster} and VpcId={cluster.vpc_id}"

    deployment.update(stack, ClusterName=other.cluster, VpcId=other.vpc_id)
    stack.send("sweep", events.scheduled())
    story.play(*events.listing([theirs], [story.nodes["node-1"], node], events.EPOCH + 1))

    # A refused route would take its Node out of service.
    assert {(result["kind"], result["outcome"]) for result in story.results} == {
        (kind, "failed") for kind in ("Service", "Node", "Route", "Snapshot")
    }
    assert all(fix in texts(result) for result in story.results)
    assert stack.metrics("sweep")["StuckKeys"] == 1
    for command in ("doctor", "status"):
        assert fix in str(elbow(command, status=1))
    assert aws.writes() == []
    assert sorted(stack.items(), key=str) == sorted(items, key=str)

    deployment.update(stack, ClusterName=cluster.cluster, VpcId=cluster.vpc_id)
    story.expect_no_drift()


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
    assert {result["outcome"] for result in story.results} == {"ready"}
    for service in (web, api):
        assert f"lost the cluster's tag: {instance}" in texts(story.result(service), "warning")
    assert route_outcomes(story) == ["ready", "ready"]

    cluster.terminate(["node-2"])
    assert targets(story.sweep()) == {"web": ["node-1"], "api": ["node-1"]}


def test_a_notice_from_before_a_restart_drains_nothing(aws, cluster, story):
    """No event tells of the restart, so only the launch time that EC2 gives can show it."""
    cluster.launch("node-3")
    story.list_nodes(*BOTH, "node-3")
    story.apply(events.service("web"))
    spot, scaled = (cluster.machines[name].instance_id for name in ("node-2", "node-3"))
    aws.ec2.stop_instances(InstanceIds=[spot, scaled])
    aws.ec2.start_instances(InstanceIds=[spot, scaled])

    def notices():
        return events.spot_notice(spot), events.lifecycle_action(scaled, "warm-pool")

    a_minute_ago = f"{datetime.now(UTC) - timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"
    old = (notice | {"time": a_minute_ago} for notice in notices())
    assert targets(story.play(*old)) == {"web": [*BOTH, "node-3"]}
    assert aws.writes() == []

    assert targets(story.play(*notices())) == {"web": ["node-1"]}
