"""`elbow doctor` finds what would get in elbow's way, and gives each fix."""

from harness import events
from harness.cli import assert_snapshot


def problems(run):
    return [(c["topic"], c["level"]) for c in run.json()["checks"] if "fix" in c]


def test_a_sound_account_passes_without_a_stack_or_a_write(aws, cluster, elbow):
    elbow.use_no_stack(cluster)
    assert_snapshot("doctor-sound", elbow("doctor"), vpc=cluster)
    assert problems(elbow("doctor -o json")) == []
    assert [call.action for call in aws.calls if call.mutating] == []


def test_each_fault_comes_with_its_fix(aws, cluster, elbow):
    elbow.use_no_stack(cluster)
    wrong_name = elbow("doctor", status=1, ELBOW_CLUSTER_NAME="other")
    overlap = elbow("doctor -o json", status=1, ELBOW_POD_CIDRS="10.0.128.0/17")
    assert problems(overlap) == [("route tables", "error")]
    assert problems(elbow("doctor -o json", ELBOW_QUOTA_ROUTES_PER_TABLE="1")) == [
        ("quotas", "warning")
    ]

    ec2, tag = aws.ec2, [{"Key": cluster.cluster_tag}]
    ec2.delete_tags(Resources=[cluster.resource("rtb:private")], Tags=tag)
    ec2.delete_tags(Resources=[cluster.resource("subnet:public-a")], Tags=tag)
    other = [{"Key": "kubernetes.io/cluster/other", "Value": "owned"}]
    ec2.create_tags(Resources=[cluster.resource("subnet:public-a")], Tags=other)
    ec2.modify_instance_attribute(
        InstanceId=cluster.machines["node-1"].instance_id,
        Groups=[cluster.resource("sg:edge"), cluster.resource("sg:vpn")],
    )
    assert_snapshot("doctor-faults", elbow("doctor", status=1), wrong_name, vpc=cluster)


def test_it_looks_at_the_stack(aws, cluster, stack, elbow):
    elbow.use(stack)
    assert problems(elbow("doctor -o json")) == [("stack", "warning")]

    nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
    stack.play(*events.listing([], nodes))
    assert problems(elbow("doctor -o json")) == []

    untagged = cluster.machines["node-2"].instance_id
    aws.ec2.delete_tags(Resources=[untagged], Tags=[{"Key": cluster.cluster_tag}])
    aws.elb.create_load_balancer(
        LoadBalancerName="a" + "0" * 31,
        Listeners=[{"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 30080}],
        Subnets=[cluster.resource("subnet:public-a")],
        SecurityGroups=[cluster.resource("sg:edge")],
        Tags=[
            {"Key": cluster.cluster_tag, "Value": "owned"},
            {"Key": "kubernetes.io/service-name", "Value": "default/theirs"},
        ],
    )
    sqs = aws.site.client("sqs")
    sqs.send_message(QueueUrl=stack.outputs["DeadLetterQueueUrl"], MessageBody="{}")
    assert_snapshot("doctor-stack", elbow("doctor", status=1), vpc=cluster)
