"""EC2: routes, interfaces, instances and security groups."""

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.core.utils import utcnow
from moto.ec2.exceptions import DependencyViolationError
from moto.ec2.models import vpcs
from moto.ec2.models.elastic_network_interfaces import NetworkInterface, NetworkInterfaceBackend
from moto.ec2.models.instances import Instance
from moto.ec2.models.route_tables import Route
from moto.ec2.models.security_groups import SecurityGroupBackend, SecurityGroupRule
from moto.ec2.models.subnets import Subnet
from moto.ec2.models.vpcs import VPC
from moto.ec2.responses.elastic_network_interfaces import ElasticNetworkInterfaces
from moto.ec2.responses.security_groups import SecurityGroups
from moto.ec2.responses.vpcs import VPCs
from moto.elb import models as elb
from moto.elbv2 import models as v2

from rig import Json
from rig.shims import Method, around


def install() -> None:
    Subnet.ipv6_cidr_block_association_set = property(_ipv6_ranges)
    NetworkInterface.group_set = property(partial(_own_groups, NetworkInterface.group_set.fget))
    Route.state = property(_route_state)
    Route.instance_id = property(_route_instance)


def _route_state(route: Any) -> str:
    """A route to a terminated instance is a blackhole. moto: always active."""
    return "blackhole" if route.instance and route.instance.state == "terminated" else "active"


def _ipv6_ranges(subnet: Any) -> list[Json]:
    """The state of a subnet's IPv6 range is a word. moto: a Python dict, printed."""
    return list(subnet.ipv6_cidr_block_associations.values())


@around(VPCs, "associate_vpc_cidr_block")
def _associate_own_ipv6_range(self: Any, original: Method) -> Any:
    """A VPC may be given an IPv6 range of one's own. moto: only a random one of Amazon's."""
    if not (block := self._get_param("Ipv6CidrBlock")):
        return original()
    vpc_id = self._get_param("VpcId")
    with patch.object(vpcs, "random_ipv6_cidr", return_value=block):
        self.ec2_backend.associate_vpc_cidr_block(vpc_id, None, True)
    return ActionResult({"VpcId": vpc_id, "Ipv6CidrBlockAssociation": {"Ipv6CidrBlock": block}})


def _route_instance(route: Any) -> str | None:
    """A route to an interface names that interface's instance. moto: only the interface."""
    instance = route.instance or (route.interface and route.interface.instance)
    return instance.id if instance else None


@around(NetworkInterfaceBackend, "modify_network_interface_attribute")
def _modify_interface(self: Any, original: Method, interface_id: str, *settings: Any) -> None:
    """An instance's source/destination check is its first interface's. moto: keeps two."""
    original(interface_id, *settings)
    interface = self.get_network_interface(interface_id)
    if interface.instance and not int(interface.device_index):
        interface.instance.source_dest_check = interface.source_dest_check


def _own_groups(original: Method, interface: Any) -> Any:
    """A further interface has only its own groups. moto: its instance's as well."""
    return interface._group_set if int(interface.device_index or 0) else original(interface)


@around(NetworkInterface, "__init__")
def _new_interface(self: Any, original: Method, *settings: Any, **more: Any) -> None:
    original(*settings, **more)
    self.ipv4_prefixes, self.ipv6_prefixes = [], []


@around(ElasticNetworkInterfaces, "create_network_interface")
def _keep_interface_type(self: Any, original: Method) -> Any:
    """An interface may be a trunk or a branch. moto: ignores the type."""
    answer = original()
    answer.result["NetworkInterface"].interface_type = self._get_param("InterfaceType", "interface")
    return answer


@around(ElasticNetworkInterfaces, "assign_private_ip_addresses", "assign_ipv6_addresses")
def _assign_prefixes(self: Any, original: Method) -> Any:
    """An interface may be given prefixes. moto: ignores them."""
    interface = self.ec2_backend.get_network_interface(self._get_param("NetworkInterfaceId"))
    interface.ipv4_prefixes += [{"Ipv4Prefix": p} for p in self._get_param("Ipv4Prefixes", [])]
    interface.ipv6_prefixes += [{"Ipv6Prefix": p} for p in self._get_param("Ipv6Prefixes", [])]
    return original()


