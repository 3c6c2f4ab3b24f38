"""Compares the API server's load balancer with what kops makes: python -m harness.kops_cases DIR

Each folder of DIR holds a cluster.yaml, and in expected.json the load balancer that kops planned
for it. `intended` makes each change in which elbow differs on purpose, and gives its reason.
"""

import argparse
import copy
import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from harness import deploy, events, process
from harness.kops_vpc import KopsVpc
from harness.local_aws import LocalAws
from harness.sample_cluster import ENFORCE
from rig import Json, RigError

_TLS_POLICY = "ELBSecurityPolicy-TLS13-1-2-2021-06"
_PEERS = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "UserIdGroupPairs": "GroupId",
    "PrefixListIds": "PrefixListId",
}


def main(directory: Path, scratch: Path, cleanup: ExitStack) -> None:
    cases = sorted(path.parent for path in directory.glob("*/cluster.yaml"))
    if not cases:
        raise RigError(f"no folder of {directory} holds a cluster.yaml")
    aws, failed = LocalAws(scratch, cleanup), 0
    for case in cases:
        logs = scratch / "cases" / case.name
        logs.mkdir(parents=True)
        aws.reset(logs)
        try:
            problems = check(aws, case)
        except Exception as error:  # a case that cannot be built must not hide the others
            log = aws.site.log("api-load-balancer")
            problems = [repr(error), *(log.read_text().splitlines()[-5:] if log.exists() else [])]
        failed += bool(problems)
        print("FAIL" if problems else "ok  ", case.name, flush=True)
        for problem in problems:
            print("    ", problem)
    print(f"{len(cases) - failed} passed, {failed} failed")
    if failed:
        raise SystemExit(1)


def check(aws: LocalAws, case: Path) -> list[str]:
    """What is wrong with the load balancer that elbow makes for a case."""
    expected = json.loads((case / "expected.json").read_text())
    documents = list(filter(None, yaml.safe_load_all((case / "cluster.yaml").read_text())))
    [spec] = (document["spec"] for document in documents if document["kind"] == "Cluster")
    # By way of JSON, because YAML has dates.
    vpc = KopsVpc(aws, json.loads(json.dumps(documents, default=str)))
    parameters = ENFORCE | {
        "ClusterName": vpc.cluster,
        "VpcId": vpc.vpc_id,
        "PodCidrs": "none",
        "SettleSeconds": 0,
    }
    if expected["class"] == "network":  # older releases of kops attach no group to one
        parameters["NlbSecurityGroups"] = bool(expected["attached_security_groups"])
    stack = deploy.by_cloudformation(aws.site, parameters)
    results = stack.play(events.api_changed(vpc.manifest, vpc.instance_groups))
    if not results or results[-1]["outcome"] != "ready":
        return ["the load balancer is not ready:", *map(json.dumps, results)]
    aws.calls.clear()
    stack.sweep()
    if aws.writes():
        return [f"a sweep afterwards wrote {aws.writes()}"]
    return differences(intended(expected, spec), read(vpc), vpc.names)


def intended(kops: Json, spec: Json) -> Json:
    """What elbow should make of a Cluster's `spec`, where kops made `kops`."""
    if kops["class"] != "network":
        return kops
    elbow, balancer = copy.deepcopy(kops), spec["api"]["loadBalancer"]
    # kops leaves the policy to AWS, whose default accepts TLS 1.0.
    for listener in elbow["listeners"]:
        if listener["certificate"]:
            listener["ssl_policy"] = listener["ssl_policy"] or _TLS_POLICY

    with_ipv6 = {subnet["name"] for subnet in spec["subnets"] if subnet.get("ipv6CIDR")}
    is_dual_stack = all(subnet["name"] in with_ipv6 for subnet in kops["subnets"])
    names_groups = balancer.get("securityGroupOverride") or balancer.get("additionalSecurityGroups")
    # Older kops attaches no group. Then every IPv6 client passes `kubernetesApiAccess`, and the
    # manifest's own groups have no effect.
    if not kops["attached_security_groups"] and (is_dual_stack or names_groups):
        elbow |= _with_groups(kops, balancer, spec["kubernetesApiAccess"])

    # Neither an unattached group nor the control plane's rule for port 8443 serves anything.
    attached = elbow["attached_security_groups"]
    return elbow | {
        "rules": [r for r in elbow["rules"] if r["to_port"] != 8443 or r["group"] in attached],
        "created_security_groups": [
            group for group in elbow["created_security_groups"] if group["name"] in attached
        ],
    }


