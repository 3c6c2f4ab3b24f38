"""What an operator does by hand: `approve`, `redrive`, `orphans` and `teardown`."""

import json
import time

from harness import events
from harness.cli import assert_snapshot, kops_documents, planned_calls
from harness.faults import Fault
from harness.local_aws import read_back
from harness.process import wait_for
from harness.sample_cluster import CLUSTER

NLB = {"type": "nlb"}


def nodes_of(cluster):
    return [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]


def resources(cluster):
    """The source/destination check is left off: it goes with its instance."""
    return read_back(cluster) | {"source_dest_check": None}


def test_a_held_removal_goes_ahead_only_once_approved(cluster, stack, elbow):
    elbow.use(stack)
    runs = [elbow("approve")]
    nodes = nodes_of(cluster) + [events.node(cluster.launch(f"node-{n}")) for n in (3, 4)]
    stack.play(*events.listing([], nodes))
    stack.play(*events.listing([], [], events.EPOCH + 1))

    assert "4 of 4 Nodes" in elbow("status").out
    elbow.write("survivor.yaml", events.node(cluster.machines["control-plane-1"]))
    assert "delete route" not in elbow("plan -f survivor.yaml").out
    assert elbow("plan -f survivor.yaml --approved").out.count("delete route") == 4
    runs += [elbow("approve", "y\n", status=1)]
    stack.rest()
    assert len(read_back(cluster)["routes"]["rtb:private"]) == 4

    runs += [elbow("approve", "approve\n")]
    stack.rest()
    assert not read_back(cluster)["routes"].get("rtb:private")
    assert_snapshot("approve", *runs, elbow("approve --yes -o json"))


def test_dead_letters_go_back_to_their_functions(aws, cluster, stack, elbow):
    elbow.use(stack)
    runs = [elbow("redrive")]
    web, node = events.service("web"), cluster.machines["node-1"]
    letters = [
        events.service_changed(web),
        events.route_needed(events.node(node)),
        events.instance_state(node.instance_id, "running"),
        events.sample("sweep.removal-approved"),
    ]
    for body in [*map(json.dumps, letters), "not an event"]:
        url = stack.outputs["DeadLetterQueueUrl"]
        aws.site.client("sqs").send_message(QueueUrl=url, MessageBody=body)

    runs += [elbow("redrive --dry-run")]
    stack.rest()
    assert aws.writes() == []

    runs += [elbow("redrive")]
    stack.rest()
    made = read_back(cluster)
    assert list(made["classic"]) == [events.balancer_name(web)]
    assert len(made["routes"]["rtb:private"]) == 1
    # An approval was given for the removal held at the time, not for whichever is held now.
    assert "sweep" not in {call.caller for call in aws.calls}

    runs += [elbow("redrive --discard-malformed -o json")]
    assert stack.dead_letters() == []
    assert_snapshot("redrive", *runs, vpc=cluster)


def test_a_dead_letter_can_be_traced_and_sent_alone(aws, cluster, stack, story, elbow):
    def deferrals():
        return [line for line in stack.logs("service-changed") if line.get("message") == "deferred"]

    elbow.use(stack)
    sqs, queue = aws.site.client("sqs"), stack.queue_url("service-changed")
    attributes = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["RedrivePolicy"])
    sooner = json.loads(attributes["Attributes"]["RedrivePolicy"]) | {"maxReceiveCount": 5}
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"RedrivePolicy": json.dumps(sooner)})
    aws.interfere = lambda call: Fault.SERVER_ERROR if call.action == "CreateLoadBalancer" else None
    started = time.time()
    stack.send("service-changed", event := events.service_changed(web := events.service("web")))
    for tries in range(1, sooner["maxReceiveCount"] + 1):
        wait_for("a try", lambda n=tries: len(deferrals()) >= n and not aws.ministack.running())
        aws.ministack.hurry()
    stack.rest()
    aws.interfere = lambda _call: None
    sqs.send_message(QueueUrl=stack.outputs["DeadLetterQueueUrl"], MessageBody="not an event")

    letter, other = elbow("redrive --dry-run -o json").json()["letters"]
    assert letter["body"] == event
    assert "InternalFailure" in letter["lastError"]
    assert started - 1 <= letter["time"] / 1000 <= time.time()
    assert (other["body"], other["lastError"]) == ("not an event", None)
    key = f"service/{web['metadata']['uid']}"
    assert {(line["message_id"], line["key"]) for line in deferrals()} == {(letter["id"], key)}

    assert "no dead letter has the id" in elbow("redrive --id nothing", status=1).err
    shown = elbow(f"redrive --id {letter['id']} --discard-malformed").out
    assert "InternalFailure" in shown
    assert "1 dead letter: 1 sent" in shown
    assert list(story.play()["classic"]) == [events.balancer_name(web)]
    assert stack.dead_letters() == ["not an event"]


