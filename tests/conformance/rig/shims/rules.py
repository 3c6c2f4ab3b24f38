"""An Application Load Balancer's rules, and its listeners' default actions."""

from collections import Counter
from typing import Any

from moto.core.responses import ActionResult
from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig import Json
from rig.shims import Method, around, rule_forms

_MOST_RULES = 100  # of a load balancer, without the default ones
_MOST_VALUES = 5  # of a rule
_PRIORITIES = range(1, 50_001)
_ROUTING = ("forward", "redirect", "fixed-response")


@around(v2.ELBv2Backend, "create_rule")
def _create_rule(self: Any, original: Method, **request: Any) -> Any:
    """A load balancer has at most 100 rules. moto: any number, at any priority."""
    listener = _listener(self, request["listener_arn"])
    balancer = self.load_balancers[listener.load_balancer_arn]
    _check_priority(request["priority"])
    _check_actions(self, balancer, listener.protocol, request["actions"])
    if sum(len(each._non_default_rules) for each in balancer.listeners.values()) >= _MOST_RULES:
        raise v2_errors.ELBClientError("TooManyRules", "The load balancer has too many rules")
    return _filled(original(**request))


@around(v2.ELBv2Backend, "modify_rule")
def _modify_rule(self: Any, original: Method, **request: Any) -> Any:
    """The default rule changes only with its listener. moto: like any other."""
    listener = _listener(self, _own_rule(self, request["rule_arn"]).listener_arn)
    balancer = self.load_balancers[listener.load_balancer_arn]
    _check_actions(self, balancer, listener.protocol, request["actions"])
    return _filled(original(**request))


@around(v2.ELBv2Backend, "delete_rule")
def _delete_rule(self: Any, original: Method, arn: str) -> None:
    """A rule that is gone gives RuleNotFound. moto: success."""
    _own_rule(self, arn)
    original(arn)


@around(v2.ELBv2Backend, "set_rule_priorities")
def _set_priorities(self: Any, _original: Method, asked: list[Json]) -> list[Any]:
    """Only the result must be free of clashes, so rules can swap. moto: PriorityInUse."""
    moved = {each["RuleArn"]: each["Priority"] for each in asked}
    rules = [_own_rule(self, arn) for arn in moved]
    for priority in moved.values():
        _check_priority(priority)
    for arn in {rule.listener_arn for rule in rules}:
        all_rules = _listener(self, arn).rules.values()
        if max(Counter(moved.get(rule.arn, rule.priority) for rule in all_rules).values()) > 1:
            raise v2_errors.PriorityInUseError
    for rule in rules:
        rule.priority = moved[rule.arn]
    return rules


@around(v2.ELBv2Backend, "describe_rules")
def _describe_in_order(_self: Any, original: Method, *named: Any, **more: Any) -> list[Any]:
    """Rules come by priority, with the default last. moto: as they were made."""
    found = original(*named, **more)
    return sorted(found, key=lambda rule: _PRIORITIES.stop if rule.is_default else rule.priority)


@around(ELBV2Response, "describe_rules")
def _describe_in_one_page(self: Any, original: Method) -> Any:
    """A listener's rules fit in a page, unless the caller asks for a smaller one. moto: 50."""
    if self._get_param("PageSize") or self._get_param("Marker"):
        return original()
    named = self._get_param("ListenerArn"), self._get_param("RuleArns")
    return ActionResult({"Rules": self.elbv2_backend.describe_rules(*named)})


@around(v2.ELBv2Backend, "_validate_conditions")
def _check_conditions(_self: Any, original: Method, conditions: list[Json]) -> None:
    """A rule has at most five values, which may be regular expressions, and each is sent in one
    form. moto: any number, a KeyError, and a host in both forms."""
    values, plain = 0, []
    for each in conditions:
        config = each.get(rule_forms.CONFIGS.get(each["Field"], ""))
        if config and each.get("Values"):
            raise v2_errors.ValidationError(f"Give the values of '{each['Field']}' in one form")
        held = config or each
        values += len(held.get("Values", [])) + len(held.get("RegexValues", []))
        plain += [] if held.get("RegexValues") else [each]
    if values > _MOST_VALUES:
        raise v2_errors.ValidationError(f"A rule can have only {_MOST_VALUES} condition values")
    original(plain)


@around(v2.ELBv2Backend, "create_listener")
def _create_listener(self: Any, original: Method, **request: Any) -> Any:
    """Default actions are checked and filled in as a rule's are."""
    balancer = self.load_balancers.get(request["load_balancer_arn"])
    if not balancer or balancer.type != "application":
        return original(**request)
    if request["protocol"] == "HTTPS" and not request["certificate"]:
        raise v2_errors.ValidationError("An HTTPS listener needs a certificate")
    _check_actions(self, balancer, request["protocol"], request["actions"])
    return _with_filled_default(original(**request))


@around(v2.ELBv2Backend, "modify_listener")
def _modify_listener(self: Any, original: Method, arn: str, *settings: Any) -> Any:
    """The same holds for new default actions. moto: does not check them at all."""
    listener, (_port, protocol, *_tls, actions) = _listener(self, arn), settings
    balancer = self.load_balancers[listener.load_balancer_arn]
    if balancer.type != "application":
        return original(arn, *settings)
    _check_actions(self, balancer, protocol or listener.protocol, actions)
    self._validate_actions([v2.FakeAction(each) for each in actions])
    return _with_filled_default(original(arn, *settings))


def _listener(backend: Any, arn: str) -> Any:
    return backend.describe_listeners(None, [arn])[0]


def _own_rule(backend: Any, arn: str) -> Any:
    [rule] = backend.describe_rules(None, [arn])
    if rule.is_default:
        raise v2_errors.ELBClientError("OperationNotPermitted", "That is a default rule")
    return rule


def _check_priority(priority: int) -> None:
    if priority not in _PRIORITIES:
        raise v2_errors.ValidationError(f"The priority '{priority}' is not from 1 to 50000")


def _check_actions(backend: Any, balancer: Any, protocol: str, actions: list[Json]) -> None:
    """One action routes, a login needs HTTPS, and a target group has one load balancer."""
    routing = [each for each in actions if each["Type"] in _ROUTING]
    if actions and len(routing) != 1:
        raise v2_errors.InvalidLoadBalancerActionException("Exactly one action must route")
    if len(actions) > 1 and protocol != "HTTPS":
        raise v2_errors.InvalidLoadBalancerActionException("A login needs an HTTPS listener")
    for arn in (arn for each in routing for arn in backend._get_target_group_arns_from(each)):
        group = backend.target_groups.get(arn)
        if group and set(group.load_balancer_arns) - {balancer.arn}:
            raise v2_errors.ELBClientError(
                "TargetGroupAssociationLimit", f"'{arn}' belongs to another load balancer"
            )


def _filled(rule: Any) -> Any:
    rule.conditions = [rule_forms.condition(each) for each in rule.conditions]
    sent = enumerate((action.data for action in rule.actions), start=1)
    rule.actions = [v2.FakeAction(rule_forms.action(data, position)) for position, data in sent]
    return rule


def _with_filled_default(listener: Any) -> Any:
    listener.default_actions = _filled(listener._default_rule[0]).actions
    return listener