def _with_groups(kops: Json, balancer: Json, clients: list[str]) -> Json:
    """The clients' rules move to its own group, and the control plane admits only that."""

    def rule(group: str, peer: str, *traffic: object, direction: str = "ingress") -> Json:
        ports = dict(zip(("protocol", "from_port", "to_port"), traffic, strict=True))
        return {"group": group, "direction": direction, "peer": peer, **ports}

    own = balancer.get("securityGroupOverride") or f"api-elb.{kops['cluster']}"
    rules = [each | {"group": own} for each in kops["rules"] if each["peer"] in clients]
    for everyone in ("0.0.0.0/0", "::/0"):
        rules.append(rule(own, everyone, "-1", None, None, direction="egress"))
    ports = {listener["backend_port"] for listener in kops["listeners"]}
    for control_plane in {each["group"] for each in kops["rules"]}:
        rules += [rule(control_plane, own, "tcp", port, port) for port in ports]
        rules += [rule(control_plane, own, "icmp", 3, 4), rule(own, control_plane, "icmp", 3, 4)]
    extra = balancer.get("additionalSecurityGroups") or []
    return {"attached_security_groups": [own, *extra], "rules": rules}


def differences(expected: Json, found: Json, names: dict[str, str]) -> list[str]:
    """The lines of a diff from the intended load balancer to elbow's."""
    for fields, key in _left_to_aws(expected, found):
        fields[key] = None
    kops, elbow = (
        json.dumps(_ordered(side, names), indent=1, sort_keys=True).splitlines()
        for side in (expected, found)
    )
    return list(difflib.unified_diff(kops, elbow, "kops", "elbow", lineterm="", n=6))


def _left_to_aws(expected: Json, found: Json) -> Iterator[tuple[Json, str]]:
    """Where kops does not state a value. Any other null means "none", and must match."""

    def pairs(key: str, identity: str) -> list[tuple[Json, Json]]:
        return [(a, b) for a in expected[key] for b in found[key] if a[identity] == b[identity]]

    checks = [(a["health_check"], b["health_check"]) for a, b in pairs("target_groups", "name")]
    log = expected["attributes"]["access_log"], found["attributes"]["access_log"]
    candidates = [
        (expected, found, "ip_address_type"),
        (*log, "interval"),
        *((*pair, key) for pair in checks for key in ("port", "interval", "timeout")),
    ]
    for kops, elbow, key in candidates:
        if kops and elbow and not kops[key]:
            yield from ((kops, key), (elbow, key))


def _ordered(value: Any, names: dict[str, str]) -> Any:
    """With the manifest's names for ids, and every list sorted."""
    if isinstance(value, dict):
        return {key: _ordered(item, names) for key, item in value.items()}
    if isinstance(value, list):
        items = (_ordered(item, names) for item in value)
        return sorted(items, key=partial(json.dumps, sort_keys=True))
    return names.get(value, value)


# AWS, in the form of expected.json


def read(vpc: KopsVpc) -> Json:
    classic = vpc.aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    network = vpc.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    if len(classic + network) != 1:
        raise RigError(f"there are {len(classic + network)} load balancers")
    [balancer] = classic + network
    return {
        "cluster": vpc.cluster,
        "name": balancer["LoadBalancerName"],
        "scheme": balancer["Scheme"],
        "ip_address_type": balancer.get("IpAddressType"),
        "attached_security_groups": balancer.get("SecurityGroups", []),
        **(_classic if classic else _network)(vpc, balancer),
        **_security_groups(vpc),
    }


def _classic(vpc: KopsVpc, balancer: Json) -> Json:
    elb, name = vpc.aws.elb, balancer["LoadBalancerName"]
    attributes = elb.describe_load_balancer_attributes(LoadBalancerName=name)
    attributes, check = attributes["LoadBalancerAttributes"], balancer["HealthCheck"]
    draining, log = attributes["ConnectionDraining"], attributes["AccessLog"]
    protocol, port = check["Target"].split(":")
    return {
        "class": "classic",
        "subnets": [_subnet(subnet, {}) for subnet in balancer["Subnets"]],
        "listeners": [
            {
                "port": entry["Listener"]["LoadBalancerPort"],
                "protocol": entry["Listener"]["Protocol"],
                "backend_port": entry["Listener"]["InstancePort"],
                "backend_protocol": entry["Listener"]["InstanceProtocol"],
                "target_group": None,
                "certificate": entry["Listener"].get("SSLCertificateId"),
                "ssl_policy": next(iter(entry["PolicyNames"]), None),
            }
            for entry in balancer["ListenerDescriptions"]
        ],
        "health_check": {
            "protocol": protocol,
            "port": int(port),
            "interval": check["Interval"],
            "timeout": check["Timeout"],
            "healthy_threshold": check["HealthyThreshold"],
            "unhealthy_threshold": check["UnhealthyThreshold"],
        },
        "target_groups": [],
        "attributes": {
            "cross_zone": attributes["CrossZoneLoadBalancing"]["Enabled"],
            "idle_timeout": attributes["ConnectionSettings"]["IdleTimeout"],
            "connection_draining_timeout": draining["Timeout"] if draining["Enabled"] else None,
            "access_log": {
                "bucket": log["S3BucketName"],
                "prefix": log.get("S3BucketPrefix", ""),
                "interval": log["EmitInterval"],
            }
            if log["Enabled"]
            else None,
        },
        "tags": _pairs(elb.describe_tags(LoadBalancerNames=[name])["TagDescriptions"][0]["Tags"]),
        "instance_groups": [instance["InstanceId"] for instance in balancer["Instances"]],
    }