def test_orphans_are_listed_and_left_alone(aws, cluster, stack, elbow):
    elbow.use(stack)
    runs = [elbow("orphans", status=1)]
    nodes, kept = nodes_of(cluster), events.service("kept", {80: 30082})
    lost = [events.service("web"), events.service("api", {443: 30443}, NLB)]
    stack.play(*events.listing([kept, *lost], nodes))
    runs += [elbow("orphans")]

    # Services that go while there is no stack leave their load balancers behind.
    for item in stack.items():
        aws.site.client("dynamodb").delete_item(
            TableName=stack.outputs["TableName"], Key={key: item[key] for key in ("pk", "sk")}
        )
    stack.play(*events.listing([kept], nodes))
    aws.calls.clear()
    assert_snapshot("orphans", *runs, elbow("orphans"), vpc=cluster, unordered="security group")
    listed = elbow("orphans -o json").json()["orphans"]
    assert {each["service"] for each in listed} == {"default/web", "default/api", None}
    assert [call.action for call in aws.calls if call.mutating] == []


def test_teardown_removes_what_it_showed_and_nothing_else(aws, cluster, stack, elbow):
    elbow.use(stack)
    aws.elb.create_load_balancer(
        LoadBalancerName="not-elbows",
        Listeners=[{"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}],
        Subnets=[cluster.resource("subnet:public-a")],
        SecurityGroups=[cluster.resource("sg:edge")],
        Tags=[{"Key": cluster.cluster_tag, "Value": "owned"}],
    )
    before = resources(cluster)
    services = [events.service("web"), events.service("api", {443: 30443}, NLB)]
    stack.play(*events.listing(services, nodes_of(cluster)))
    elbow.write("cluster.yaml", *kops_documents())
    elbow("apply -f cluster.yaml --wait")

    aws.calls.clear()
    runs = [elbow("teardown --yes", status=1)]
    cluster.terminate(cluster.machines)
    runs += [elbow("teardown", "yes\n", status=1)]
    assert [call.action for call in aws.calls if call.mutating] == []

    done = elbow("teardown -o json", f"{CLUSTER}\n").json()
    # The two Services' rules in the nodes' group go in one call.
    assert planned_calls(done["plan"]) == sorted([*aws.writes(), "ec2:RevokeSecurityGroupIngress"])
    assert resources(cluster) == before

    # The stack is still there, and puts nothing back.
    aws.calls.clear()
    stack.sweep()
    assert aws.writes() == []
    runs += [elbow("teardown")]
    assert_snapshot("teardown", *runs, vpc=cluster, unordered="  - stop allowing")


def test_teardown_works_by_tags_once_the_stack_is_gone(cluster, stack, elbow):
    before = resources(cluster)
    services = [events.service("web"), events.service("api", {443: 30443}, NLB)]
    stack.play(*events.listing(services, nodes_of(cluster)))
    stack.pause()
    elbow.use_no_stack(cluster)
    assert_snapshot("teardown-without-stack", elbow("teardown --force --yes"), vpc=cluster)
    assert resources(cluster) == before
