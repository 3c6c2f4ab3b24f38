"""Addresses as targets. moto keeps targets by id, so these are kept by address and port."""

from functools import partial
from ipaddress import ip_address, ip_network
from typing import Any

from moto.ec2.models import ec2_backends
from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2

from rig import Json, moto_health
from rig.shims import Method, around

_OUTSIDE_RANGES = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")


def install() -> None:
    v2.FakeHealthStatus.target = property(partial(_with_zone, v2.FakeHealthStatus.target.fget))


def _address_key(group: Any, target: Json) -> tuple[str, int]:
    try:
        address = ip_address(target["Id"])
    except ValueError:
        raise _invalid(target, "is not a valid IP address") from None
    if f"ipv{address.version}" != group.ip_address_type:
        raise _invalid(target, f"is not a valid {group.ip_address_type} address")
    return str(address), int(target.get("Port", group.port))


def _zone_of(group: Any, target: Json) -> str:
    """An address in the VPC is in its subnet's zone. Any other must be private, and name one."""
    address, asked = ip_address(target["Id"]), target.get("AvailabilityZone")
    ec2 = ec2_backends[group.account_id][group.region_name]
    for subnet in ec2.describe_subnets(filters={"vpc-id": [group.vpc_id]}):
        if any(address in ip_network(r) for r in moto_health.ranges_of(subnet, address.version)):
            if asked not in (None, subnet.availability_zone):
                raise _invalid(target, f"is within the VPC, so its zone cannot be '{asked}'")
            return str(subnet.availability_zone)
    if address in ip_network(ec2.get_vpc(group.vpc_id).cidr_block):
        raise _invalid(target, "is in no subnet of the VPC")
    if address.version == 4 and not any(address in ip_network(r) for r in _OUTSIDE_RANGES):
        raise _invalid(target, "is not a private address")
    if not asked:
        raise _invalid(target, "is outside the VPC, so you must specify an Availability Zone")
    return str(asked)


def _invalid(target: Json, reason: str) -> Any:
    return v2_errors.ValidationError(f"The IP address '{target['Id']}' {reason}")


@around(v2.FakeTargetGroup, "register")
def _register_addresses(self: Any, original: Method, targets: list[Json]) -> None:
    """An address may be there on several ports, and one bad address fails the whole call.
    moto: keeps the last port, and takes any text."""
    if self.target_type != "ip":
        original(targets)
        return
    zones = {_address_key(self, target): _zone_of(self, target) for target in targets}
    for (address, port), zone in zones.items():
        self.targets[address, port] = {"Id": address, "Port": port, "AvailabilityZone": zone}


@around(v2.FakeTargetGroup, "deregister")
def _deregister_addresses(self: Any, original: Method, targets: list[Json]) -> None:
    """An address goes from one port, by default the group's. moto: whatever its port."""
    if self.target_type != "ip":
        original(targets)
        return
    for key in [_address_key(self, target) for target in targets]:
        self.targets.pop(key, None)


@around(v2.FakeTargetGroup, "health_for")
def _check_address(self: Any, original: Method, target: Json, ec2: Any) -> Any:
    """An address is healthy if it passes the check. moto: always."""
    if self.target_type != "ip":
        return original(target, ec2)
    address, port = key = _address_key(self, target)
    checked = port if self.health_check_port == "traffic-port" else int(self.health_check_port)
    words: tuple[str, str | None, str | None] = moto_health.NOT_REGISTERED
    if zone := self.targets.get(key, {}).get("AvailabilityZone"):
        words = moto_health.NO_LISTENER
        for arn in self.load_balancer_arns:
            balancer = v2.elbv2_backends[self.account_id][self.region_name].load_balancers[arn]
            words = moto_health.NETWORK[moto_health.check_address(address, zone, checked, balancer)]
    health = v2.FakeHealthStatus(address, port, str(checked), *words)
    health.zone = zone
    return health


def _with_zone(original: Method, health: Any) -> Any:
    """An address is described with its zone. moto: without."""
    return original(health) | {"AvailabilityZone": getattr(health, "zone", None)}
