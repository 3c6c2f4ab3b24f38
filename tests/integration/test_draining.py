"""An instance that is about to go leaves every load balancer, with no word from the cluster."""

import time

import pytest

from harness import events
from harness.local_aws import read_back
from harness.sample_cluster import LIFECYCLE_HOOK
from harness.story import Story, targets

API = "api-demo-example-com-e58mr3"
ALL = {"classic": ["node-1", "node-2"], "net": ["node-1", "node-2"], API: ["control-plane-1"]}
WITHOUT_NODE_2 = ALL | {"classic": ["node-1"], "net": ["node-1"]}
NO_DRAINING = {"connection-draining-enabled": "false"}


@pytest.fixture
def serving(aws, cluster, deploy):
    """serving(delay) gives a story with a load balancer of each kind. The NLB drains that long."""

    def serving(delay=0, classic=NO_DRAINING, **parameters):
        story = Story(aws, cluster, deploy(cluster, LifecycleHook=LIFECYCLE_HOOK, **parameters))
        story.list_nodes("node-1", "node-2")
        draining = {"target-group-attributes": f"deregistration_delay.timeout_seconds={delay}"}
        services = [
            events.service("classic", {80: 30080}, classic),
            events.service("net", {80: 30081}, {"type": "nlb"} | draining),
        ]
        cluster.names.update({events.balancer_name(s): s["metadata"]["name"] for s in services})
        api = events.sample("api-load-balancer.applied")
        assert targets(story.play(*map(events.service_changed, services), api)) == ALL
        return story

    return serving


def instance(story, name):
    return story.cluster.machines[name].instance_id


def completions(aws):
    return [call.parameters for call in aws.history if call.action == "CompleteLifecycleAction"]


def test_a_spot_notice_takes_an_instance_out_and_no_sync_puts_it_back(aws, cluster, serving):
    late = events.instance_state(cluster.machines["node-2"].instance_id, "running")
    story = serving()

    state = story.play(events.spot_notice(instance(story, "node-2")))

    assert targets(state) == WITHOUT_NODE_2
    assert state["routes"]["rtb:private"]["10.244.2.0/24"] == "node-2"
    assert sorted(aws.writes()) == [
        "elb:DeregisterInstancesFromLoadBalancer",
        "elbv2:DeregisterTargets",
    ]
    assert story.tell_node(events.node(cluster.machines["node-2"])) == state
    assert story.play(late) == state
    assert story.apply(events.service("new", {80: 30082}))["instances"] == ["node-1"]

    state = story.play(events.spot_notice(instance(story, "control-plane-1")))
    assert targets(state) == WITHOUT_NODE_2 | {"new": ["node-1"], API: []}

    cluster.terminate(["node-2"])
    state = story.play(events.instance_state(instance(story, "node-2"), "terminated"))
    assert state["routes"]["rtb:private"] == {"10.244.1.0/24": "node-1"}


def test_a_stopping_instance_leaves_and_comes_back_when_it_runs(aws, serving):
    story = serving()
    node = instance(story, "node-2")

    aws.ec2.stop_instances(InstanceIds=[node])
    state = story.play(events.instance_state(node, "stopping"))
    assert targets(state) == WITHOUT_NODE_2
    assert state["routes"]["rtb:private"]["10.244.2.0/24"] == "node-2"

    story.play(events.spot_notice(node))  # which must not outlast the next start
    time.sleep(1)  # events are stamped in whole seconds
    aws.ec2.start_instances(InstanceIds=[node])
    assert targets(story.play(events.instance_state(node, "running"))) == ALL


def test_only_the_configured_hook_is_completed_and_only_after_deregistering(aws, serving):
    story = serving(DrainDeadlineSeconds=0)

    state = story.play(events.lifecycle_action(instance(story, "node-2"), "someone-elses"))
    assert targets(state) == WITHOUT_NODE_2
    assert completions(aws) == []

    state = story.play(ours := events.lifecycle_action(instance(story, "node-1"), LIFECYCLE_HOOK))
    assert targets(state) == ALL | {"classic": [], "net": []}
    [completion] = completions(aws)
    asked = ours["detail"]
    assert completion.items() >= {
        ("AutoScalingGroupName", asked["AutoScalingGroupName"]),
        ("LifecycleHookName", LIFECYCLE_HOOK),
        ("LifecycleActionToken", asked["LifecycleActionToken"]),
        ("InstanceId", asked["EC2InstanceId"]),
        ("LifecycleActionResult", "CONTINUE"),
    }
    order = [call.action for call in aws.calls if call.cloud or call.service == "autoscaling"]
    assert order[-1] == "CompleteLifecycleAction"


@pytest.mark.parametrize(
    ("delay", "classic"), [(3000, NO_DRAINING), (0, {})], ids=["net", "classic"]
)
def test_the_hook_waits_while_connections_drain(aws, cluster, serving, delay, classic):
    story = serving(delay, classic, DrainDeadlineSeconds=3600)
    node = instance(story, "node-2")

    answer = story.stack.invoke("instance-launched", events.lifecycle_action(node, LIFECYCLE_HOOK))

    assert answer["waiting"] == [f"{node} is draining"]
    assert targets(read_back(cluster)) == WITHOUT_NODE_2
    assert completions(aws) == []


@pytest.mark.parametrize(("delay", "deadline"), [(2, 3600), (3000, 2)])
def test_the_hook_ends_with_the_draining_or_at_the_deadline(aws, cluster, deploy, delay, deadline):
    stack = deploy(cluster, LifecycleHook=LIFECYCLE_HOOK, DrainDeadlineSeconds=deadline)
    story = Story(aws, cluster, stack)
    story.list_nodes("node-1", "node-2")
    story.apply(events.service("web", None, {"connection-draining-timeout": str(delay)}))

    state = story.play(events.lifecycle_action(instance(story, "node-2"), LIFECYCLE_HOOK))

    assert targets(state) == {"web": ["node-1"]}
    assert len(completions(aws)) == 1


def test_an_event_about_another_instance_costs_at_most_one_describe(aws, cluster, serving):
    story = serving()
    stranger = cluster.launch("stranger").instance_id
    aws.ec2.delete_tags(Resources=[stranger], Tags=[{"Key": cluster.cluster_tag}])
    for event in (
        *(events.instance_state(stranger, state) for state in ("pending", "running", "stopping")),
        events.spot_notice(stranger),
        events.lifecycle_action(stranger, LIFECYCLE_HOOK),
    ):
        story.play(event)
        calls = [call.action for call in aws.calls if call.cloud]
        assert calls in ([], ["DescribeInstances"]), event
    assert completions(aws) == []
