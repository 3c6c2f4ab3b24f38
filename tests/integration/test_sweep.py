"""The sweep and the snapshots: drift, orphans, and deletions that no event announced."""

from harness import events
from harness.local_aws import read_back
from harness.story import Story, targets, texts

LATER = events.EPOCH + 1
NLB = {"type": "nlb"}


def both_classes():
    return [events.service("classic", {80: 30080}), events.service("net", {80: 30081}, NLB)]


def test_it_repairs_what_was_changed_by_hand(aws, cluster, story):
    classic, network = both_classes()
    story.play(events.sample("api-load-balancer.applied"))
    story.apply(classic)
    story.apply(network)
    before, named = read_back(cluster), {"LoadBalancerName": events.balancer_name(classic)}
    node = cluster.machines["node-1"].instance_id

    aws.elb.delete_load_balancer_listeners(**named, LoadBalancerPorts=[80])
    aws.elb.deregister_instances_from_load_balancer(**named, Instances=[{"InstanceId": node}])
    idle = {"ConnectionSettings": {"IdleTimeout": 5}}
    aws.elb.modify_load_balancer_attributes(**named, LoadBalancerAttributes=idle)
    for balancer in aws.elbv2.describe_load_balancers()["LoadBalancers"]:
        arn = balancer["LoadBalancerArn"]
        [listener] = aws.elbv2.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        aws.elbv2.delete_listener(ListenerArn=listener["ListenerArn"])
    for group in aws.ec2.describe_security_groups()["SecurityGroups"]:
        if rules := group["IpPermissions"]:
            aws.ec2.revoke_security_group_ingress(GroupId=group["GroupId"], IpPermissions=rules)
    table = cluster.resource("rtb:private")
    aws.ec2.delete_route(RouteTableId=table, DestinationCidrBlock="10.244.2.0/24")
    aws.ec2.modify_instance_attribute(InstanceId=node, SourceDestCheck={"Value": True})

    assert story.sweep() == before
    story.expect_no_drift()


def test_it_makes_a_load_balancer_again_that_was_deleted_by_hand(aws, cluster, story):
    classic, network = both_classes()
    story.apply(classic)
    story.apply(network)
    before = read_back(cluster)
    aws.elb.delete_load_balancer(LoadBalancerName=events.balancer_name(classic))
    [found] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    aws.elbv2.delete_load_balancer(LoadBalancerArn=found["LoadBalancerArn"])

    assert story.sweep() == before
    assert [story.result(service)["outcome"] for service in (classic, network)] == ["ready"] * 2


def test_it_makes_up_for_ec2_events_that_never_came(cluster, story):
    story.play(events.sample("api-load-balancer.applied"))
    for service in both_classes():
        story.apply(service)
    cluster.terminate(["node-2", "control-plane-1"])
    cluster.add_control_plane()

    state = story.sweep()

    assert targets(state) == {
        "classic": ["node-1"],
        "net": ["node-1"],
        "api-demo-example-com-e58mr3": ["control-plane-2"],
    }
    assert state["routes"]["rtb:private"] == {"10.244.1.0/24": "node-1"}


def test_it_finishes_a_cleanup_whose_message_is_gone(aws, cluster, stack, story):
    before, web = read_back(cluster), events.service()
    story.apply(web)
    [made] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    [user] = aws.ec2.run_instances(
        MinCount=1,
        MaxCount=1,
        ImageId="ami-12345678",
        SubnetId=made["Subnets"][0],
        SecurityGroupIds=made["SecurityGroups"],
    )["Instances"]
    # A bare event has no queue to come back from.
    answer = stack.invoke("service-changed", events.service_changed(web, "DELETED"))
    assert answer["outcome"] == "waiting"
    assert "DependencyViolation" in answer["waiting"][0]
    aws.ec2.terminate_instances(InstanceIds=[user["InstanceId"]])

    assert story.sweep() == before
    assert story.result(web)["outcome"] == "deleted"

    # One more look finds nothing, and the next lets the tombstone expire.
    story.sweep()
    story.sweep()
    uid = web["metadata"]["uid"]
    assert ["expires" in item for item in stack.items() if uid in item["sk"]["S"]] == [True, True]


def test_orphans_are_reported_and_left_alone(aws, cluster, deploy):
    earlier, services = Story(aws, cluster, deploy(cluster, "earlier")), both_classes()
    earlier.list_nodes("node-1", "node-2")
    earlier.play(*map(events.service_changed, services), events.sample("api-load-balancer.applied"))
    story, before = Story(aws, cluster, deploy(cluster)), read_back(cluster)
    story.list_nodes("node-1", "node-2")

    notes = story.stack.invoke("sweep", events.scheduled())["notes"]

    assert story.play() == story.sweep() == before
    orphans = [note.removeprefix("orphan: ") for note in notes if note.startswith("orphan: ")]
    classic, network = map(events.balancer_name, services)
    [group] = (name for name in orphans if name.startswith("target group k8s-default-net-"))
    [own_group] = (name for name in orphans if name.startswith("security group k8s-default-net-"))
    assert {name for name in orphans if not name.startswith("node rules")} == {
        f"Classic load balancer {classic}",
        f"security group k8s-elb-{classic}",
        f"network load balancer {network}",
        own_group,
        group,
    }
    *_, gauges = (line for line in story.stack.logs("sweep") if "Orphans" in line)
    assert gauges["Orphans"] == len(orphans)


def test_a_snapshot_removes_what_went_while_the_relay_was_down(story):
    kept, gone = both_classes()
    story.apply(kept)
    story.apply(gone)

    state = story.play(*events.listing([kept], [story.nodes["node-1"]], LATER))

    assert targets(state) == {"classic": ["node-1"]}
    assert state["unused_target_groups"] == []
    assert state["routes"]["rtb:private"] == {"10.244.1.0/24": "node-1"}
    assert story.play(events.service_changed(events.service("net", None, NLB))) == state


def test_a_mass_removal_waits_for_a_person(stack, story):
    empty, nodes = read_back(story.cluster), list(story.nodes.values())
    services = [events.service(f"web-{number}", {80: 30080 + number}) for number in range(4)]
    full = story.play(*map(events.service_changed, services))
    assert len(full["classic"]) == 4

    assert story.play(*events.listing([], nodes, LATER)) == full
    [held] = (result for result in story.results if result["kind"] == "Snapshot")
    assert "lacks 4 of 4 Services" in texts(held, "warning")
    assert story.sweep() == full
    *_, gauges = (line for line in stack.logs("sweep") if "StuckKeys" in line)
    assert gauges["HeldRemovals"] == 1

    assert story.play(events.sample("sweep.removal-approved")) == empty
