"""How the live test reads answers that only real AWS gives. Nothing here makes a call."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from botocore.exceptions import ClientError

from live import LiveError, facts
from live.account import is_rehearsal
from live.facts import Answer, Fact, Finding, Verdict
from live.run import Run

CONFIRMED, REFUTED, UNKNOWN = Verdict
OK = Answer()
DENIED = Answer("UnauthorizedOperation", "You are not authorized")
NO_ZONES = Answer("AccessDenied", "not authorized to perform: ec2:DescribeAvailabilityZones")
ABSENT = Answer("InvalidGroup.NotFound", "It does not exist")
INVALID = Answer("ValidationError", "Resources must be of one type")
THROTTLED = Answer("Throttling", "Rate exceeded")


@pytest.mark.parametrize(
    ("judge", "answers", "verdict"),
    [
        (facts.judge_slow_tags, (200, OK), CONFIRMED),
        (facts.judge_slow_tags, (5, OK), REFUTED),
        (facts.judge_slow_tags, (480, DENIED), UNKNOWN),
        (facts.judge_gone, (OK, DENIED), CONFIRMED),
        (facts.judge_gone, (OK, ABSENT), REFUTED),
        (facts.judge_gone, (OK, OK), REFUTED),
        (facts.judge_gone, (DENIED, DENIED), UNKNOWN),
        (facts.judge_gone, (OK, THROTTLED), UNKNOWN),
        (facts.judge_zones, (OK, NO_ZONES), CONFIRMED),
        (facts.judge_zones, (OK, OK), REFUTED),
        (facts.judge_zones, (DENIED, OK), UNKNOWN),
        (facts.judge_source_check, (OK, DENIED), CONFIRMED),
        (facts.judge_source_check, (DENIED, DENIED), REFUTED),
        (facts.judge_source_check, (OK, OK), REFUTED),
        (facts.judge_source_check, (OK, THROTTLED), UNKNOWN),
        (facts.judge_mixed_tags, ([OK, OK], OK), CONFIRMED),
        (facts.judge_mixed_tags, ([OK, OK], INVALID), REFUTED),
        (facts.judge_mixed_tags, ([OK, INVALID], INVALID), UNKNOWN),
        (facts.judge_mixed_tags, ([OK, OK], THROTTLED), UNKNOWN),
        (facts.judge_outside_zone, (["all"], INVALID, OK), CONFIRMED),
        (facts.judge_outside_zone, (["all"], OK, OK), REFUTED),
        (facts.judge_outside_zone, (["all"], INVALID, INVALID), UNKNOWN),
        (facts.judge_outside_zone, (["all"], THROTTLED, OK), UNKNOWN),
        (facts.judge_outside_zone, ([], OK, OK), UNKNOWN),
        (facts.judge_own_table, ("unhealthy", "healthy"), CONFIRMED),
        (facts.judge_own_table, ("healthy", "healthy"), REFUTED),
        (facts.judge_own_table, ("unhealthy", "unhealthy"), UNKNOWN),
        (facts.judge_own_table, ("initial", "healthy"), UNKNOWN),
        (facts.judge_old_group, (75, 360), CONFIRMED),
        (facts.judge_old_group, (360, None), CONFIRMED),
        (facts.judge_old_group, (0, 360), REFUTED),
        (facts.judge_old_group, (None, 360), REFUTED),
        (facts.judge_old_group, (0, None), UNKNOWN),
        (facts.judge_omission, ("off", "off", OK, "on"), CONFIRMED),
        (facts.judge_omission, ("off", "off", OK, "off"), REFUTED),
        (facts.judge_omission, ("off", "on", OK, "on"), UNKNOWN),
        (facts.judge_omission, ("off", "off", THROTTLED, "off"), UNKNOWN),
    ],
)
def test_a_fact_is_settled_only_by_an_answer_with_no_other_explanation(judge, answers, verdict):
    assert judge(*answers).verdict == verdict


def test_only_a_real_run_reports_a_verdict():
    findings = {Fact.SLOW_TAGS: Finding(CONFIRMED, "200 s"), Fact.ZONES: Finding(REFUTED, "made")}

    def verdicts(rehearsal):
        lines = facts.report(findings, rehearsal)[::2]
        return {Fact(line[19:]): Verdict(line[:19].strip()) for line in lines}

    unknown = dict.fromkeys(Fact, UNKNOWN)
    assert verdicts(rehearsal=True) == unknown
    assert verdicts(rehearsal=False) == unknown | {Fact.SLOW_TAGS: CONFIRMED, Fact.ZONES: REFUTED}


def test_a_read_may_lag_but_must_show_what_is_expected_in_the_end(capsys):
    run = Run(SimpleNamespace(rehearsal=True), "elbow-live-0123abcd")
    absent = ClientError({"Error": {"Code": "LoadBalancerNotFound"}}, "DescribeLoadBalancers")
    run.expect("instances", Mock(side_effect=[absent, [], ["node-1"]]), ["node-1"])
    assert capsys.readouterr().out == '   read  instances: ["node-1"]\n'
    with pytest.raises(LiveError, match=r'instances: AWS shows \[\], not \["node-1"\]'):
        run.expect("instances", list, ["node-1"], minutes=0.005)


def test_endpoints_are_all_local_or_all_of_aws():
    local, real = "http://127.0.0.1:4566", "https://ec2.eu-west-1.amazonaws.com"
    assert is_rehearsal({"sts": local, "ec2": local})
    assert not is_rehearsal({"sts": "https://sts.amazonaws.com", "ec2": real})
    for other in (local, "https://sts.amazonaws.com.example"):
        with pytest.raises(LiveError, match=f"the endpoint of sts is {other}, but all must be"):
            is_rehearsal({"sts": other, "ec2": real})
