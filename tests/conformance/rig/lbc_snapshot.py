"""The snapshot for LBC's scenarios, which says more of each Network load balancer."""

import hashlib
from collections.abc import Mapping

from rig import Json, snapshot
from rig.snapshot import attributes_of, present, v2_tags
from rig.vpc import Vpc
from rig.world import World

# Writing AWS's default changes nothing, so an attribute shows only where it has another value.
_DEFAULTS = {
    "access_logs.s3.bucket": "",
    "access_logs.s3.enabled": "false",
    "access_logs.s3.prefix": "",
    "deletion_protection.enabled": "false",
    "deregistration_delay.connection_termination.enabled": "false",
    "deregistration_delay.timeout_seconds": "300",
    "dns_record.client_routing_policy": "any_availability_zone",
    "load_balancing.algorithm.type": "round_robin",
    "load_balancing.cross_zone.enabled": "false",
    "proxy_protocol_v2.enabled": "false",
    "slow_start.duration_seconds": "0",
    "stickiness.enabled": "false",
    "stickiness.type": "source_ip",
    "tcp.idle_timeout.seconds": "350",
    "waf.fail_open.enabled": "false",
}


def read_aws(world: World) -> Json:
    for name, service in world.kube.services().items():
        _learn_names(world, name, service["metadata"])
    return snapshot.read_aws(world, _network)


def _learn_names(world: Vpc, service: str, metadata: Json) -> None:
    """LBC hashes a Service's uid into its names. A name made in any other way stays as it is."""
    namespace, name, uid = (metadata[key] for key in ("namespace", "name", "uid"))
    stem = "-".join(part.replace("-", "")[:8] for part in (namespace, name))
    for stable, hashed in (
        (f"internal:{service}", f"{uid}internal"),
        (f"internet-facing:{service}", f"{uid}internet-facing"),
        (f"of:{service}", f"{name}{namespace}{uid}"),
    ):
        digest = hashlib.sha256(f"{world.cluster}{hashed}".encode()).hexdigest()
        world.names[f"k8s-{stem}-{digest[:10]}"] = stable


def _network(world: Vpc, balancer: Json, groups: Mapping[str, Json]) -> Json:
    elbv2, arn = world.aws.elbv2, balancer["LoadBalancerArn"]
    reserved = elbv2.describe_capacity_reservation(LoadBalancerArn=arn)
    return {
        "type": balancer["Type"],
        "scheme": balancer["Scheme"],
        "address_type": balancer["IpAddressType"],
        "subnets": snapshot.fixed_addresses(balancer),
        "source_nat": balancer["EnablePrefixForIpv6SourceNat"] == "on"
        and {z["SubnetId"]: z["SourceNatIpv6Prefixes"] for z in balancer["AvailabilityZones"]},
        "security_groups": balancer.get("SecurityGroups", []),
        "rules_on_private_link": balancer.get(
            "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic", "on"
        ),
        "capacity": reserved.get("MinimumLoadBalancerCapacity", {}).get("CapacityUnits", 0),
        "listeners": {
            str(listener["Port"]): _listener(world, listener, groups)
            for listener in elbv2.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        },
        "attributes": unusual(elbv2.describe_load_balancer_attributes(LoadBalancerArn=arn), {}),
        "tags": v2_tags(world, arn),
    }


def _listener(world: Vpc, listener: Json, groups: Mapping[str, Json]) -> Json:
    elbv2, arn = world.aws.elbv2, listener["ListenerArn"]
    certificates = []
    if listener["Protocol"] == "TLS":
        certificates = elbv2.describe_listener_certificates(ListenerArn=arn)["Certificates"]
    return present(
        protocol=listener["Protocol"],
        certificate=[each["CertificateArn"] for each in certificates if each["IsDefault"]],
        more_certificates=[c["CertificateArn"] for c in certificates if not c["IsDefault"]],
        security_policy=listener.get("SslPolicy"),
        alpn=[policy for policy in listener.get("AlpnPolicy", []) if policy != "None"],
        attributes=unusual(elbv2.describe_listener_attributes(ListenerArn=arn), {}),
        target_group=_target_group(world, groups[snapshot.forwards_to(listener)]),
        tags=v2_tags(world, arn),
    )


def _target_group(world: Vpc, group: Json) -> Json:
    elbv2, arn = world.aws.elbv2, group["TargetGroupArn"]
    preserves = group["TargetType"] == "instance" or "UDP" in group["Protocol"]
    defaults = {
        "load_balancing.cross_zone.enabled": "use_load_balancer_configuration",
        "preserve_client_ip.enabled": str(preserves).lower(),
    }
    codes = group["HealthCheckProtocol"] != "TCP" and group.get("Matcher", {}).get("HttpCode")
    return {
        "backend": "{TargetType} {Protocol}:{Port}".format(**group),
        "address_type": group["IpAddressType"],
        "targets": targets(world, arn),
        "health_check": snapshot.health_check(group) | present(codes=codes),
        "attributes": unusual(elbv2.describe_target_group_attributes(TargetGroupArn=arn), defaults),
        "tags": v2_tags(world, arn),
    }


def targets(world: Vpc, group: str) -> Json:
    """A target is healthy only if the security groups let the load balancer's check through."""
    health = world.aws.elbv2.describe_target_health(TargetGroupArn=group)
    return {
        "{Id} port {Port}".format(**entry["Target"]): entry["TargetHealth"]["State"]
        for entry in health["TargetHealthDescriptions"]
    }


def unusual(answer: Json, own_defaults: Mapping[str, str]) -> Json:
    defaults = {**_DEFAULTS, **own_defaults}
    return {k: v for k, v in attributes_of(answer).items() if (v or "") != defaults.get(k)}
