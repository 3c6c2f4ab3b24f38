"""The part of a snapshot that describes Application Load Balancers.

Rules are keyed by their place in the order, and target groups by the tag that says what they are
for. Priorities, the tags of rules and the names of target groups are left out.
"""

from collections.abc import Mapping

from rig import Json, alb_defaults, lbc_snapshot, snapshot
from rig.lbc_snapshot import unusual
from rig.snapshot import pages, present, v2_tags
from rig.vpc import Vpc
from rig.world import World

_PURPOSE = "ingress.k8s.aws/resource"


def read_aws(world: World) -> Json:
    """The AWS half of a snapshot, for the scenarios with Ingresses."""
    return lbc_snapshot.read_aws(world) | {"application": balancers(world)}


def balancers(vpc: Vpc) -> Json:
    """Each by its name. `snapshot.normalise` puts names in the place of the ids."""
    found = pages(vpc.aws.elbv2, "describe_load_balancers", "LoadBalancers")
    return {x["LoadBalancerName"]: _balancer(vpc, x) for x in found if x["Type"] == "application"}


def _balancer(vpc: Vpc, balancer: Json) -> Json:
    elbv2, arn = vpc.aws.elbv2, balancer["LoadBalancerArn"]
    groups: Json = {}
    keys: dict[str, str] = {}  # by ARN
    for group in elbv2.describe_target_groups(LoadBalancerArn=arn)["TargetGroups"]:
        described, name = _target_group(vpc, group), group["TargetGroupName"]
        key = described["tags"].get(_PURPOSE, name)
        key = keys[group["TargetGroupArn"]] = name if key in groups else key
        groups[key] = described
    attributes = elbv2.describe_load_balancer_attributes(LoadBalancerArn=arn)
    acl = vpc.aws.wafv2.get_web_acl_for_resource(ResourceArn=arn).get("WebACL") or {}
    return {
        "scheme": balancer["Scheme"],
        "address_type": balancer["IpAddressType"],
        "subnets": [zone["SubnetId"] for zone in balancer["AvailabilityZones"]],
        "security_groups": balancer.get("SecurityGroups", []),
        "listeners": {
            str(listener["Port"]): _listener(vpc, listener, keys)
            for listener in elbv2.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        },
        "target_groups": groups,
        "web_acl": acl.get("ARN"),
        "attributes": unusual(attributes, alb_defaults.BALANCER),
        "tags": v2_tags(vpc, arn),
    }


def _listener(vpc: Vpc, listener: Json, keys: Mapping[str, str]) -> Json:
    elbv2, arn, protocol = vpc.aws.elbv2, listener["ListenerArn"], listener["Protocol"]
    certificates = elbv2.describe_listener_certificates(ListenerArn=arn).get("Certificates", [])
    rules = [x for x in elbv2.describe_rules(ListenerArn=arn)["Rules"] if not x["IsDefault"]]
    attributes = elbv2.describe_listener_attributes(ListenerArn=arn)
    return present(
        protocol=protocol,
        certificate=[each["CertificateArn"] for each in certificates if each["IsDefault"]],
        more_certificates=[c["CertificateArn"] for c in certificates if not c["IsDefault"]],
        security_policy=listener.get("SslPolicy"),
        attributes=unusual(attributes, alb_defaults.LISTENER[protocol]),
        default=_actions(listener["DefaultActions"], keys),
        rules={
            str(place): {"when": _conditions(rule["Conditions"])}
            | _actions(rule["Actions"], keys)
            | present(transforms=rule.get("Transforms"))
            for place, rule in enumerate(rules, start=1)
        },
        tags=v2_tags(vpc, arn),
    )


def _conditions(conditions: list[Json]) -> list[str]:
    """A line for each, such as `path-pattern /a | /a/*`. A regular expression starts with ~."""
    lines = []
    for condition in conditions:
        [config] = (value for key, value in condition.items() if key.endswith("Config"))
        values = [
            value if isinstance(value, str) else f"{value.get('Key', '')}={value['Value']}"
            for value in config.get("Values", [])
        ]
        values += [f"~{value}" for value in config.get("RegexValues", [])]
        subject = " ".join(filter(None, (condition["Field"], config.get("HttpHeaderName"))))
        lines.append(f"{subject} {' | '.join(sorted(values))}")
    return lines


def _actions(actions: list[Json], keys: Mapping[str, str]) -> Json:
    """Each action's settings, by its type. A login can only come first, so no order is lost."""
    found = {}
    for action in actions:
        [config] = (value for key, value in action.items() if key.endswith("Config"))
        if action["Type"] == "forward":
            sticky = config["TargetGroupStickinessConfig"]
            config = present(
                weights={keys[x["TargetGroupArn"]]: x["Weight"] for x in config["TargetGroups"]},
                sticky_seconds=sticky["Enabled"] and sticky["DurationSeconds"],
            )
        found[action["Type"]] = present(**config)
    return found


def _target_group(vpc: Vpc, group: Json) -> Json:
    elbv2, arn = vpc.aws.elbv2, group["TargetGroupArn"]
    attributes = elbv2.describe_target_group_attributes(TargetGroupArn=arn)
    return {
        "backend": "{TargetType} {Protocol}:{Port}".format(**group),
        "protocol_version": group.get("ProtocolVersion"),
        "address_type": group["IpAddressType"],
        "targets": lbc_snapshot.targets(vpc, arn),
        "health_check": snapshot.health_check(group) | present(codes=group.get("Matcher")),
        "attributes": unusual(attributes, alb_defaults.TARGET_GROUP),
        "tags": v2_tags(vpc, arn),
    }