def _network(vpc: KopsVpc, balancer: Json) -> Json:
    elbv2, arn = vpc.aws.elbv2, balancer["LoadBalancerArn"]

    def tags(arn: str) -> Json:
        return _pairs(elbv2.describe_tags(ResourceArns=[arn])["TagDescriptions"][0]["Tags"])

    def targets(arn: str) -> frozenset[str]:
        health = elbv2.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
        return frozenset(entry["Target"]["Id"] for entry in health)

    def listener(found: Json) -> Json:
        group = groups[found["DefaultActions"][0]["TargetGroupArn"]]
        return {
            "port": found["Port"],
            "protocol": found["Protocol"],
            "backend_port": group["Port"],
            "backend_protocol": group["Protocol"],
            "target_group": group["TargetGroupName"],
            "certificate": next((c["CertificateArn"] for c in found.get("Certificates", [])), None),
            "ssl_policy": found.get("SslPolicy"),
        }

    groups = {g["TargetGroupArn"]: g for g in elbv2.describe_target_groups()["TargetGroups"]}
    attributes = _pairs(elbv2.describe_load_balancer_attributes(LoadBalancerArn=arn)["Attributes"])
    members = set(map(targets, groups))
    if len(members) != 1:
        raise RigError(f"the target groups do not have the same targets: {members}")
    return {
        "class": balancer["Type"],
        "subnets": [
            _subnet(zone["SubnetId"], next(iter(zone["LoadBalancerAddresses"]), {}))
            for zone in balancer["AvailabilityZones"]
        ],
        "listeners": list(
            map(listener, elbv2.describe_listeners(LoadBalancerArn=arn)["Listeners"])
        ),
        "health_check": None,
        "target_groups": [
            {
                "name": group["TargetGroupName"],
                "protocol": group["Protocol"],
                "port": group["Port"],
                "health_check": {
                    "protocol": group["HealthCheckProtocol"],
                    "port": group["Port"]
                    if group["HealthCheckPort"] == "traffic-port"
                    else int(group["HealthCheckPort"]),
                    "interval": group["HealthCheckIntervalSeconds"],
                    "timeout": group["HealthCheckTimeoutSeconds"],
                    "healthy_threshold": group["HealthyThresholdCount"],
                    "unhealthy_threshold": group["UnhealthyThresholdCount"],
                },
                "tags": tags(group_arn),
            }
            for group_arn, group in groups.items()
        ],
        "attributes": {
            "cross_zone": attributes["load_balancing.cross_zone.enabled"] == "true",
            "idle_timeout": None,
            "connection_draining_timeout": None,
            "access_log": {
                "bucket": attributes["access_logs.s3.bucket"],
                "prefix": attributes["access_logs.s3.prefix"],
                "interval": None,
            }
            if attributes["access_logs.s3.enabled"] == "true"
            else None,
        },
        "tags": tags(arn),
        "instance_groups": list(members.pop()),
    }


def _subnet(subnet: str, address: Json) -> Json:
    return {
        "name": subnet,
        "allocation_id": address.get("AllocationId"),
        "private_ipv4_address": address.get("PrivateIPv4Address"),
    }


def _security_groups(vpc: KopsVpc) -> Json:
    """Also teaches `vpc.names` the groups that elbow made."""
    in_vpc = [{"Name": "vpc-id", "Values": [vpc.vpc_id]}]
    groups = vpc.aws.ec2.describe_security_groups(Filters=in_vpc)["SecurityGroups"]
    groups = [group for group in groups if group["GroupName"] != "default"]
    created = [group for group in groups if group["GroupId"] not in vpc.groups]
    vpc.names.update((group["GroupId"], group["GroupName"]) for group in created)
    return {
        "created_security_groups": [
            {"name": g["GroupName"], "description": g["Description"], "tags": _pairs(g["Tags"])}
            for g in created
        ],
        "rules": [
            {
                "group": group["GroupId"],
                "direction": direction,
                "protocol": permission["IpProtocol"],
                "from_port": permission.get("FromPort"),
                "to_port": permission.get("ToPort"),
                "peer": peer[key],
            }
            for group in groups
            for direction, side in (("ingress", "IpPermissions"), ("egress", "IpPermissionsEgress"))
            for permission in group[side]
            for kind, key in _PEERS.items()
            for peer in permission.get(kind, [])
        ],
    }


def _pairs(pairs: Iterable[Json]) -> Json:
    return {pair["Key"]: pair.get("Value", "") for pair in pairs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare API load balancers with kops' own.")
    parser.add_argument("directory", type=Path, help="holds one folder for each case")
    process.run(partial(main, parser.parse_args().directory))
