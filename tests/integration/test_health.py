"""Health: what the local AWS says of it, and how elbow passes that on."""

import pytest

from harness import events, kubectl
from harness.cli import assert_snapshot
from harness.process import wait_for

CLASSES = {"classic": {}, "network": {"type": "nlb"}}


def reasons(aws, cluster):
    """By machine, AWS's description of each target of the one load balancer that is not healthy."""
    found = {}
    for balancer in aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]:
        health = aws.elb.describe_instance_health(LoadBalancerName=balancer["LoadBalancerName"])
        found |= {each["InstanceId"]: each["Description"] for each in health["InstanceStates"]}
    for group in aws.elbv2.describe_target_groups()["TargetGroups"]:
        health = aws.elbv2.describe_target_health(TargetGroupArn=group["TargetGroupArn"])
        for each in health["TargetHealthDescriptions"]:
            found[each["Target"]["Id"]] = each["TargetHealth"].get("Description", "N/A")
    return {cluster.names[target]: text for target, text in found.items() if text != "N/A"}


@pytest.mark.parametrize("kind", CLASSES)
def test_the_local_aws_follows_the_checks(aws, cluster, story, kind):
    one, two = cluster.machines["node-1"], cluster.machines["node-2"]
    only_zone_a = {"subnets": cluster.resource("subnet:public-a")}
    story.play(events.service_changed(events.service("web", None, CLASSES[kind] | only_zone_a)))
    assert list(reasons(aws, cluster)) == ["node-2"]
    assert "Availability Zone" in reasons(aws, cluster)["node-2"]
    aws.ec2.stop_instances(InstanceIds=[two.instance_id])
    assert "stopped state" in reasons(aws, cluster)["node-2"]

    aws.silence(one, 30080)
    assert "failed" in reasons(aws, cluster)["node-1"]
    aws.silence(one, 30081)
    assert "node-1" not in reasons(aws, cluster)
    aws.ec2.modify_instance_attribute(
        InstanceId=one.instance_id, Groups=[cluster.resource("sg:closed")]
    )
    assert "failed" in reasons(aws, cluster)["node-1"]


@pytest.mark.parametrize("kind", CLASSES)
def test_status_and_doctor_explain_an_outage(aws, cluster, stack, story, elbow, kind):
    elbow.use(stack)
    story.apply(web := events.service("web", None, CLASSES[kind]))
    one, two = cluster.machines["node-1"], cluster.machines["node-2"]
    assert "default/web" not in elbow("doctor").out

    aws.silence(one, 30080)
    assert elbow("status web -o json").json()["health"]["healthy"] == 2  # as the sweep left it
    aws.calls.clear()
    runs = [elbow("status web --live")]
    assert [call.action for call in aws.calls if call.mutating] == []

    aws.silence(two, 30080)
    story.sweep()
    assert "may be unhealthy" in elbow("doctor").out
    assert stack.metrics("sweep")["UnhealthyBalancers"] == 0

    stack.prolong_outages()
    story.sweep()
    assert aws.writes() == []
    result = story.result(web)
    assert (result["outcome"], result["health"]["state"]) == ("ready", "unhealthy")
    runs += [elbow("status"), elbow("status web")]
    assert_snapshot(f"unhealthy-{kind}", *runs, vpc=cluster)
    said = elbow("doctor", status=1).out
    assert "default/web is unhealthy: no healthy target on port 80: nothing answers" in said
    story.sweep()
    assert stack.metrics("sweep")["UnhealthyBalancers"] > 0


def test_status_tells_a_closed_group_from_a_missing_zone(aws, cluster, stack, story, elbow):
    elbow.use(stack)
    only_zone_a = {"subnets": cluster.resource("subnet:public-a")}
    story.play(events.service_changed(events.service("web", None, only_zone_a)))
    nodes = cluster.resource("sg:nodes")
    [group] = aws.ec2.describe_security_groups(GroupIds=[nodes])["SecurityGroups"]
    aws.ec2.revoke_security_group_ingress(GroupId=nodes, IpPermissions=group["IpPermissions"])

    ailments = elbow("status web --live -o json").json()["health"]["ailments"]

    causes = {cluster.names[id_]: a["likelyCause"] for a in ailments for id_ in a["targets"]}
    assert "no security group of the instance admits the check on port 30080" in causes["node-1"]
    assert "has no subnet in us-east-1b" in causes["node-2"]


@pytest.mark.parametrize("world", ["kube", "kube-current"], indirect=True)
def test_a_service_is_told_of_an_outage_and_of_its_end(aws, world, deploy, start_relay):
    def sweep_until(status):
        def condition():
            conditions = kubectl.service(world.kube, "web")["status"].get("conditions", [])
            wanted = ("LoadBalancerHealthy", status)
            return next((c for c in conditions if (c["type"], c["status"]) == wanted), None)

        stack.send("sweep", events.scheduled())  # `sweep` would take the relay's results
        stack.rest()
        return wait_for(f"LoadBalancerHealthy={status}", condition, 20)

    world.add_nodes({"node-1": {}})
    world.apply({"web": {"ports": [{"port": 80, "nodePort": 30080}]}})
    start_relay(stack := deploy(world), ELBOW_RESEND_SECONDS="3600").wait_until_answered()
    hostname = kubectl.wait_for_hostname(world.kube, "web")
    stack.rest()
    assert sweep_until("True")["reason"] == "TargetsHealthy"

    aws.silence(world.machines["node-1"], 30080)
    sweep_until("Unknown")
    assert kubectl.events(world.kube, "web", "UnhealthyLoadBalancer") == []
    stack.prolong_outages()
    condition = sweep_until("False")
    assert condition["reason"] == "NoHealthyTarget"
    assert "nothing answers the TCP check on port 30080" in condition["message"]
    warning = kubectl.wait_for_event(world.kube, "web", "UnhealthyLoadBalancer")
    assert (warning["type"], warning["message"]) == ("Warning", condition["message"])
    assert kubectl.hostname(world.kube, "web") == hostname
    assert kubectl.events(world.kube, "web", "HealthyLoadBalancer") == []

    aws.silence(world.machines["node-1"])
    sweep_until("True")
    assert kubectl.wait_for_event(world.kube, "web", "HealthyLoadBalancer")["type"] == "Normal"
