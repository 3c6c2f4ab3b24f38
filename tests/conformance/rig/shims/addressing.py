"""A Network Load Balancer's fixed addresses, address type and source NAT.

moto keeps only the address type, and checks nothing.
"""

from collections.abc import Iterable
from ipaddress import IPv6Network, ip_address, ip_network
from typing import Any

from moto.core.responses import ActionResult
from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig import Json, moto_health
from rig.shims import Method, around

_ADDRESSES = ("AllocationId", "PrivateIPv4Address", "IPv6Address")
_SOURCE_NAT = "EnablePrefixForIpv6SourceNat"
_PREFIX = "SourceNatIpv6Prefix"
_PREFIX_LENGTH = 80


def install() -> None:
    v2.FakeLoadBalancer.availability_zones = property(_zones)


def _zones(balancer: Any) -> list[Json]:
    zones = []
    for subnet in balancer.subnets:
        mapping = balancer.mappings.get(subnet.id, {})
        address = {key: mapping[key] for key in _ADDRESSES if key in mapping}
        zones.append(
            {
                "ZoneName": subnet.availability_zone,
                "SubnetId": subnet.id,
                "LoadBalancerAddresses": [address] if address else [],
                "SourceNatIpv6Prefixes": [mapping[_PREFIX]] if _PREFIX in mapping else None,
            }
        )
    return zones


@around(ELBV2Response, "create_load_balancer")
def _create(self: Any, original: Method) -> Any:
    """Each subnet keeps its fixed addresses and its prefix for source NAT."""
    source_nat = self._get_param(_SOURCE_NAT, "off")
    _check(self._get_param("IpAddressType", "ipv4"), source_nat, [])
    mappings = _mappings(self, source_nat, {})
    answer = original()
    [balancer] = answer.result["LoadBalancers"]
    if not hasattr(balancer, "mappings"):  # a repeated call changes nothing
        balancer.mappings, balancer.enable_prefix_for_ipv6_source_nat = mappings, source_nat
    return answer


@around(ELBV2Response, "set_subnets")
def _set_subnets(self: Any, original: Method) -> Any:
    """The call also sets fixed addresses, the address type and source NAT.

    AWS documents only that source NAT's default is `off`, so a call that omits it turns it off.
    """
    balancer = self.elbv2_backend.load_balancers.get(self._get_param("LoadBalancerArn"))
    if not balancer:
        return original()
    kind = self._get_param("IpAddressType", balancer.ip_address_type)
    source_nat = self._get_param(_SOURCE_NAT, "off")
    _check(kind, source_nat, _protocols(balancer))
    mappings = _mappings(self, source_nat, balancer.mappings)
    original()
    balancer.mappings, balancer.enable_prefix_for_ipv6_source_nat = mappings, source_nat
    balancer.ip_address_type = kind
    return ActionResult(
        {"AvailabilityZones": _zones(balancer), "IpAddressType": kind, _SOURCE_NAT: source_nat}
    )


@around(v2.ELBv2Backend, "set_ip_address_type")
def _set_address_type(self: Any, original: Method, arn: str, kind: str) -> None:
    """The type must suit source NAT and the listeners. IPv6 addresses go when IPv6 does."""
    if balancer := self.load_balancers.get(arn):
        _check(kind, balancer.enable_prefix_for_ipv6_source_nat, _protocols(balancer))
    original(arn, kind)
    if kind == "ipv4":
        for mapping in balancer.mappings.values():
            mapping.pop("IPv6Address", None)


@around(ELBV2Response, "create_listener", "modify_listener")
def _check_listener(self: Any, original: Method) -> Any:
    """A dual-stack load balancer takes a UDP listener only with source NAT."""
    arn, listener = self._get_param("LoadBalancerArn"), self._get_param("ListenerArn")
    for balancer in self.elbv2_backend.load_balancers.values():
        if balancer.arn == arn or listener in balancer.listeners:
            source_nat = balancer.enable_prefix_for_ipv6_source_nat
            _check(balancer.ip_address_type, source_nat, [self._get_param("Protocol", "")])
    return original()


def _protocols(balancer: Any) -> list[str]:
    return [listener.protocol for listener in balancer.listeners.values()]


def _check(kind: str, source_nat: str, protocols: Iterable[str]) -> None:
    if source_nat == "on" and kind != "dualstack":
        raise v2_errors.ValidationError("Source NAT prefixes need the IP address type 'dualstack'")
    if source_nat != "on" and kind == "dualstack" and any("UDP" in each for each in protocols):
        raise v2_errors.InvalidConfigurationRequest(
            f"A dualstack load balancer with a UDP listener needs {_SOURCE_NAT} to be 'on'"
        )


def _mappings(response: Any, source_nat: str, before: dict[str, Json]) -> dict[str, Json]:
    """What a call asks for in each subnet, by subnet id, with every prefix chosen."""
    asked = response._get_param("SubnetMappings", [])
    asked = [*asked, *({"SubnetId": each} for each in response._get_param("Subnets", []))]
    mappings = {each["SubnetId"]: dict(each) for each in asked}
    for subnet_id, mapping in mappings.items():
        subnet = response.elbv2_backend.ec2_backend.get_subnet(subnet_id)
        ranges = [IPv6Network(each) for each in moto_health.ranges_of(subnet, 6)]
        address = mapping.get("IPv6Address")
        if address and not any(ip_address(address) in each for each in ranges):
            raise v2_errors.ValidationError(f"'{address}' is not in the subnet '{subnet_id}'")
        if source_nat == "on":
            kept = before.get(subnet_id, {}).get(_PREFIX)
            mapping[_PREFIX] = _prefix(mapping.get(_PREFIX, "auto_assigned"), kept, ranges)
        elif _PREFIX in mapping:
            raise v2_errors.ValidationError(f"A source NAT prefix needs {_SOURCE_NAT} to be 'on'")
    return mappings


def _prefix(asked: str, kept: str | None, ranges: list[IPv6Network]) -> str:
    """AWS assigns a prefix at random. Here it is the subnet's last, so that recordings repeat."""
    if not ranges:
        raise v2_errors.ValidationError("Source NAT needs an IPv6 CIDR block in every subnet")
    if asked == "auto_assigned":
        return kept or str(ip_network((ranges[0][-1], _PREFIX_LENGTH), strict=False))
    prefix = IPv6Network(asked, strict=False)
    if prefix.prefixlen != _PREFIX_LENGTH or not any(map(prefix.subnet_of, ranges)):
        raise v2_errors.ValidationError(f"'{asked}' is not a /{_PREFIX_LENGTH} of its subnet")
    return str(prefix)
