"""Reads AWS and Kubernetes into one document in which generated ids have stable names."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rig import Json
from rig.vpc import Vpc
from rig.world import World

# Describes a Network load balancer, given every target group by its ARN.
Describer = Callable[[Vpc, Json, Mapping[str, Json]], Json]


def read_aws(world: Vpc, describer: Describer | None = None) -> Json:
    """The AWS half of a snapshot. Also teaches `world.names` the ids a controller caused."""
    describe = describer or _network
    groups = _target_groups(world)
    classic = pages(world.aws.elb, "describe_load_balancers", "LoadBalancerDescriptions")
    v2 = pages(world.aws.elbv2, "describe_load_balancers", "LoadBalancers")
    network = [each for each in v2 if each["Type"] != "application"]
    application = [each for each in v2 if each["Type"] == "application"]  # see alb_snapshot.py
    kinds = {"classic": classic, "network": network, "application": application}
    for kind, balancers in kinds.items():
        for balancer in balancers:
            name = balancer["LoadBalancerName"]
            world.names[balancer["DNSName"]] = f"{kind} {world.names.get(name, name)}"
    in_vpc = [{"Name": "vpc-id", "Values": [world.vpc_id]}]
    reservations = world.aws.ec2.describe_instances(Filters=in_vpc)["Reservations"]
    return {
        "classic": {found["LoadBalancerName"]: _classic(world, found) for found in classic},
        "network": {found["LoadBalancerName"]: describe(world, found, groups) for found in network},
        "unused_target_groups": sorted(
            f"{group['Protocol']}:{group['Port']}"
            for group in groups.values()
            if not group["LoadBalancerArns"]
        ),
        "security_groups": _security_groups(world, in_vpc),
        "routes": {
            table["RouteTableId"]: routes
            for table in world.aws.ec2.describe_route_tables(Filters=in_vpc)["RouteTables"]
            if (routes := _routes(table))
        },
        "source_dest_check": {
            instance["InstanceId"]: instance["SourceDestCheck"]
            for reservation in reservations
            for instance in reservation["Instances"]
            if instance["State"]["Name"] != "terminated"
        },
    }


def read_kubernetes(world: World) -> Json:
    return {
        "services": _held(world.kube.services()),
        **present(ingresses=_held(world.kube.ingresses())),
        "network_unavailable": {
            node["metadata"]["name"]: condition["status"]
            for node in world.kube.items("nodes")
            for condition in node["status"]["conditions"]
            if condition["type"] == "NetworkUnavailable"
        },
    }


def _held(objects: Mapping[str, Json]) -> Json:
    """What a controller writes on Services or Ingresses."""
    return {
        name: {
            "finalizers": each["metadata"].get("finalizers", []),
            "ingress": each["status"]["loadBalancer"].get("ingress", []),
        }
        for name, each in objects.items()
    }


def normalise(snapshot: Json, names: Mapping[str, str]) -> Json:
    """Swap generated ids for names, then sort every list: no order in a snapshot has meaning."""
    longest_first = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {visit(key): visit(item) for key, item in value.items()}
        if isinstance(value, list):
            return sorted(map(visit, value), key=json.dumps)
        if isinstance(value, str):
            return longest_first.sub(lambda match: names[match[0]], value)
        return value

    return dict(visit(snapshot))


def pages(client: Any, operation: str, key: str) -> list[Json]:
    return [item for page in client.get_paginator(operation).paginate() for item in page[key]]


def _tags(tags: Iterable[Json]) -> Json:
    """Tags whose key starts with "elbow" are a controller's own business."""
    return {tag["Key"]: tag.get("Value", "") for tag in tags if not tag["Key"].startswith("elbow")}


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def _classic(world: Vpc, balancer: Json) -> Json:
    elb, name = world.aws.elb, balancer["LoadBalancerName"]
    attributes = elb.describe_load_balancer_attributes(LoadBalancerName=name)
    attributes = attributes["LoadBalancerAttributes"]
    draining, log = attributes["ConnectionDraining"], attributes["AccessLog"]
    policies = {
        policy["PolicyName"]: {"type": policy["PolicyTypeName"]}
        | {a["AttributeName"]: a["AttributeValue"] for a in policy["PolicyAttributeDescriptions"]}
        for policy in elb.describe_load_balancer_policies(LoadBalancerName=name)[
            "PolicyDescriptions"
        ]
    }
    listeners, backends = balancer["ListenerDescriptions"], balancer["BackendServerDescriptions"]
    attached = {policy for user in listeners + backends for policy in user["PolicyNames"]}
    [tags] = elb.describe_tags(LoadBalancerNames=[name])["TagDescriptions"]
    return {
        "scheme": balancer["Scheme"],
        "subnets": balancer["Subnets"],
        "security_groups": balancer["SecurityGroups"],
        "instances": [instance["InstanceId"] for instance in balancer["Instances"]],
        "listeners": {
            str(listener["Listener"]["LoadBalancerPort"]): present(
                protocol=listener["Listener"]["Protocol"],
                backend="{InstanceProtocol}:{InstancePort}".format(**listener["Listener"]),
                certificate=listener["Listener"].get("SSLCertificateId"),
                policies=listener["PolicyNames"],
            )
            for listener in listeners
        },
        "backend_policies": {str(b["InstancePort"]): b["PolicyNames"] for b in backends},
        # A policy that is attached to nothing has no effect, so it may stay or go.
        "policies": {policy: policies.get(policy) for policy in attached},
        "health_check": balancer["HealthCheck"],
        "attributes": {
            "cross_zone": attributes["CrossZoneLoadBalancing"]["Enabled"],
            "idle_timeout": attributes["ConnectionSettings"]["IdleTimeout"],
            "draining": draining["Enabled"] and draining["Timeout"],
            "access_log": log["Enabled"]
            and present(
                bucket=log.get("S3BucketName"),
                prefix=log.get("S3BucketPrefix"),
                interval=log.get("EmitInterval", 60),
            ),
        },
        "tags": _tags(tags["Tags"]),
    }


