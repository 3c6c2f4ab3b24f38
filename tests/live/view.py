"""Reads what is in the scratch VPC, with the names of nodes and pods in place of their ids."""

from live import LiveError
from live.account import Account
from live.pods import PODS
from live.scratch import Scratch
from rig import Json

_CONTROLLER = ("elbv2.k8s.aws/", "service.k8s.aws/")


def classic_balancers(account: Account, vpc: str) -> list[Json]:
    found = account.listing("elb", "describe_load_balancers", "LoadBalancerDescriptions")
    return [balancer for balancer in found if balancer.get("VPCId") == vpc]


def v2_balancers(account: Account, vpc: str) -> list[Json]:
    """The Network and the Application ones."""
    found = account.listing("elbv2", "describe_load_balancers", "LoadBalancers")
    return [balancer for balancer in found if balancer.get("VpcId") == vpc]


def target_groups(account: Account, vpc: str) -> list[Json]:
    found = account.listing("elbv2", "describe_target_groups", "TargetGroups")
    return [group for group in found if group.get("VpcId") == vpc]


def security_groups(account: Account, vpc: str) -> list[Json]:
    """All but the VPC's default one."""
    in_vpc = [{"Name": "vpc-id", "Values": [vpc]}]
    found = account.listing("ec2", "describe_security_groups", "SecurityGroups", Filters=in_vpc)
    return [group for group in found if group["GroupName"] != "default"]


