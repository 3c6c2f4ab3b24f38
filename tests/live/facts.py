"""What no emulator can show about AWS, and how an experiment's answers settle each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum


class Fact(Enum):
    SLOW_TAGS = "Under a tag condition, a new Classic load balancer refuses writes for minutes"
    GONE_GROUP = 'Under a tag condition, a deleted security group gives "denied", not "not found"'
    GONE_TARGETS = 'Under a tag condition, a deleted target group gives "denied", not "not found"'
    ZONES = "Creating a load balancer needs ec2:DescribeAvailabilityZones"
    INSTANCE_CHECK = "IAM can let a role turn an instance's source/destination check off, not on"
    INTERFACE_CHECK = "IAM can let a role turn an interface's source/destination check off, not on"
    MIXED_TAGS = "One DescribeTags call takes a load balancer and a target group together"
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
