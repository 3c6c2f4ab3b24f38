"""A dead stack raises an alarm within 15 minutes, and a working one raises none.

Trouble starts in minute 0, just after a sweep, which is the worst time for it.
"""

import json
from functools import cache

import pytest

from harness import FUNCTIONS, events, template
from harness.alarms import CloudWatch
from harness.stack import FunctionError

SOON = range(16)
TWO_HOURS = range(120)
NEXT_SWEEP = 10  # by then at the latest, each function that has work is sent a message
REDELIVERY = 3  # minutes until a message comes back after a crash
RESOURCES = template.expanded()["Resources"]


@pytest.fixture(params=[{}, {"ExternalServices": True}, {"Ingresses": True}], ids=str)
def any_stack(request, shared):
    return shared(**request.param)


@cache
def report(stack):
    """The line of metrics that a real sweep logs."""
    stack.invoke("sweep", events.scheduled())
    return stack.last_metrics("sweep")


def watch(stack, line, sweeps=range(-20, 120, 10)):
    """CloudWatch, given that line in each of these minutes."""
    cloudwatch = CloudWatch(stack)
    cloudwatch.take(line, sweeps)
    return cloudwatch


def fail(cloudwatch, stack, function, metric, minutes):
    name = stack.resources[template.logical_id(function, "Function")]
    cloudwatch.put("AWS/Lambda", metric, dict.fromkeys(minutes, 1), FunctionName=name)


def keep_message(cloudwatch, stack, function, minutes, visible):
    """A message is on the queue for these minutes, and can be received in those of `visible`."""
    name = stack.queue_url(function).rpartition("/")[2]
    ages = {minute: (minute - minutes[0]) * 60 for minute in minutes}
    counts = {minute: int(minute in visible) for minute in minutes}
    cloudwatch.put("AWS/SQS", "ApproximateAgeOfOldestMessage", ages, QueueName=name)
    cloudwatch.put("AWS/SQS", "ApproximateNumberOfMessagesVisible", counts, QueueName=name)


def rule_dimensions(stack):
    """EventBridge names the bus in a rule's metrics, unless it is the default one."""
    bridge, bus = stack.site.client("events"), stack.outputs["EventBusName"]
    own = bridge.list_rules(EventBusName=bus)["Rules"]
    return [
        *({"EventBusName": bus, "RuleName": rule["Name"]} for rule in own),
        *(
            {"RuleName": rule["Name"]}
            for rule in bridge.list_rules(EventBusName="default")["Rules"]
        ),
    ]


def test_sweeps_that_stop_raise_an_alarm(shared):
    stack = shared()
    assert watch(stack, report(stack), [-10, 0]).fired(SOON).keys() == {"MissingSweepAlarm"}


def test_a_sweep_function_that_cannot_start_raises_an_alarm(stack):
    name = stack.resources["SweepFunction"]
    variables = stack.settings() | {"ELBOW_POD_CIDRS": "10.244.0/16"}
    stack.site.client("lambda").update_function_configuration(
        FunctionName=name, Environment={"Variables": variables}
    )
    with pytest.raises(FunctionError):
        stack.invoke("sweep", events.scheduled())
    assert {line["message"] for line in stack.logs("sweep")} == {"cannot run"}
    assert CloudWatch(stack).fired(SOON).keys() == {"MissingSweepAlarm"}


def test_a_late_sweep_raises_none(shared):
    stack = shared()
    assert watch(stack, report(stack), [-10, 0, 13, 20, 30]).fired(range(40)) == {}


@pytest.mark.parametrize(
    ("every", "noticed"), [(2, 15), (11, 26 * 60), (15, 32), (120, 242), (1440, 26 * 60)]
)
def test_the_wait_for_a_sweep_follows_the_schedule(shared, every, noticed):
    stack = shared(SweepMinutes=every)
    cloudwatch = watch(stack, report(stack), [-2 * every - 2, -every - 2, 0])
    assert cloudwatch.fired(range(-3, 3)) == {}
    assert cloudwatch.fired([noticed]).keys() == {"MissingSweepAlarm"}

    # CloudWatch refuses an alarm that looks further back.
    alarm = cloudwatch.alarms["MissingSweepAlarm"]
    [period] = (
        query["MetricStat"]["Period"] for query in alarm["Metrics"] if "MetricStat" in query
    )
    assert period * alarm["EvaluationPeriods"] <= 86400 * (7 if period >= 3600 else 1)


def test_an_alarm_ignores_missing_data_only_if_another_notices(shared):
    stack = shared()
    line, alarms = report(stack), CloudWatch(stack).alarms
    ignoring = {name for name, alarm in alarms.items() if alarm["TreatMissingData"] == "ignore"}
    # SQS stops reporting on an idle queue, whose letters are still there.
    gauges = {alarms[name]["MetricName"] for name in ignoring - {"DeadLettersAlarm"}}
    assert gauges <= line.keys()  # so they stop only if the line does
    assert alarms["MissingSweepAlarm"]["TreatMissingData"] == "breaching"


