"""What holds for every event: one writer, bad input, idempotency, the log and observe mode."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import FUNCTIONS, events
from harness.local_aws import read_back
from harness.stack import FunctionError
from harness.story import Story, targets, texts


def cloud_calls(aws):
    return [f"{call.service}:{call.action}" for call in aws.calls if call.cloud]


def test_sixteen_concurrent_deliveries_make_one_load_balancer(aws, stack, story):
    web = events.service()
    event, overlapped = events.service_changed(web, "ADDED"), threading.Event()

    def hold_the_first_until_another_answers(call):
        if call.cloud:
            overlapped.wait(60)

    def deliver(_number):
        answer = stack.invoke("service-changed", event)
        overlapped.set()
        return answer

    aws.calls.clear()
    aws.interfere = hold_the_first_until_another_answers
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(deliver, range(16)))

    assert {answer["outcome"] for answer in answers} == {"done", "waiting"}
    assert sum(bool(answer["actions"]) for answer in answers) == 1
    writes = Counter(aws.writes())
    assert (writes["elb:CreateLoadBalancer"], writes["ec2:CreateSecurityGroup"]) == (1, 1)
    assert targets(read_back(story.cluster)) == {events.balancer_name(web): ["node-1", "node-2"]}
    [made] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    [result] = stack.invoke("service-changed", event)["results"]
    assert (result["outcome"], result["hostname"]) == ("ready", made["DNSName"])


def test_a_malformed_message_fails_alone(cluster, stack, story):
    first, last = events.service("first"), events.service("last", {80: 30081})
    nameless = events.service_changed(events.service("nameless"))
    del nameless["detail"]["object"]["metadata"]["uid"]
    for_another_function = events.node_changed(story.nodes["node-1"])
    batch = [events.service_changed(first), "{not JSON", nameless, for_another_function, "[" * 9999]

    failed = stack.invoke_batch("service-changed", *batch, events.service_changed(last))

    assert failed == [1, 2, 3, 4]
    assert read_back(cluster)["classic"].keys() == set(map(events.balancer_name, (first, last)))
    assert stack.metrics("service-changed")["Malformed"] == 4


def test_a_malformed_message_ends_as_a_dead_letter_with_its_reason_logged(stack):
    event = events.service_changed(events.service())
    event["detail"]["object"]["metadata"]["resourceVersion"] = "seven"

    stack.put(event)
    stack.rest(120)

    [letter] = stack.dead_letters()
    assert json.loads(letter)["detail"] == event["detail"]
    [reason] = {line["reason"] for line in stack.logs("service-changed") if "reason" in line}
    assert 'metadata.resourceVersion "seven" is not a number' in reason
    with pytest.raises(FunctionError, match="is not a number"):
        stack.invoke("service-changed", event)


def test_a_wrong_service_gets_one_result_with_all_its_errors_and_nothing_is_built(aws, story):
    wrong = {"connection-idle-timeout": "1m", "healthcheck-interval": "1", "ssl-cert": "mine"}
    ports = [{"port": 53, "protocol": "UDP", "nodePort": 30053}]
    web = events.service("web", ports, wrong, loadBalancerSourceRanges=["office"])
    before = read_back(story.cluster)

    assert story.play(events.service_changed(web)) == before

    [result] = story.results
    assert result["outcome"] == "refused"
    for mistake in (*wrong, "spec.ports[0].protocol", "spec.loadBalancerSourceRanges"):
        assert mistake in texts(result)
    assert aws.writes() == []
    assert story.stack.metrics("service-changed")["Refusals"] == 1


def test_duplicate_and_stale_events_make_no_call_to_ec2_or_elb(aws, story):
    old_node = events.node(story.cluster.machines["node-1"])
    old_node["metadata"]["resourceVersion"], old_node["spec"]["podCIDR"] = "5", "10.244.9.0/24"
    old, web = events.service("web", {80: 30080}), events.service("web", {443: 30443})
    story.apply(web)
    hostname = story.result(web)["hostname"]
    repeats = [
        events.service_changed(web),
        events.service_changed(old),
        events.service_changed(old, "DELETED"),
        *(event(old_node) for event in (events.node_changed, events.route_needed)),
        *events.listing([web], list(story.nodes.values())),
        # What a relay sends when it restarts.
        *events.listing([web], list(story.nodes.values()), events.EPOCH + 1),
    ]

    story.play(*repeats)

    assert cloud_calls(aws) == []
    answers = {(r["outcome"], r.get("hostname")) for r in story.results if r["kind"] == "Service"}
    assert answers == {("ready", hostname)}


def test_a_late_event_does_not_bring_a_deleted_service_back(aws, story):
    before, web = read_back(story.cluster), events.service()
    story.apply(web)
    assert story.play(events.service_changed(web, "DELETED")) == before

    assert story.play(events.service_changed(web, "ADDED")) == before
    assert story.result(web)["outcome"] == "deleted"
    assert cloud_calls(aws) == []


def test_each_write_is_one_log_line_and_each_call_is_counted(aws, stack, story):
    web = events.service()
    story.play(events.service_changed(web))
    story.tell_node(events.node(story.cluster.add_node()))

    causes = {
        "service-changed": {"Service Changed"},
        "instance-launched": {"Node Changed"},
        # The snapshot's request can overtake the Nodes' own events.
        "route-needed": {"Route Needed", "Reconcile Requested"},
    }
    keys = {f"service/{web['metadata']['uid']}", "node-rules", "routes"}
    for function, expected in causes.items():
        calls = [call for call in aws.history if call.cloud and call.caller == function]
        writes = sorted(f"{call.service}:{call.action}" for call in calls if call.mutating)
        log = stack.logs(function)
        assert [line for line in log if "text" in line] == []
        lines = [line for line in log if line.get("message") == "write"]
        assert writes
        assert sorted(line["call"] for line in lines) == writes
        for line in lines:
            assert line["key"] in keys
            assert line["cause"] in expected
            assert line["action"]
        metrics = stack.metrics(function)
        assert (metrics["Writes"], metrics["Reads"]) == (len(writes), len(calls) - len(writes))


def test_metrics_have_the_namespace_and_dimension_that_the_alarms_watch(stack, story):
    story.sweep()

    *_, line = (line for line in stack.logs("sweep") if "_aws" in line)
    [directive] = line["_aws"]["CloudWatchMetrics"]
    assert isinstance(line["_aws"]["Timestamp"], int)
    [dimensions] = directive["Dimensions"]
    emitted = [{"Name": name, "Value": line[name]} for name in dimensions]
    alarms = stack.site.client("cloudwatch").describe_alarms()["MetricAlarms"]
    ours = [alarm for alarm in alarms if alarm["Namespace"] == directive["Namespace"]]
    assert len(ours) == 6
    for alarm in ours:
        assert alarm["Dimensions"] == emitted
        if alarm["MetricName"] == "Contested":  # logged only during a contest: see test_drift.py
            assert alarm["TreatMissingData"] == "notBreaching"
            continue
        assert alarm["MetricName"] in [metric["Name"] for metric in directive["Metrics"]]
        assert line[alarm["MetricName"]] <= alarm["Threshold"]


def test_observe_mode_plans_everything_and_writes_nothing(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster, Mode="observe", LifecycleHook="drain"))
    services = [events.service("classic"), events.service("net", {80: 30081}, {"type": "nlb"})]
    node, before = events.node(cluster.machines["node-1"]), read_back(cluster)
    api = events.sample("api-load-balancer.applied")

    story.play(*events.listing(services, [node]), api)

    for subject in (*services, node, api["detail"]["cluster"]):
        assert story.result(subject)["outcome"] == "planned"
        assert story.result(subject)["actions"]
    story.play(
        events.lifecycle_action(cluster.machines["node-1"].instance_id, "drain"),
        events.service_changed(services[0], "DELETED"),
    )
    assert story.sweep() == before
    assert {call.service for call in aws.history if call.mutating} <= {"dynamodb", "events", "sqs"}
    assert [story.stack.metrics(function)["Writes"] for function in FUNCTIONS] == [0] * 6


def test_an_item_of_a_later_format_is_left_as_it_is(aws, stack, story):
    web = events.service("web", {80: 30080})
    story.apply(web)
    [fact] = (item for item in stack.items() if item["pk"]["S"] == "service")
    stack.put_items([fact := fact | {"format": {"N": "2"}}])
    aws.calls.clear()

    edit = events.service_changed(events.service("web", {443: 30443}))
    answer = stack.invoke("service-changed", edit)

    assert answer["outcome"] == "waiting"
    assert "deploy the release that wrote it" in answer["waiting"][0]
    assert fact in stack.items()
    assert aws.writes() == []


def test_nodes_that_fill_several_pages_of_the_table_are_all_seen(aws, cluster, stack):
    names = [f"node-{number}" for number in range(3, 16)]
    labels = {f"label-{number}": "x" * 63 for number in range(1100)}  # 13 of them pass 1 MB
    for name in names:  # one at a time, as PutEvents takes only so much
        stack.put(events.node_changed(events.node(cluster.launch(name, labels))))
    stack.rest()

    state = Story(aws, cluster, stack).play(events.service_changed(web := events.service()))

    assert targets(state) == {events.balancer_name(web): sorted(names)}
