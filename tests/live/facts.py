"""What no emulator can show about AWS, and how an experiment's answers settle each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from botocore.exceptions import ClientError

from live.account import error_code


class Fact(Enum):
    SLOW_TAGS = "Under a tag condition, a new Classic load balancer refuses writes for minutes"
    GONE_GROUP = 'Under a tag condition, a deleted security group gives "denied", not "not found"'
    GONE_TARGETS = 'Under a tag condition, a deleted target group gives "denied", not "not found"'
    ZONES = "Creating a load balancer needs ec2:DescribeAvailabilityZones"
    INSTANCE_CHECK = "IAM can let a role turn an instance's source/destination check off, not on"
    INTERFACE_CHECK = "IAM can let a role turn an interface's source/destination check off, not on"
    MIXED_TAGS = "One DescribeTags call takes a load balancer and a target group together"
    OUTSIDE_ZONE = "Deregistering an address outside the VPC needs its zone"
    OWN_TABLE = "A routed pod is reached only by the route table of the load balancer's subnet"
    OLD_GROUP = "After ModifyListener returns, the old target group still gets new connections"
    PRIVATE_LINK = "SetSecurityGroups resets the PrivateLink switch if the call omits it"
    SOURCE_NAT = "SetSubnets turns source NAT off if the call omits it"
    EVENT_SOURCE = "The functions' condition on events:source lets them send their results"


class Verdict(Enum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    UNKNOWN = "could not tell"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str


@dataclass(frozen=True)
class Answer:
    """What AWS said to one call. A success has no code."""

    code: str = ""
    message: str = ""

    @property
    def allowed(self) -> bool:
        return not self.code

    @property
    def denied(self) -> bool:
        return self.code in ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")

    def __str__(self) -> str:
        return "success" if self.allowed else f"{self.code} ({self.message[:300]})"


def ask(call: Callable[..., object], **request: Any) -> Answer:
    try:
        call(**request)
    except ClientError as error:
        return Answer(error_code(error), error.response.get("Error", {}).get("Message", ""))
    return Answer()


def report(findings: Mapping[Fact, Finding], rehearsal: bool) -> list[str]:
    """Two lines for each fact. Whatever the local AWS answered, it settles none."""
    lines = []
    for fact in Fact:
        finding = findings.get(fact, Finding(Verdict.UNKNOWN, "the run did not get that far"))
        if rehearsal and fact in findings:
            finding = Finding(Verdict.UNKNOWN, f"only rehearsed; locally, {finding.evidence}")
        lines += [f"   {finding.verdict.value:<15} {fact.value}", f"{'':21}{finding.evidence}"]
    return lines


def judge_slow_tags(denied_seconds: float, last: Answer) -> Finding:
    """Only a success in the end shows that the denials were not the policy's own fault."""
    if not last.allowed:
        return Finding(Verdict.UNKNOWN, f"after {denied_seconds:.0f} s a write still gave {last}")
    verdict = Verdict.CONFIRMED if denied_seconds >= 60 else Verdict.REFUTED
    return Finding(verdict, f"one load balancer refused writes for {denied_seconds:.0f} s")


def judge_gone(first: Answer, second: Answer) -> Finding:
    """The answers to deleting the same thing twice."""
    if not first.allowed:
        return Finding(Verdict.UNKNOWN, f"the first deletion gave {first}")
    evidence = f"the second deletion gave {second}"
    if second.denied:
        return Finding(Verdict.CONFIRMED, evidence)
    if second.allowed or second.code.endswith("NotFound"):
        return Finding(Verdict.REFUTED, evidence)
    return Finding(Verdict.UNKNOWN, evidence)


def judge_zones(classic: Answer, network: Answer) -> Finding:
    """The answers to creating both kinds, by a role that is denied only that action."""
    evidence = f"without it, Classic gave {classic} and Network gave {network}"
    if any("DescribeAvailabilityZones" in answer.message for answer in (classic, network)):
        return Finding(Verdict.CONFIRMED, evidence)
    both = classic.allowed and network.allowed
    return Finding(Verdict.REFUTED if both else Verdict.UNKNOWN, evidence)


def judge_source_check(off: Answer, on: Answer) -> Finding:
    evidence = f"off gave {off}, and on gave {on}"
    if off.allowed and on.denied:
        return Finding(Verdict.CONFIRMED, evidence)
    return Finding(Verdict.REFUTED if off.denied or on.allowed else Verdict.UNKNOWN, evidence)


def judge_mixed_tags(apart: list[Answer], together: Answer) -> Finding:
    if failed := [answer for answer in apart if not answer.allowed]:
        return Finding(Verdict.UNKNOWN, f"a call for one of them gave {failed[0]}")
    evidence = f"the call gave {together}"
    if together.allowed:
        return Finding(Verdict.CONFIRMED, evidence)
    invalid = together.code in ("ValidationError", "InvalidConfigurationRequest")
    return Finding(Verdict.REFUTED if invalid else Verdict.UNKNOWN, evidence)


def judge_outside_zone(listed: list[str | None], without: Answer, with_zone: Answer) -> Finding:
    """The zones that AWS listed for one target, and the answers to deregistering it."""
    evidence = f"it was listed in {listed}; without a zone gave {without}, and with it {with_zone}"
    if not listed:
        return Finding(Verdict.UNKNOWN, evidence)
    if without.code == "ValidationError" and with_zone.allowed:
        return Finding(Verdict.CONFIRMED, evidence)
    return Finding(Verdict.REFUTED if without.allowed else Verdict.UNKNOWN, evidence)


def judge_own_table(before: str, after: str) -> Finding:
    """A target's state while only its node's table had a route to it, and once both had."""
    evidence = f"without a route in that table it was {before}, and with one {after}"
    if (before, after) == ("unhealthy", "healthy"):
        return Finding(Verdict.CONFIRMED, evidence)
    return Finding(Verdict.REFUTED if before == "healthy" else Verdict.UNKNOWN, evidence)


def judge_old_group(old: float | None, new: float | None) -> Finding:
    """The seconds from the call's return until each group's last answer, if it gave any."""
    if old is not None and old >= 10:
        ending = "" if new is not None and new > old else ", when the test stopped asking"
        return Finding(Verdict.CONFIRMED, f"the old group last answered after {old:.0f} s{ending}")
    if new is None:
        return Finding(Verdict.UNKNOWN, "the new group never answered")
    return Finding(Verdict.REFUTED, "after 10 s only the new group answered")


def judge_omission(chosen: str, before: str, answer: Answer, after: str) -> Finding:
    """A setting's value before and after a call that omits it. `chosen` is not its default."""
    evidence = f"it was {before}, the call gave {answer}, and then it was {after}"
    if before != chosen or not answer.allowed:
        return Finding(Verdict.UNKNOWN, evidence)
    return Finding(Verdict.REFUTED if after == chosen else Verdict.CONFIRMED, evidence)