@around(NetworkInterfaceBackend, "get_all_network_interfaces")
def _filter_interfaces(
    _self: Any, original: Method, eni_ids: list[str] | None = None, filters: Json | None = None
) -> Any:
    """A filter sees the type and every address. moto: only the primary IPv4 address."""
    known: dict[str, Callable[[Any], list[str]]] = {
        "interface-type": lambda interface: [interface.interface_type],
        "ipv6-addresses.ipv6-address": lambda interface: interface.ipv6_addresses,
        "addresses.private-ip-address": lambda interface: [
            each["PrivateIpAddress"] for each in interface.private_ip_addresses
        ],
    }
    filters = filters or {}
    found = original(eni_ids, {name: filters[name] for name in filters.keys() - known.keys()})
    for name in filters.keys() & known.keys():
        found = [each for each in found if set(known[name](each)) & set(filters[name])]
    return found


@around(SecurityGroupBackend, "_verify_group_will_respect_rule_count_limit")
def _raise_rule_quota(
    _self: Any, original: Method, group: Any, present: int, *added: Any, **direction: bool
) -> None:
    """The quota of rules in a group can be raised, here by $MOTO_RULES_PER_GROUP. moto: 60."""
    extra = int(os.environ.get("MOTO_RULES_PER_GROUP", "60")) - 60
    original(group, present - extra, *added, **direction)


@around(SecurityGroups, "authorize_security_group_ingress")
def _authorize_all_or_none(self: Any, original: Method) -> Any:
    """A call that is refused adds no rule. moto keeps those that came before the refusal."""
    group = self.ec2_backend.get_security_group_from_id(self._get_param("GroupId"))
    before = list(group.ingress_rules) if group else []
    try:
        return original()
    except Exception:
        if group:
            group.ingress_rules = before
        raise


@around(SecurityGroupRule, "__eq__")
def _same_rule(self: Any, original: Method, other: Any) -> Any:
    """A description does not tell two rules apart. moto: it does, if they admit a group."""

    def source(rule: Any) -> Json:
        return {key: value for key, value in rule.source_group.items() if key != "Description"}

    if not self.source_group or source(self) != source(other):
        return original(other)
    return original(SimpleNamespace(**vars(other) | {"source_group": self.source_group}))


@around(Instance, "start")
def _start_anew(self: Any, original: Method) -> Any:
    """An instance's launch time is that of its last start. moto keeps the first."""
    self.launch_time = utcnow()
    return original()


@around(SecurityGroupBackend, "revoke_security_group_egress")
def _revoke_ipv6_egress(_self: Any, original: Method, *rule: Any, **more: Any) -> None:
    """A rule that could be added can be revoked. moto: keeps an IPv6 one, if the VPC lacks IPv6."""
    with patch.object(VPC, "get_cidr_block_association_set", return_value=["any"]):
        original(*rule, **more)


@around(SecurityGroupBackend, "_delete_security_group")
def _refuse_to_delete_used_group(self: Any, original: Method, vpc_id: str, group_id: str) -> None:
    """A group in use by an interface, a balancer or another group's rule stays. moto: it goes."""
    others = (group for group in self.groups[vpc_id].values() if group.id != group_id)
    used = {rule.source_group.get("GroupId") for group in others for rule in group.ingress_rules}
    for instance in self.all_instances():
        if instance.state != "terminated":
            used.update(group.id for group in instance.security_groups)
    for interface in self.enis.values():
        if interface.interface_type == "branch":
            used.update(group.id for group in interface.group_set)
    for backends in (elb.elb_backends, v2.elbv2_backends):
        for balancer in backends[self.account_id][self.region_name].load_balancers.values():
            used.update(balancer.security_groups)
    if group_id in used:
        raise DependencyViolationError(f"resource {group_id} has a dependent object")
    original(vpc_id, group_id)
