"""`elbow doctor` finds what would get in elbow's way, and gives each fix."""

from harness import ACCOUNT, events
from harness import deploy as deployment
from harness.cli import assert_snapshot
from harness.process import wait_for
from harness.story import Story

NO_TOPIC = ("alarms", "warning")  # the tests' stacks have no AlarmTopicArn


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


def test_it_looks_at_the_stack(aws, cluster, deploy, elbow):
    elbow.use(stack := deploy(cluster))
    # Neither the relay nor the sweep has been heard.
    assert problems(elbow("doctor -o json")) == [("stack", "warning")] * 2 + [NO_TOPIC]

    nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
    stack.play(*events.listing([], nodes))
    stack.sweep()
    assert problems(elbow("doctor -o json")) == [NO_TOPIC]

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


def test_a_failed_or_refused_load_balancer_is_an_error(stack, story, elbow):
    elbow.use(stack)
    expired = {"ssl-cert": f"arn:aws:acm:us-east-1:{ACCOUNT}:certificate/gone"}
    for service in (
        events.service("shop", {443: 30443}, expired),
        events.service("wiki", None, {"interal": "true"}),
    ):  # invoked, because a queue would keep trying the one that fails
        stack.invoke("service-changed", events.service_changed(service))
    findings = [c["finding"] for c in elbow("doctor -o json", status=1).json()["checks"]]
    assert [text.split(":")[0] for text in findings if text.startswith("default/")] == [
        "default/shop has failed",
        "default/wiki is refused",
    ]


def test_it_lists_the_old_defaults_of_live_load_balancers(aws, cluster, deploy, elbow):
    def findings():
        checks = elbow("doctor -o json").json()["checks"]
        found = [check for check in checks if check["topic"] == "defaults"]
        assert {check["level"] for check in found} == {"warning"}
        return {check["finding"].split()[0]: check["fix"] for check in found}

    elbow.use(stack := deploy(cluster, NlbSecurityGroups=False))
    story = Story(aws, cluster, stack)
    story.list_nodes("node-1")
    old = events.service("old", {80: 30080}, {"type": "nlb"})
    story.play(events.service_changed(old), events.sample_manifest("Network"))
    assert "NlbSecurityGroups=true" in findings()["NlbSecurityGroups"]

    story.stack = deployment.update(stack, NlbSecurityGroups=True)
    story.play(events.service_changed(events.service("new", {80: 30081}, {"type": "nlb"})))
    aws.calls.clear()

    fixes = findings()

    assert fixes.keys() == {"default/old", "api"}
    assert "elbow/replace" in fixes["default/old"]
    assert "--replace" in fixes["api"]
    assert [call.action for call in aws.calls if call.mutating] == []


def test_pod_cidrs_must_cover_the_routes_that_exist(cluster, elbow):
    elbow.use_no_stack(cluster)
    cluster.add_routes({"10.244.1.0/24": "node-1", "10.244.2.0/24": "node-2"})
    assert problems(elbow("doctor -o json")) == []
    for setting, left_out in (("", "10.244.1.0/24"), ("10.244.0.0/23", "10.244.2.0/24")):
        said = elbow("doctor", status=1, ELBOW_POD_CIDRS=setting).out
        assert f"PodCidrs does not cover the live pod routes {left_out}" in said


def test_a_wrong_cluster_name_is_answered_with_the_right_one(cluster, elbow):
    elbow.use_no_stack(cluster)
    said = elbow("doctor", status=1, ELBOW_CLUSTER_NAME="demo").out
    assert f"tags for the cluster {cluster.cluster}; if that is this one, set ClusterName" in said
    assert "tag every node" not in said


def test_all_sides_notice_a_relay_that_differs_from_the_stack(world, deploy, start_relay, elbow):
    world.add_nodes({"node-1": {}})
    elbow.use(stack := deploy(world))
    differences = [
        ({"ELBOW_MODE": "observe"}, "the relay's mode is"),
        ({"ELBOW_LOAD_BALANCER_CLASS": "example.com/other"}, "the relay's load balancer class is"),
    ]
    for settings, text in differences:
        relay = start_relay(stack, **settings)
        log = stack.site.log("relay")
        wait_for("the relay to log it", lambda log=log, text=text: text in log.read_text(), 20)
        stack.rest()
        assert text in elbow("status").out
        assert text in elbow("doctor", status=1).out
        relay.stop()
    stack.sweep()
    assert stack.metrics("sweep")["RelayMismatch"] == 1

    start_relay(stack).wait_until_answered()
    stack.rest()
    assert problems(elbow("doctor -o json")) == [NO_TOPIC]
