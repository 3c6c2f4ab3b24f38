"""Application Load Balancers, and their target groups."""

from typing import Any

from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig import alb_defaults
from rig.shims import Method, around

_NO_PUBLIC_IPV4 = "dualstack-without-public-ipv4"


@around(v2.ELBv2Backend, "create_load_balancer")
def _create(_self: Any, original: Method, **request: Any) -> Any:
    """It needs two subnets, has attributes of its own, and may do without public IPv4 addresses.
    moto: takes one subnet, has few attributes, and refuses that address type."""
    if request["loadbalancer_type"] not in (None, "application"):
        return original(**request)
    if len(request["subnet_ids"]) + len(request["subnet_mappings"]) < 2:
        raise v2_errors.ValidationError("Specify subnets in at least two Availability Zones")
    kind = request["ip_address_type"]
    balancer = original(**request | {"ip_address_type": _known_to_moto(kind, request["scheme"])})
    balancer.ip_address_type = kind
    balancer.attrs = dict(alb_defaults.BALANCER)
    return balancer


@around(v2.ELBv2Backend, "set_ip_address_type")
def _set_address_type(self: Any, original: Method, arn: str, kind: str) -> None:
    """It can give up its public IPv4 addresses later. moto: ValidationError."""
    balancer = self.load_balancers.get(arn)
    if not balancer or balancer.type != "application":
        original(arn, kind)
        return
    original(arn, _known_to_moto(kind, balancer.scheme))
    balancer.ip_address_type = kind


def _known_to_moto(kind: str, scheme: str) -> str:
    if kind == _NO_PUBLIC_IPV4 and scheme == "internal":
        raise v2_errors.ValidationError(f"An internal load balancer cannot be '{kind}'")
    return "dualstack" if kind == _NO_PUBLIC_IPV4 else kind


@around(v2.ELBv2Backend, "create_target_group")
def _create_target_group(_self: Any, original: Method, name: str, **request: Any) -> Any:
    """An HTTP group has attributes for cookies, and a gRPC group has a check of its own.
    moto: neither."""
    _check_matcher(request.get("protocol_version"), request.get("matcher"))
    if request.get("protocol_version") == "GRPC":
        request["matcher"] = request.get("matcher") or {"GrpcCode": "12"}
        request["healthcheck_path"] = request.get("healthcheck_path") or "/AWS.ALB/healthcheck"
    group = original(name, **request)
    if group.protocol in ("HTTP", "HTTPS"):
        group.attributes = dict(alb_defaults.TARGET_GROUP)
    return group


@around(ELBV2Response, "modify_target_group")
def _modify_grpc_codes(self: Any, original: Method) -> Any:
    """A gRPC group's success codes can be changed. moto: ignores them."""
    group = self.elbv2_backend.target_groups.get(self._get_param("TargetGroupArn"))
    matcher = self._get_param("Matcher")
    if group:
        _check_matcher(group.protocol_version, matcher)
    answer = original()
    if matcher and "GrpcCode" in matcher:
        group.matcher = dict(matcher)
    return answer


def _check_matcher(version: str | None, matcher: Any) -> None:
    if matcher and "GrpcCode" in matcher and version != "GRPC":
        raise v2_errors.ValidationError("gRPC success codes need the protocol version 'GRPC'")
