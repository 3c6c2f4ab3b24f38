"""Health: what the local AWS says of it, and how elbow passes that on."""

import pytest

from harness import events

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
