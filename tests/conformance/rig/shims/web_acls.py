"""The association of WAFv2's web ACLs with Application Load Balancers."""

from typing import Any

from moto.elbv2.models import elbv2_backends
from moto.wafv2.exceptions import WAFNonexistentItemException
from moto.wafv2.models import WAFV2Backend

from rig.shims import Method, around


@around(WAFV2Backend, "associate_web_acl")
def _replace(self: Any, original: Method, acl: str, resource: str) -> None:
    """A load balancer has one web ACL, so a second replaces the first. moto: keeps both."""
    _require(self, resource)
    if acl in self.wacls:
        self.disassociate_web_acl(resource)
    original(acl, resource)


@around(WAFV2Backend, "disassociate_web_acl", "get_web_acl_for_resource")
def _of_a_live_balancer(self: Any, original: Method, resource: str) -> Any:
    """The load balancer must exist. moto: takes any text."""
    _require(self, resource)
    return original(resource)


def _require(backend: Any, resource: str) -> None:
    if resource not in elbv2_backends[backend.account_id][backend.region_name].load_balancers:
        raise WAFNonexistentItemException
