"""The real binaries and the real SDK, when AWS and the network misbehave."""

import json
import threading

import pytest

from harness import FUNCTIONS, events
from harness.faults import Fault
from harness.local_aws import read_back
from harness.process import wait_for
from harness.story import ingress, targets


def once_for_each_kind_of_call(fault):
    """Fail the first call that each function makes of each operation."""
    failed, lock = set(), threading.Lock()

    def interfere(call):
        kind = (call.caller, call.service, call.action)
        with lock:
            # If this one failed, its message would wait for the queue's three minutes.
            if kind in failed or call.action == "ChangeMessageVisibilityBatch":
                return None
            failed.add(kind)
        return fault

    return interfere


@pytest.mark.parametrize("fault", [Fault.THROTTLE, Fault.SERVER_ERROR, Fault.LOST_REPLY])
def test_a_fault_in_every_kind_of_call_leaves_aws_as_a_clean_run_does(aws, cluster, story, fault):
    machine, empty = cluster.add_node(), read_back(cluster)
    api = events.sample("api-load-balancer.applied")["detail"]

    def play(change):
        services = [
            events.service("classic", {80: 30080}, {"proxy-protocol": "*"}),
            events.service("net", {80: 30081}, {"type": "nlb"}),
        ]
        node = events.node(machine)
        state = story.play(
            *(events.service_changed(service, change) for service in services),
            events.node_changed(node, change),
            events.route_needed(node, change),
            events.api_changed(api["cluster"], api["instanceGroups"], change),
        )
        outcomes = {story.result(s)["outcome"] for s in (*services, node, api["cluster"])}
        assert outcomes == {"deleted" if change == "DELETED" else "ready"}
        return state

    aws.interfere = once_for_each_kind_of_call(fault)
    disturbed = play("ADDED")
    left = play("DELETED")
    aws.interfere = lambda _call: None

    assert left == empty | {"source_dest_check": disturbed["source_dest_check"]}
    assert play("ADDED") == disturbed
    assert story.stack.dead_letters() == []
    throttles = sum(story.stack.metrics(function)["Throttles"] for function in FUNCTIONS)
    assert bool(throttles) == (fault is Fault.THROTTLE)


def test_a_result_that_the_bus_drops_is_sent_again(aws, story):
    faults = iter([Fault.FAILED_ENTRY])
    aws.interfere = lambda call: next(faults, None) if call.action == "PutEvents" else None

    story.play(events.service_changed(web := events.service()))

    assert story.result(web)["outcome"] == "ready"
    assert [call.action for call in aws.calls].count("PutEvents") == 2


def test_a_call_that_hangs_is_given_up_and_made_again(aws, story):
    first, again = threading.Lock(), threading.Event()

    def hang_once(call):
        if call.action == "DescribeSubnets":
            if first.acquire(blocking=False):
                again.wait(120)
            again.set()

    aws.interfere = hang_once
    web = events.service()

    answer = story.stack.invoke("service-changed", events.service_changed(web))

    assert answer["outcome"] == "done"
    assert [call.action for call in aws.calls].count("DescribeSubnets") == 2
    assert targets(read_back(story.cluster)) == {events.balancer_name(web): ["node-1", "node-2"]}


def test_work_stops_cleanly_before_the_deadline(aws, stack, story):
    def set_timeout(seconds):
        name = stack.resources["ServiceChangedFunction"]
        stack.site.client("lambda").update_function_configuration(
            FunctionName=name, Timeout=seconds
        )

    event = events.service_changed(web := events.service())
    aws.interfere = lambda call: Fault.THROTTLE if call.action.startswith("Register") else None
    set_timeout(24)  # of which it keeps a quarter for winding down

    answer = stack.invoke("service-changed", event)

    assert answer["waiting"] == ["the invocation is out of time"]
    set_timeout(90)
    aws.interfere = lambda _call: None
    assert stack.invoke("service-changed", event)["outcome"] == "done"  # so its lease was freed
    assert targets(read_back(story.cluster)) == {events.balancer_name(web): ["node-1", "node-2"]}


def leases(stack):
    return [item for item in stack.items() if "leasedUntil" in json.loads(item["body"]["S"])]


def expired(lease):
    return lease | {"body": {"S": json.dumps(json.loads(lease["body"]["S"]) | {"leasedUntil": 1})}}


@pytest.mark.parametrize(
    ("annotations", "action"),
    [({}, "CreateLoadBalancer"), ({"type": "nlb"}, "AuthorizeSecurityGroupIngress")],
    ids=["classic", "network"],
)
def test_a_function_killed_in_mid_apply_leaks_nothing(aws, stack, story, annotations, action):
    empty, web = read_back(story.cluster), events.service("web", None, annotations)
    killed = threading.Event()

    def kill_once(call):
        if call.action == action and not killed.is_set():
            aws.ministack.kill()  # the call itself still goes through
            killed.set()

    aws.interfere = kill_once
    stack.put(event := events.service_changed(web))
    wait_for("the kill", lambda: killed.is_set() and not aws.ministack.running())
    wait_for("its calls to end", lambda: all(call.end for call in aws.calls))
    assert "another invocation is working" in stack.invoke("service-changed", event)["waiting"][0]

    # As if the dead invocation's deadline, and its message's visibility timeout, had passed.
    stack.put_items(map(expired, leases(stack)))
    aws.ministack.hurry()
    recovered = story.play()

    assert story.result(web)["outcome"] == "ready"
    assert ingress(recovered, "sg:nodes")
    assert story.play(events.service_changed(web, "DELETED")) == empty
    assert story.play(events.service_changed(events.service("web", None, annotations))) == recovered
