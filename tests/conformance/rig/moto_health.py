"""Works out what a load balancer's health check would find, and says it in AWS's words."""

from collections.abc import Iterable
from enum import Enum, auto
from ipaddress import ip_network
from typing import Any
from weakref import WeakKeyDictionary

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends

from rig.host import REGION

# The ports on which each instance answers nothing. A reset forgets the instances, and so these.
_SILENT: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()


class Finding(Enum):
    HEALTHY = auto()
    STOPPED = auto()
    TERMINATED = auto()
    OTHER_ZONE = auto()
    NO_ANSWER = auto()


# The state, the reason code and the description.
CLASSIC = {
    Finding.HEALTHY: ("InService", "N/A", "N/A"),
    Finding.STOPPED: ("OutOfService", "Instance", "Instance is in stopped state."),
    Finding.TERMINATED: ("OutOfService", "Instance", "Instance is in terminated state."),
    Finding.OTHER_ZONE: (
        "OutOfService",
        "Instance",
        "Instance is in the EC2 Availability Zone for which LoadBalancer is not configured to "
        "route traffic to.",
    ),
    Finding.NO_ANSWER: (
        "OutOfService",
        "Instance",
        "Instance has failed at least the UnhealthyThreshold number of health checks "
        "consecutively.",
    ),
}
NETWORK = {
    Finding.HEALTHY: ("healthy", None, None),
    Finding.STOPPED: ("unused", "Target.InvalidState", "Target is in the stopped state"),
    Finding.TERMINATED: ("unused", "Target.InvalidState", "Target is in the terminated state"),
    Finding.OTHER_ZONE: (
        "unused",
        "Target.NotInUse",
        "Target is in an Availability Zone that is not enabled for the load balancer",
    ),
    Finding.NO_ANSWER: ("unhealthy", "Target.FailedHealthChecks", "Health checks failed"),
}
NO_LISTENER = (
    "unused",
    "Target.NotInUse",
    "Target group is not configured to receive traffic from the load balancer",
)


def silence(instance_id: str, ports: Iterable[int]) -> None:
    instance = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].get_instance(instance_id)
    _SILENT[instance] = set(ports)


def check(instance: Any, port: int, subnets: Iterable[Any], groups: Iterable[str]) -> Finding:
    """`subnets` and `groups` are the load balancer's. The check comes from the instance's zone."""
    if instance.state != "running":
        return Finding.TERMINATED if instance.state == "terminated" else Finding.STOPPED
    zone = instance.availability_zone
    subnet = next((each for each in subnets if each.availability_zone == zone), None)
    if subnet is None:
        return Finding.OTHER_ZONE
    rules = (rule for group in instance.security_groups for rule in group.ingress_rules)
    admitted = any(
        _covers(rule, port) and _is_from(rule, subnet.cidr_block, groups) for rule in rules
    )
    answers = admitted and port not in _SILENT.get(instance, ())
    return Finding.HEALTHY if answers else Finding.NO_ANSWER


def _covers(rule: Any, port: int) -> bool:
    if rule.ip_protocol == "tcp":
        return bool(rule.from_port <= port <= rule.to_port)
    return bool(rule.ip_protocol == "-1")


def _is_from(rule: Any, subnet: str, groups: Iterable[str]) -> bool:
    if rule.source_group:
        return rule.source_group.get("GroupId") in groups
    if rule.prefix_list_id:
        listed = rule.ec2_backend.managed_prefix_lists.get(rule.prefix_list_id)
        entries = listed.entries.get(listed.version, []) if listed else []
        ranges = [entry["Cidr"] for entry in entries]
    else:
        ranges = list(filter(None, [rule.ip_range.get("CidrIp")]))
    own = ip_network(subnet)
    networks = (ip_network(each, strict=False) for each in ranges)
    return any(own[0] in network and own[-1] in network for network in networks)
