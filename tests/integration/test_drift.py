"""A change by hand is repaired when CloudTrail tells of it, and put down to whoever made it."""

import pytest

from harness import events, kubectl, trail
from harness.alarms import CloudWatch
from harness.local_aws import read_back

AUTHORIZE = "ec2:AuthorizeSecurityGroupIngress"
CLASSES = {"classic": {}, "network": {"type": "nlb"}}


def classic_group(aws):
    [balancer] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    return balancer["SecurityGroups"][0]


def alarms_after_a_watch(stack):
    """Those that are on two minutes later, but for the one that waits for sweeps."""
    cloudwatch = CloudWatch(stack)
    cloudwatch.take(stack.watch(), [0])
    return cloudwatch.fired([2]).keys() - {"MissingSweepAlarm"}


def test_a_rule_and_a_route_come_back_and_the_cluster_is_told_who_removed_them(
    aws, world, deploy, start_relay
):
    world.add_nodes({"node-1": {}})
    world.apply({"web": {"ports": [{"port": 80}]}})
    start_relay(stack := deploy(world)).wait_until_answered()
    kubectl.wait_for_hostname(world.kube, "web")
    stack.rest()
    before = read_back(world)
    [destination] = before["routes"]["rtb:private"]
    route = {"RouteTableId": world.resource("rtb:private"), "DestinationCidrBlock": destination}
    calls = [
        trail.close_port(aws, "admin", classic_group(aws), 80),
        trail.by_hand(aws, "script", "ec2.delete_route", **route),
    ]
    aws.calls.clear()

    stack.put(*calls)

    node = world.machines["node-1"].node["metadata"]["name"]
    for name, role, what in (("web", "admin", "tcp 80 0.0.0.0/0"), (node, "script", destination)):
        changed = kubectl.wait_for_event(world.kube, name, "ChangedOutsideElbow")
        repaired = kubectl.wait_for_event(world.kube, name, "DriftRepaired")
        assert (changed["type"], repaired["type"]) == ("Warning", "Normal")
        for event in (changed, repaired):
            assert trail.session_arn(role) in event["message"]
            assert what in event["message"]
    stack.put(*calls)  # EventBridge may deliver an event twice
    stack.rest()
    assert sorted(aws.writes()) == [AUTHORIZE, "ec2:CreateRoute"]
    assert read_back(world) == before
    assert len(kubectl.events(world.kube, "web", "ChangedOutsideElbow")) == 1


def test_a_network_load_balancer_gets_its_listener_target_and_node_rule_back(aws, cluster, story):
    story.apply(events.service("web", None, CLASSES["network"]))
    before = read_back(cluster)
    [group] = aws.elbv2.describe_target_groups()["TargetGroups"]
    [listener] = aws.elbv2.describe_listeners(LoadBalancerArn=group["LoadBalancerArns"][0])[
        "Listeners"
    ]
    target = {"Id": cluster.machines["node-1"].instance_id, "Port": 30080}
    removal = {"TargetGroupArn": group["TargetGroupArn"], "Targets": [target]}

    assert story.play(trail.close_port(aws, "admin", cluster.resource("sg:nodes"), 30080)) == before
    assert aws.writes() == [AUTHORIZE]
    assert story.play(trail.by_hand(aws, "admin", "elbv2.deregister_targets", **removal)) == before
    assert aws.writes() == ["elbv2:RegisterTargets"]
    arn = listener["ListenerArn"]
    after = story.play(trail.by_hand(aws, "admin", "elbv2.delete_listener", ListenerArn=arn))
    assert (after, aws.writes()) == (before, ["elbv2:CreateListener"])


def test_elbows_own_calls_and_those_about_others_resources_cost_no_write(
    aws, cluster, stack, story
):
    story.apply(events.service("web"))
    own = trail.of_own_writes(aws, stack)
    assert len(own) > 3
    story.play(*own)
    assert [call.action for call in aws.calls if call.cloud] == []
    assert story.results == []

    listener = {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}
    theirs = {"Listeners": [listener], "Subnets": [cluster.resource("subnet:public-a")]}
    ssh = {
        "IpProtocol": "tcp",
        "FromPort": 22,
        "ToPort": 22,
        "IpRanges": [{"CidrIp": "10.0.0.0/8"}],
    }
    opening = "ec2.authorize_security_group_ingress"
    story.play(
        trail.by_hand(aws, "admin", "elb.create_load_balancer", LoadBalancerName="wiki", **theirs),
        *(
            trail.by_hand(aws, "admin", opening, GroupId=cluster.resource(g), IpPermissions=[ssh])
            for g in ("sg:vpn", "sg:nodes")
        ),
    )
    assert (aws.writes(), story.results) == ([], [])
    assert {call.caller for call in aws.calls} == {"sweep"}
    assert sum(call.cloud for call in aws.calls) <= 2


def test_elbow_backs_off_from_a_rival_until_someone_syncs(aws, stack, story, elbow):
    def undo():
        story.play(trail.close_port(aws, "old-controller", classic_group(aws), 80))
        return aws.writes()

    story.apply(events.service("web"))
    elbow.use(stack)
    assert [undo() for _ in range(4)] == [[AUTHORIZE]] * 3 + [[]]

    said = "role/old-controller keeps undoing elbow's repairs"
    assert said in str(story.results)
    assert said in elbow("doctor", status=1).out
    assert "contested" in elbow("status").out
    assert alarms_after_a_watch(stack) == {"ContestedAlarm"}

    assert "ready, after 1 write" in elbow("sync web").out
    assert alarms_after_a_watch(stack) == set()
    assert undo() == [AUTHORIZE]


@pytest.mark.parametrize("kind", CLASSES)
def test_a_deleted_load_balancer_is_reported_at_once_and_made_again_by_the_sweep(
    aws, stack, story, elbow, kind
):
    story.apply(web := events.service("web", None, CLASSES[kind]))
    elbow.use(stack)
    if kind == "classic":
        name = events.balancer_name(web)
        deletion = trail.by_hand(aws, "kops", "elb.delete_load_balancer", LoadBalancerName=name)
    else:
        [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
        arn = balancer["LoadBalancerArn"]
        deletion = trail.by_hand(aws, "kops", "elbv2.delete_load_balancer", LoadBalancerArn=arn)

    # These look for themselves, so they need no event.
    assert "The load balancer is not in AWS" in elbow("status web --live").out
    assert elbow("status --live").out.splitlines()[1].split()[:2] == ["default/web", "gone"]
    assert "default/web is gone from AWS" in elbow("doctor", status=1).out

    story.play(deletion)
    assert story.result(web)["health"]["state"] == "unhealthy"
    assert f"{trail.session_arn('kops')} called DeleteLoadBalancer" in str(story.results)
    assert alarms_after_a_watch(stack) == {"UnhealthyBalancerAlarm"}
    assert aws.writes() == []

    assert len(story.sweep()[kind]) == 1
    assert alarms_after_a_watch(stack) == set()