def _network(world: Vpc, balancer: Json, groups: Mapping[str, Json]) -> Json:
    elbv2, arn = world.aws.elbv2, balancer["LoadBalancerArn"]
    attributes = attributes_of(elbv2.describe_load_balancer_attributes(LoadBalancerArn=arn))
    return {
        "type": balancer["Type"],
        "scheme": balancer["Scheme"],
        "subnets": fixed_addresses(balancer),
        "security_groups": balancer.get("SecurityGroups", []),
        "listeners": {
            str(listener["Port"]): present(
                protocol=listener["Protocol"],
                certificates=[c["CertificateArn"] for c in listener.get("Certificates", [])],
                security_policy=listener.get("SslPolicy"),
                target_group=_target_group(world, groups[forwards_to(listener)]),
            )
            for listener in elbv2.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        },
        "attributes": {
            "cross_zone": attributes["load_balancing.cross_zone.enabled"] == "true",
            "access_log": attributes["access_logs.s3.enabled"] == "true"
            and present(
                bucket=attributes["access_logs.s3.bucket"],
                prefix=attributes["access_logs.s3.prefix"],
            ),
        },
        "tags": v2_tags(world, arn),
    }


def forwards_to(listener: Json) -> str:
    action = listener["DefaultActions"][0]
    target = action if "TargetGroupArn" in action else action["ForwardConfig"]["TargetGroups"][0]
    return str(target["TargetGroupArn"])


def _target_groups(world: Vpc) -> dict[str, Json]:
    found = pages(world.aws.elbv2, "describe_target_groups", "TargetGroups")
    return {group["TargetGroupArn"]: group for group in found}


def _target_group(world: Vpc, group: Json) -> Json:
    elbv2, arn = world.aws.elbv2, group["TargetGroupArn"]
    health = elbv2.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
    attributes = attributes_of(elbv2.describe_target_group_attributes(TargetGroupArn=arn))
    return {
        "backend": "{TargetType} {Protocol}:{Port}".format(**group),
        "targets": ["{Id}:{Port}".format(**entry["Target"]) for entry in health],
        "proxy_protocol_v2": attributes.get("proxy_protocol_v2.enabled") == "true",
        "health_check": health_check(group),
        "tags": v2_tags(world, arn),
    }


def health_check(group: Json) -> Json:
    return present(
        protocol=group["HealthCheckProtocol"],
        port=group["HealthCheckPort"],
        path=group["HealthCheckProtocol"] != "TCP" and group.get("HealthCheckPath", "/"),
        interval=group["HealthCheckIntervalSeconds"],
        timeout=group["HealthCheckTimeoutSeconds"],
        healthy=group["HealthyThresholdCount"],
        unhealthy=group["UnhealthyThresholdCount"],
    )


def fixed_addresses(balancer: Json) -> Json:
    return {
        zone["SubnetId"]: [
            address[key]
            for address in zone["LoadBalancerAddresses"]
            for key in ("AllocationId", "PrivateIPv4Address", "IPv6Address")
            if key in address
        ]
        for zone in balancer["AvailabilityZones"]
    }


def attributes_of(answer: Json) -> Json:
    return {attribute["Key"]: attribute.get("Value") for attribute in answer["Attributes"]}


def v2_tags(world: Vpc, arn: str) -> Json:
    return _tags(world.aws.elbv2.describe_tags(ResourceArns=[arn])["TagDescriptions"][0]["Tags"])


def _security_groups(world: Vpc, in_vpc: list[Json]) -> Json:
    found = {}
    for group in world.aws.ec2.describe_security_groups(Filters=in_vpc)["SecurityGroups"]:
        name = group["GroupName"]
        if group["GroupId"] not in world.names:
            # A pattern of all the names would be compiled again for each new group.
            named = {known: stable for known, stable in world.names.items() if known in name}
            stable = normalise({"": name}, named)[""] if named else name
            world.names[group["GroupId"]] = f"sg:{stable}"
        if name != "default" or group["IpPermissions"]:
            found[group["GroupId"]] = {
                "ingress": _rules(group["IpPermissions"]),
                "egress": _rules(group["IpPermissionsEgress"]),
                "tags": _tags(group.get("Tags", [])),
            }
    return found


def _rules(permissions: Iterable[Json]) -> Json:
    """One entry for each protocol, port range and peer. The value is the rule's description."""
    rules = {}
    for permission in permissions:
        traffic = "all"
        if permission["IpProtocol"] != "-1":
            traffic = "{IpProtocol} {FromPort}-{ToPort}".format(**permission)
        for kind, key in (
            ("IpRanges", "CidrIp"),
            ("Ipv6Ranges", "CidrIpv6"),
            ("UserIdGroupPairs", "GroupId"),
            ("PrefixListIds", "PrefixListId"),
        ):
            for other in permission.get(kind, []):
                rules[f"{traffic} {other[key]}"] = other.get("Description", "")
    return rules


def _routes(table: Json) -> Json:
    return {
        route.get("DestinationCidrBlock") or route["DestinationIpv6CidrBlock"]: (
            "blackhole"
            if route["State"] == "blackhole"
            else route.get("InstanceId") or route.get("GatewayId") or route["NetworkInterfaceId"]
        )
        for route in table["Routes"]
        if route.get("GatewayId") != "local"
    }
