"""Target groups, and instances as their targets."""

import re
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2

from rig import Json, moto_health
from rig.shims import Method, around


def install() -> None:
    v2.FakeTargetGroup.load_balancer_arns = property(_balancers_using, lambda _self, _arns: None)


@around(v2.ELBv2Backend, "modify_target_group")
def _modify_success_codes(self: Any, original: Method, *settings: Any, **more: Any) -> Any:
    """Any group with an HTTP check has success codes. moto: changes only an HTTP group's."""
    group = original(*settings, **more)
    if codes := settings[-1]:
        group.matcher = {"HttpCode": codes}
    return group


@around(v2.ELBv2Backend, "create_target_group")
def _allow_two_hyphens(_self: Any, original: Method, name: str, **request: Any) -> Any:
    """A name may have two hyphens in a row, as some of kops' do. moto: keeps a rule from 2017.

    https://github.com/aws/aws-sdk-js/issues/3300 shows the API taking such a name.
    """

    def match(pattern: str, text: str) -> Any:
        return re.match(pattern.removeprefix("(?!.*--)"), text)

    with patch.object(v2, "re", SimpleNamespace(match=match)):
        return original(name, **request)


@around(v2.ELBv2Backend, "create_target_group")
def _create_target_group(self: Any, original: Method, name: str, **request: Any) -> Any:
    """Repeating the call with the same settings succeeds. moto: DuplicateTargetGroupName."""
    settings = {**request, "tags": None}
    for group in self.target_groups.values():
        if group.name == name and group.settings == settings:
            return group
    group = original(name, **request)
    group.settings = settings
    return group


@around(v2.FakeTargetGroup, "__init__")
def _default_success_codes(self: Any, original: Method, *settings: Any, **more: Any) -> None:
    """A Network Load Balancer's HTTP check takes 200-399 by default. moto: only 200."""
    original(*settings, **more)
    is_network = self.protocol in ("TCP", "TLS", "UDP", "TCP_UDP")
    if is_network and hasattr(self, "matcher") and not more.get("matcher"):
        self.matcher = {"HttpCode": "200-399"}


def _balancers_using(group: Any) -> list[str]:
    """A target group belongs to the balancers that forward to it now. moto: to the first one."""
    backend = v2.elbv2_backends[group.account_id][group.region_name]
    return [
        balancer.arn
        for balancer in backend.load_balancers.values()
        if any(
            group.arn in backend._get_target_group_arns_from(action.data)
            for listener in balancer.listeners.values()
            for rule in listener.rules.values()  # the default is one of them
            for action in rule.actions
        )
    ]


@around(v2.ELBv2Backend, "describe_target_groups")
def _describe_target_groups(
    self: Any, original: Method, load_balancer_arn: str, *rest: Any, **more: Any
) -> Any:
    """A balancer with no target groups gives an empty list. moto: TargetGroupNotFound."""
    try:
        return original(load_balancer_arn, *rest, **more)
    except v2_errors.TargetGroupNotFoundError:
        if load_balancer_arn:
            return []
        raise


@around(v2.FakeTargetGroup, "health_for")
def _check_target(self: Any, original: Method, target: Json, ec2: Any) -> Any:
    """An instance is healthy if it passes the check. moto: unless it is stopped."""
    health = original(target, ec2)
    instance = ec2.get_instance_by_id(target["Id"])
    if not instance or target["Id"] not in self.targets:
        return health
    words: tuple[str, str | None, str | None] = moto_health.NO_LISTENER
    for arn in self.load_balancer_arns:
        balancer = v2.elbv2_backends[self.account_id][self.region_name].load_balancers[arn]
        port = health.port if self.health_check_port == "traffic-port" else self.health_check_port
        found = moto_health.check(instance, int(port), balancer.subnets, balancer.security_groups)
        words = moto_health.NETWORK[found]
    health.status, health.reason, health.description = words
    return health


@around(v2.FakeTargetGroup, "deregister")
def _deregister_targets(self: Any, original: Method, targets: list[Json]) -> None:
    """Deregistering a target that is not there succeeds. moto: InvalidTarget."""
    by_id = self.target_type != "ip"  # ip_targets.py keeps addresses in another way
    original([target for target in targets if target["Id"] in self.targets or not by_id])