@pytest.mark.parametrize(
    ("metric", "alarm"),
    [
        ("StuckKeys", "StuckKeyAlarm"),
        ("HeldRemovals", "HeldRemovalAlarm"),
        ("UnhealthyBalancers", "UnhealthyBalancerAlarm"),
        ("RelayMismatch", "RelayMismatchAlarm"),
    ],
)
def test_a_sweep_that_counts_any_trouble_raises_its_alarm(shared, metric, alarm):
    stack = shared()
    line = report(stack)
    cloudwatch = watch(stack, line)
    [directive] = line["_aws"]["CloudWatchMetrics"]
    cloudwatch.put(directive["Namespace"], metric, {0: 0, NEXT_SWEEP: 1}, Cluster=line["Cluster"])
    assert cloudwatch.fired(range(NEXT_SWEEP + 1)) == {}
    assert cloudwatch.fired(SOON).keys() == {alarm}


def test_only_a_sweep_counts_as_a_sweep(stack, story):
    story.play(events.service_changed(events.service("web")))  # after a listing, with its snapshot
    lines = [line for f in FUNCTIONS for line in stack.logs(f) if "_aws" in line]
    assert lines
    for line in lines:
        assert "MissingSweepAlarm" in watch(stack, line).fired([15])


@pytest.mark.parametrize("metric", ["Errors", "Throttles"])
def test_any_function_that_keeps_failing_raises_an_alarm(shared, metric):
    stack = shared(Ingresses=True)
    line = report(stack)
    for function in FUNCTIONS:
        cloudwatch = watch(stack, line)
        fail(cloudwatch, stack, function, metric, range(NEXT_SWEEP, 60, REDELIVERY))
        own = "Ingress" * (function == "ingress-changed")
        assert cloudwatch.fired(SOON).keys() == {f"{own}FunctionErrorsAlarm"}, function


@pytest.mark.parametrize("function", ["service-changed", "ingress-changed"])
def test_one_crash_raises_none(shared, function):
    stack = shared(Ingresses=True)
    cloudwatch = watch(stack, report(stack))
    fail(cloudwatch, stack, function, "Errors", [0])
    keep_message(cloudwatch, stack, function, range(REDELIVERY + 1), [REDELIVERY])
    assert cloudwatch.fired(TWO_HOURS) == {}


def test_any_queue_that_is_not_read_raises_an_alarm(shared):
    stack = shared(Ingresses=True)
    line, waiting = report(stack), range(NEXT_SWEEP, 60)
    for function in FUNCTIONS:
        cloudwatch = watch(stack, line)
        keep_message(cloudwatch, stack, function, waiting, visible=waiting)
        own = "Ingress" * (function == "ingress-changed")
        assert cloudwatch.fired(SOON).keys() == {f"Oldest{own}MessageAlarm"}, function


def test_the_longest_deferral_raises_none(shared):
    stack = shared(Ingresses=True)
    cloudwatch = watch(stack, report(stack))
    for function in FUNCTIONS:  # now and then, SQS counts a message just before Lambda takes it
        keep_message(cloudwatch, stack, function, TWO_HOURS, visible=range(0, 120, 4))
    assert cloudwatch.fired(TWO_HOURS) == {}


def test_the_pods_queue_raises_an_alarm_only_if_it_is_not_read(shared):
    stack, waiting = shared(ExternalServices=True), range(NEXT_SWEEP, 60)
    line = report(stack)
    for visible, alarms in ((waiting, {"OldestPodMessageAlarm"}), (waiting[::4], set())):
        cloudwatch = watch(stack, line)
        keep_message(cloudwatch, stack, "pod", waiting, visible)
        assert cloudwatch.fired(SOON).keys() == alarms


def test_one_dropped_event_of_any_rule_raises_an_alarm(any_stack):
    stack = any_stack
    line, rules = report(stack), rule_dimensions(stack)
    assert len(rules) == sum(
        RESOURCES[name]["Type"] == "AWS::Events::Rule" for name in stack.resources
    )
    # These two feed only the sweep's queue, so what makes them fail makes the schedule fail too.
    bridge = stack.site.client("events")
    covered = [{"RuleName": stack.resources[name]} for name in ("WatchRule", "TrailRule")]
    queues = {
        target["Arn"]
        for name in ("ScheduleRule", "WatchRule", "TrailRule")
        for target in bridge.list_targets_by_rule(Rule=stack.resources[name])["Targets"]
    }
    assert len(queues) == 1
    [of_ingresses] = (each for each in rules if "IngressChangedRule" in each["RuleName"])
    serving = stack.settings()["ELBOW_INGRESSES"] == "true"
    for rule in (each for each in rules if each not in covered):
        cloudwatch = watch(stack, line)
        cloudwatch.put("AWS/Events", "FailedInvocations", {NEXT_SWEEP: 1}, **rule)
        expected = {"FailedDeliveryAlarm"}
        if rule == of_ingresses:  # unless they are served, its events would only be refused
            expected = {"FailedIngressDeliveryAlarm"} if serving else set()
        assert cloudwatch.fired(SOON).keys() == expected, rule


def test_no_alarm_has_more_metrics_than_cloudwatch_allows(any_stack):
    for name, alarm in CloudWatch(any_stack).alarms.items():
        for kind in ("MetricStat", "Expression"):
            assert sum(kind in query for query in alarm.get("Metrics", [])) <= 10, name


def test_the_dashboard_shows_every_alarm(any_stack):
    stack = any_stack
    name = stack.resources["Dashboard"]
    body = stack.site.client("cloudwatch").get_dashboard(DashboardName=name)["DashboardBody"]
    [shown] = (each for each in json.loads(body)["widgets"] if each["type"] == "alarm")
    arns = {alarm["AlarmArn"] for alarm in CloudWatch(stack).alarms.values()}
    assert set(shown["properties"]["alarms"]) == arns
