"""The watch of every minute: an outage or a dead relay raises an alarm within five minutes.

The watches are real, and the minutes between them are skipped.
"""

from datetime import UTC, datetime, timedelta

import pytest

from harness import events, kubectl
from harness.alarms import CloudWatch
from harness.process import wait_for

FIVE_MINUTES = range(6)


def alarms(stack, lines):
    """With the minute of each, given the watch's line of metrics for each minute from 0 on."""
    cloudwatch = CloudWatch(stack)
    for minute, line in enumerate(lines):
        cloudwatch.take(line, [minute])
    fired = cloudwatch.fired(FIVE_MINUTES)
    assert fired.pop("MissingSweepAlarm") == 0  # a watch is no sweep
    assert "MissingSweepAlarm" in cloudwatch.fired(FIVE_MINUTES[-1:])
    return fired


@pytest.mark.parametrize("annotations", [{}, {"type": "nlb"}], ids=["classic", "network"])
def test_an_outage_raises_its_alarm(aws, cluster, stack, story, annotations):
    story.play(events.service_changed(events.service("web", None, annotations)))
    healthy = stack.watch()
    assert stack.results()[-1]["health"]["state"] == "healthy"  # with no sweep yet
    aws.calls.clear()
    stack.watch()
    assert (sum(call.cloud for call in aws.calls), stack.results()) == (1, [])

    for name in story.nodes:
        aws.silence(cluster.machines[name], 30080)
    doubtful = stack.watch()
    stack.prolong_outages(minutes=1)
    unhealthy = stack.watch()

    assert stack.results()[-1]["health"]["state"] == "unhealthy"
    # The targets fail just after the watch of minute 0, and AWS takes a minute to say so.
    assert alarms(stack, [healthy, healthy, doubtful, unhealthy]).keys() == {
        "UnhealthyBalancerAlarm"
    }
    assert alarms(stack, [healthy, doubtful, healthy, healthy]) == {}
    assert aws.writes() == []


def test_a_dead_relay_raises_its_alarm_and_a_live_one_does_not(stack):
    def after_silence(seconds):
        sent = datetime.now(UTC) - timedelta(seconds=seconds)
        stack.play(events.heartbeat() | {"time": sent})
        return stack.watch()

    # An older heartbeat than the last would not count, so the longest silence comes first.
    lines = [after_silence(minutes * 60) for minutes in (3, 2, 1, 0)][::-1]

    assert alarms(stack, lines).keys() == {"SilentRelayAlarm"}
    assert alarms(stack, [lines[1]] * 5) == {}


def test_the_relay_beats_and_its_successor_tells_of_its_death(world, deploy, start_relay, elbow):
    def heartbeats():
        return sum("Relay Heartbeat" in call.body for call in world.aws.calls[:])

    def lease_check(status):
        checks = elbow("doctor --live -o json", status=status).json()["checks"]
        [check] = (each for each in checks if "Lease" in each["finding"])
        return check["level"]

    world.add_nodes({"node-1": {}})
    elbow.use(stack := deploy(world))
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)
    first = start_relay(stack, ELBOW_HEARTBEAT_SECONDS="1", ELBOW_LEASE_SECONDS="4")
    wait_for("two heartbeats", lambda: heartbeats() >= 2)
    first.process.kill()

    second = start_relay(stack)

    assert kubectl.wait_for_event(world.kube, "elbow-relay", "RelayWasDown")["type"] == "Warning"
    second.wait_until_answered()
    stack.rest()
    assert lease_check(status=0) == "ok"
    second.stop()
    assert lease_check(status=1) == "error"