class View:
    def __init__(self, account: Account, scratch: Scratch) -> None:
        self._account, self._scratch, self._vpc = account, scratch, scratch.vpc_id
        self._ec2, self._elb, self._elbv2 = map(account.client, ("ec2", "elb", "elbv2"))
        self._names = {machine.instance_id: name for name, machine in scratch.machines.items()}
        self._names |= {pod.address: pod.name for pod in PODS}

    def routes(self) -> Json:
        """The routes that do not lead to a gateway."""
        found = self._ec2.describe_route_tables(RouteTableIds=[self._scratch.route_table])
        return {
            route["DestinationCidrBlock"]: self._names.get(route.get("InstanceId"), route["State"])
            for route in found["RouteTables"][0]["Routes"]
            if "GatewayId" not in route
        }

    def checks_source(self, node: str) -> bool:
        instance = self._scratch.machines[node].instance_id
        [found] = self._ec2.describe_instances(InstanceIds=[instance])["Reservations"]
        return bool(found["Instances"][0]["SourceDestCheck"])

    def balancers_and_target_groups(self) -> list[str]:
        account, vpc = self._account, self._vpc
        balancers = classic_balancers(account, vpc) + v2_balancers(account, vpc)
        return sorted(
            [balancer["LoadBalancerName"] for balancer in balancers]
            + [group["TargetGroupName"] for group in target_groups(account, vpc)]
        )

    def rules(self) -> dict[str, list[str]]:
        """Each security group's name, with its inbound rules."""
        groups = security_groups(self._account, self._vpc)
        names = {group["GroupId"]: group["GroupName"] for group in groups}
        return {
            group["GroupName"]: sorted(
                rule for each in group["IpPermissions"] for rule in _rules(each, names)
            )
            for group in groups
        }

    def classic(self, name: str) -> Json:
        found = self._elb.describe_load_balancers(LoadBalancerNames=[name])
        [balancer] = found["LoadBalancerDescriptions"]
        listeners = [each["Listener"] for each in balancer["ListenerDescriptions"]]
        return {
            "subnets": sorted(balancer["Subnets"]),
            "listeners": sorted(
                "{Protocol}:{LoadBalancerPort} -> {InstanceProtocol}:{InstancePort}".format(**each)
                for each in listeners
            ),
            "PROXY": sorted(
                backend["InstancePort"]
                for backend in balancer["BackendServerDescriptions"]
                if "k8s-proxyprotocol-enabled" in backend["PolicyNames"]
            ),
            "health check": balancer["HealthCheck"]["Target"],
            "instances": sorted(self._name(each["InstanceId"]) for each in balancer["Instances"]),
        }

    def classic_health(self, name: str) -> Json:
        states = self._elb.describe_instance_health(LoadBalancerName=name)["InstanceStates"]
        return {self._name(each["InstanceId"]): each["State"] for each in states}

    def network(self, hostname: str) -> Json:
        """Each listener, with its targets and whether they get a PROXY header."""
        return {
            listener: {"targets": sorted(self._targets(group)), "PROXY": self._has_proxy(group)}
            for listener, group in self._listeners(hostname).items()
        }

    def application(self, hostname: str) -> Json:
        """Each listener's rules in order, with their paths and their targets' health."""
        return {
            "{Protocol}:{Port}".format(**listener): [
                {"path": _path(rule), "targets": self._targets(_group_of(rule["Actions"][0]))}
                for rule in self._rules(listener)
            ]
            for listener in self._described_listeners(hostname)
        }

    def network_group(self, hostname: str, beside: str | None = None) -> str:
        """The name of its own security group. It must have just that one, and `beside`."""
        names = [str(group["GroupName"]) for group in self._groups(hostname)]
        own = [name for name in names if name != beside]
        if len(own) != 1 or (beside and beside not in names):
            wanted = f"one security group beside {beside}" if beside else "one security group"
            raise LiveError(f"{hostname} should have {wanted}, but has {names}")
        return own[0]

    def controller_tags(self, hostname: str) -> Json:
        """The AWS Load Balancer Controller's tags on each part of one that has one listener."""
        tags = {group["GroupName"]: group.get("Tags", []) for group in self._groups(hostname)}
        for listener in self._described_listeners(hostname):
            for part, arn in (
                ("load balancer", listener["LoadBalancerArn"]),
                ("listener", listener["ListenerArn"]),
                ("target group", _forwards_to(listener)),
            ):
                [found] = self._elbv2.describe_tags(ResourceArns=[arn])["TagDescriptions"]
                tags[part] = found["Tags"]
        return {
            part: {tag["Key"]: tag["Value"] for tag in pairs if tag["Key"].startswith(_CONTROLLER)}
            for part, pairs in tags.items()
        }

    def network_health(self, hostname: str) -> Json:
        groups = self._listeners(hostname).values()
        return {target: state for g in groups for target, state in self._targets(g).items()}

    def _groups(self, hostname: str) -> list[Json]:
        groups = security_groups(self._account, self._vpc)
        return [
            group
            for balancer in v2_balancers(self._account, self._vpc)
            for group in groups
            if balancer["DNSName"] == hostname
            and group["GroupId"] in balancer.get("SecurityGroups", [])
        ]

    def _listeners(self, hostname: str) -> dict[str, str]:
        """Each listener, with the ARN of its target group."""
        return {
            "{Protocol}:{Port}".format(**listener): _forwards_to(listener)
            for listener in self._described_listeners(hostname)
        }

    def _described_listeners(self, hostname: str) -> list[Json]:
        return [
            listener
            for balancer in v2_balancers(self._account, self._vpc)
            if balancer["DNSName"] == hostname
            for listener in self._account.listing(
                "elbv2",
                "describe_listeners",
                "Listeners",
                LoadBalancerArn=balancer["LoadBalancerArn"],
            )
        ]

    def _rules(self, listener: Json) -> list[Json]:
        named = {"ListenerArn": listener["ListenerArn"]}
        found = self._account.listing("elbv2", "describe_rules", "Rules", **named)
        return sorted((r for r in found if not r["IsDefault"]), key=lambda r: int(r["Priority"]))

    def _targets(self, group: str) -> dict[str, str]:
        """The targets that are not on their way out, with their health."""
        found = self._elbv2.describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
        return {
            f"{self._name(each['Target']['Id'])}:{each['Target']['Port']}": state
            for each in found
            if not (state := each["TargetHealth"]["State"]).endswith("draining")
        }

    def _has_proxy(self, group: str) -> bool:
        found = self._elbv2.describe_target_group_attributes(TargetGroupArn=group)["Attributes"]
        return {"Key": "proxy_protocol_v2.enabled", "Value": "true"} in found

    def _name(self, target: str) -> str:
        return self._names.get(target, target)


def _forwards_to(listener: Json) -> str:
    return _group_of(listener["DefaultActions"][0])


def _group_of(action: Json) -> str:
    target = action if "TargetGroupArn" in action else action["ForwardConfig"]["TargetGroups"][0]
    return str(target["TargetGroupArn"])


def _path(rule: Json) -> str:
    """Of a prefix's two patterns, the one with the wildcard."""
    [paths] = (each for each in rule["Conditions"] if each["Field"] == "path-pattern")
    return str(max(paths["PathPatternConfig"]["Values"], key=len))


def _rules(permission: Json, group_names: dict[str, str]) -> list[str]:
    traffic = "all"
    if permission["IpProtocol"] != "-1":
        traffic = "{IpProtocol} {FromPort}-{ToPort}".format(**permission)
    peers = [
        *(each["CidrIp"] for each in permission.get("IpRanges", [])),
        *(each["CidrIpv6"] for each in permission.get("Ipv6Ranges", [])),
        *(group_names.get(g["GroupId"], g["GroupId"]) for g in permission["UserIdGroupPairs"]),
    ]
    return [f"{traffic} {peer}" for peer in peers]
