"""Works out what a load balancer's health check would find, and says it in AWS's words."""

from collections.abc import Iterable
from enum import Enum, auto
from ipaddress import ip_address, ip_network
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends

from rig.host import REGION

# The ports on which each instance or address answers nothing.
_SILENT: dict[str, set[int]] = {}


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
NOT_REGISTERED = ("unused", "Target.NotRegistered", "Target is not registered to the target group")
NO_LISTENER = (
    "unused",
    "Target.NotInUse",
    "Target group is not configured to receive traffic from the load balancer",
)


def reset() -> None:
    _SILENT.clear()


def silence(target: str, ports: Iterable[int]) -> None:
    """`target` is an address, or an instance with all the addresses that it holds."""
    name = _ec2().get_instance(target).id if target.startswith("i-") else str(ip_address(target))
    _SILENT[name] = set(ports)


def check(instance: Any, port: int, subnets: Iterable[Any], groups: Iterable[str]) -> Finding:
    """`subnets` and `groups` are the load balancer's. The check comes from the instance's zone."""
    if instance.state != "running":
        return Finding.TERMINATED if instance.state == "terminated" else Finding.STOPPED
    zone = instance.availability_zone
    subnet = next((each for each in subnets if each.availability_zone == zone), None)
    if subnet is None:
        return Finding.OTHER_ZONE
    admitted = _admits(instance.security_groups, port, [subnet.cidr_block], groups)
    answers = admitted and port not in _SILENT.get(instance.id, ())
    return Finding.HEALTHY if answers else Finding.NO_ANSWER


def check_address(address: str, zone: str, port: int, balancer: Any) -> Finding:
    """The check comes from the target's zone, or from every zone if that is `all`."""
    subnets = [each for each in balancer.subnets if zone in ("all", each.availability_zone)]
    if not subnets:
        return Finding.OTHER_ZONE
    answers = all(_answers(address, port, each, balancer.security_groups) for each in subnets)
    return Finding.HEALTHY if answers else Finding.NO_ANSWER


def _answers(address: str, port: int, subnet: Any, groups: Iterable[str]) -> bool:
    """Whether a check from one of a load balancer's subnets is answered."""
    interface = _interface_for(address, subnet)
    if interface is None:
        return False
    sources = ranges_of(subnet, ip_address(address).version)
    admitted = _admits(interface.group_set, port, sources, groups)
    names = (address, interface.instance.id) if interface.instance else (address,)
    return admitted and all(port not in _SILENT.get(name, ()) for name in names)


def ranges_of(subnet: Any, version: int) -> list[str]:
    """A subnet's ranges of one IP version."""
    if version == 4:
        return [subnet.cidr_block]
    return [each["ipv6CidrBlock"] for each in subnet.ipv6_cidr_block_associations.values()]


def _ec2() -> Any:
    return ec2_backends[DEFAULT_ACCOUNT_ID][REGION]


def _route_table(subnet: Any) -> Any:
    """The table that is associated with a subnet, or else its VPC's main one."""
    tables = [each for each in _ec2().route_tables.values() if each.vpc_id == subnet.vpc_id]
    own = (each for each in tables if subnet.id in each._associations.values())
    return next(own, None) or next(each for each in tables if each.main_association_id)


def _interface_for(address: str, subnet: Any) -> Any:
    """The working interface that has the address, or else the one that `subnet` routes it to."""
    wanted = ip_address(address)
    holders = [
        (ip_network(block), interface)
        for interface in _ec2().enis.values()
        if interface.vpc_id == subnet.vpc_id
        for block in _blocks(interface)
    ]
    holders += [
        (ip_network(block), route.interface or route.instance.nics[0])
        for route in _route_table(subnet).routes
        if (route.interface or route.instance)
        and (block := route.destination_cidr_block or route.destination_ipv6_cidr_block)
    ]
    found = [(block, each) for block, each in holders if wanted in block and _works(each)]
    return max(found, key=lambda pair: pair[0].prefixlen)[1] if found else None


def _blocks(interface: Any) -> list[str]:
    return [
        *(each["PrivateIpAddress"] for each in interface.private_ip_addresses),
        *interface.ipv6_addresses,
        *(each["Ipv4Prefix"] for each in interface.ipv4_prefixes),
        *(each["Ipv6Prefix"] for each in interface.ipv6_prefixes),
    ]


def _works(interface: Any) -> bool:
    """A branch interface is attached to no instance."""
    if interface.instance:
        return bool(interface.instance.state == "running")
    return bool(interface.interface_type == "branch")


def _admits(own: Iterable[Any], port: int, sources: list[str], groups: Iterable[str]) -> bool:
    rules = [rule for group in own for rule in group.ingress_rules if _covers(rule, port)]
    return bool(sources) and all(
        any(_is_from(rule, source, groups) for rule in rules) for source in sources
    )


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
        ranges = list(filter(None, map(rule.ip_range.get, ("CidrIp", "CidrIpv6"))))
    own = ip_network(subnet)
    networks = (ip_network(each, strict=False) for each in ranges)
    return any(own[0] in network and own[-1] in network for network in networks)
