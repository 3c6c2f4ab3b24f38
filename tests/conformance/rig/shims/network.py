"""Network load balancers, but for their addresses."""

from functools import partial
from typing import Any
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig.shims import Method, around

_PRIVATE_LINK = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"


def install() -> None:
    v2.FakeLoadBalancer.capacity_units = None
    ELBV2Response.modify_capacity_reservation = _modify_capacity
    ELBV2Response.describe_capacity_reservation = _describe_capacity


def _network_arn(original: Method, **parts: str) -> str:
    """A Network Load Balancer's ARN says net/, and so do its listeners'. moto: app/."""
    return str(original(**parts)).replace(":loadbalancer/app/", ":loadbalancer/net/")


@around(v2.ELBv2Backend, "create_load_balancer")
def _create_network(self: Any, original: Method, **request: Any) -> Any:
    """Names are unique and a repeated call is harmless; the scheme and the access-log switch have
    defaults. moto: none of these."""
    request["scheme"] = request["scheme"] or "internet-facing"
    for balancer in self.load_balancers.values():
        if balancer.name == request["name"]:
            if balancer.request != request:
                raise v2_errors.DuplicateLoadBalancerName
            return balancer
    make_arn = v2.make_arn_for_load_balancer
    if request["loadbalancer_type"] == "network":
        make_arn = partial(_network_arn, make_arn)
    with patch.object(v2, "make_arn_for_load_balancer", make_arn):
        balancer = original(**request)
    balancer.request = request
    balancer.attrs["access_logs.s3.enabled"] = "false"
    return balancer


@around(ELBV2Response, "set_security_groups")
def _set_private_link_switch(self: Any, original: Method) -> Any:
    """The call also says whether the groups judge PrivateLink traffic. moto: ignores that.

    AWS documents only that the default is `on`, so a call that omits the switch resets it.
    """
    original()
    balancer, switch = _balancer(self), self._get_param(_PRIVATE_LINK)
    balancer.enforce_security_group_inbound_rules_on_private_link_traffic = switch
    return ActionResult({"SecurityGroupIds": balancer.security_groups, _PRIVATE_LINK: switch})


def _modify_capacity(response: Any) -> Any:
    """Capacity can be reserved, and the reservation reset. moto: HTTP 500."""
    units = response._get_param("MinimumLoadBalancerCapacity.CapacityUnits")
    if bool(units) == bool(response._get_param("ResetCapacityReservation")):
        raise v2_errors.ValidationError("Specify either a minimum capacity or a reset")
    _balancer(response).capacity_units = units
    return _describe_capacity(response)


def _describe_capacity(response: Any) -> Any:
    """A reservation has its size, and a state in each zone. moto: one state, even without any."""
    balancer = _balancer(response)
    if not (units := balancer.capacity_units):
        return ActionResult({"CapacityReservationState": []})
    states = [
        {
            "State": {"Code": "provisioned"},
            "AvailabilityZone": subnet.availability_zone,
            "EffectiveCapacityUnits": units / len(balancer.subnets),
        }
        for subnet in balancer.subnets
    ]
    return ActionResult(
        {
            "MinimumLoadBalancerCapacity": {"CapacityUnits": units},
            "CapacityReservationState": states,
        }
    )


def _balancer(response: Any) -> Any:
    arn = response._get_param("LoadBalancerArn")
    if arn not in response.elbv2_backend.load_balancers:
        raise v2_errors.LoadBalancerNotFoundError
    return response.elbv2_backend.load_balancers[arn]
