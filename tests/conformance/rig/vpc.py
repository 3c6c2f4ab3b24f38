"""A cluster's VPC, with its subnets and instances."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_network
from typing import Any

from rig import Json, RigError
from rig.clients import client
from rig.host import REGION

POD_CIDR = "10.244.0.0/16"
_ZONES = "abc"
_IPV6_PREFIX = "2001:db8:0"
_FIRST_POD = 101  # machines take their addresses from below this


class Aws:
    """The rig's own clients. They go straight to moto, so they are neither counted nor delayed."""

    def __init__(self, url: str) -> None:
        self.ec2, self.elb, self.elbv2, self.autoscaling, self.acm, self.s3 = (
            client(service, url) for service in ("ec2", "elb", "elbv2", "autoscaling", "acm", "s3")
        )
        self._url = url

    @cached_property
    def wafv2(self) -> Any:
        return client("wafv2", self._url)


@dataclass(frozen=True)
class Machine:
    instance_id: str
    node: Json

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.node['metadata']['name']}"


def _tagged(resource_type: str, tags: Mapping[str, str]) -> Json:
    pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": resource_type, "Tags": pairs}]}


class Vpc:
    """One VPC with a public and a private subnet in each of three zones. Nodes are private."""

    def __init__(self, aws: Aws, cluster: str) -> None:
        self.aws, self.cluster = aws, cluster
        self.cluster_tag = f"kubernetes.io/cluster/{cluster}"
        self.names: dict[str, str] = {}  # generated id -> the stable name that snapshots use
        self.machines: dict[str, Machine] = {}
        self._ids: dict[str, str] = {}
        self._subnet_count = 0
        self._has_ipv6 = False
        self._pod_counts: Counter[str] = Counter()  # by subnet
        self._interfaces: dict[str, str] = {}  # each machine's first

        ec2 = aws.ec2
        self.vpc_id: str = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.name("vpc", self.vpc_id)
        gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        ec2.attach_internet_gateway(InternetGatewayId=self.name("igw", gateway), VpcId=self.vpc_id)
        for name, tags in (("public", {}), ("private", {self.cluster_tag: "owned"})):
            tagged = _tagged("route-table", {"Name": name, **tags})
            table = ec2.create_route_table(VpcId=self.vpc_id, **tagged)["RouteTable"]
            self.name(f"rtb:{name}", table["RouteTableId"])
        ec2.create_route(
            RouteTableId=self._ids["rtb:public"],
            DestinationCidrBlock="0.0.0.0/0",
            GatewayId=gateway,
        )
        for kind, role in (("public", "elb"), ("private", "internal-elb")):
            tags = {self.cluster_tag: "shared", f"kubernetes.io/role/{role}": "1"}
            for zone in _ZONES:
                self._add_subnet(f"{kind}-{zone}", zone, kind, tags)

    def terminate(self, nodes: Iterable[str]) -> None:
        ids = [self.machines[name].instance_id for name in nodes]
        self.aws.ec2.terminate_instances(InstanceIds=ids)

    def add_subnets(self, subnets: Mapping[str, Json]) -> None:
        for name, options in subnets.items():
            self._add_subnet(name, **options)

    def add_ipv6_ranges(self) -> None:
        """Give the VPC a range, and subnet 10.0.N.0/24 the range 2001:db8:0:N::/64."""
        ec2, filters = self.aws.ec2, [{"Name": "vpc-id", "Values": [self.vpc_id]}]
        ec2.associate_vpc_cidr_block(VpcId=self.vpc_id, Ipv6CidrBlock=f"{_IPV6_PREFIX}::/56")
        for subnet in ec2.describe_subnets(Filters=filters)["Subnets"]:
            block = ip_network(f"{_IPV6_PREFIX}:{subnet['CidrBlock'].split('.')[2]}::/64")
            ec2.associate_subnet_cidr_block(SubnetId=subnet["SubnetId"], Ipv6CidrBlock=str(block))
        self._has_ipv6 = True

    def add_pod_addresses(self, machine: str) -> dict[str, str]:
        """Give a machine its subnet's next address of each family, as the VPC CNI does."""
        subnet = self.machines[machine].node["status"]["addresses"][0]["address"].split(".")[2]
        host = _FIRST_POD + self._pod_counts[subnet]
        self._pod_counts[subnet] += 1
        named = {"NetworkInterfaceId": self._interfaces[machine]}
        addresses = {"IPv4": f"10.0.{subnet}.{host}"}
        self.aws.ec2.assign_private_ip_addresses(**named, PrivateIpAddresses=[addresses["IPv4"]])
        if self._has_ipv6:
            addresses["IPv6"] = f"{_IPV6_PREFIX}:{subnet}::{host}"
            self.aws.ec2.assign_ipv6_addresses(**named, Ipv6Addresses=[addresses["IPv6"]])
        return addresses

    def add_routes(self, routes: Mapping[str, str]) -> None:
        for destination, machine in routes.items():
            if machine not in self.machines:
                self.launch(machine)
            self.aws.ec2.create_route(
                RouteTableId=self._ids["rtb:private"],
                DestinationCidrBlock=destination,
                InstanceId=self.machines[machine].instance_id,
            )

    def add_group(self, name: str, aws_name: str, tags: Mapping[str, str]) -> str:
        """Make the security group that `sg:NAME` stands for."""
        group = self.aws.ec2.create_security_group(
            GroupName=aws_name,
            Description=aws_name,
            VpcId=self.vpc_id,
            **_tagged("security-group", tags),
        )
        return self.name(f"sg:{name}", group["GroupId"])

    def add_certificate(self, name: str, domain: str, *more: str) -> str:
        """Issue the certificate that `cert:NAME` stands for. A domain may be a wildcard."""
        others = {"SubjectAlternativeNames": list(more)} if more else {}
        made = self.aws.acm.request_certificate(DomainName=domain, **others)
        return self.name(f"cert:{name}", made["CertificateArn"])

    def add_scaling_group(self, name: str, tags: Mapping[str, str]) -> None:
        """An Auto Scaling group without instances."""
        self.aws.autoscaling.create_launch_configuration(
            LaunchConfigurationName=name, ImageId="ami-12345678", InstanceType="m5.large"
        )
        self.aws.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchConfigurationName=name,
            MinSize=0,
            MaxSize=0,
            AvailabilityZones=[REGION + _ZONES[0]],
            Tags=[{"Key": k, "Value": v, "PropagateAtLaunch": True} for k, v in tags.items()],
        )

    def launch(
        self,
        name: str,
        labels: Mapping[str, str] | None = None,
        group: str = "nodes",
        pod_cidr: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Machine:
        """Start an instance, and describe the Node that it would register."""
        number = len(self.machines) + 1
        zone_index = (number - 1) % len(_ZONES)
        zone, address = _ZONES[zone_index], f"10.0.{len(_ZONES) + zone_index}.{10 + number}"
        [instance] = self.aws.ec2.run_instances(
            ImageId="ami-12345678",
            InstanceType="m5.large",
            MinCount=1,
            MaxCount=1,
            SubnetId=self._ids[f"subnet:private-{zone}"],
            PrivateIpAddress=address,
            SecurityGroupIds=[self.resource(f"sg:{group}")],
            **_tagged("instance", {"Name": name, self.cluster_tag: "owned", **(tags or {})}),
        )["Instances"]
        instance_id, hostname = self.name(name, instance["InstanceId"]), instance["PrivateDnsName"]
        self.names[hostname] = name
        self._interfaces[name] = instance["NetworkInterfaces"][0]["NetworkInterfaceId"]
        node = {
            "metadata": {
                "name": hostname,
                "labels": {"topology.kubernetes.io/zone": REGION + zone, **(labels or {})},
            },
            "spec": {
                "providerID": f"aws:///{REGION}{zone}/{instance_id}",
                "podCIDR": pod_cidr or f"10.244.{number}.0/24",
            },
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": address}],
            },
        }
        self.machines[name] = Machine(instance_id, node)
        return self.machines[name]

    def name(self, name: str, generated: str) -> str:
        """Give an id the name by which `resource` and snapshots know it."""
        self.names[generated], self._ids[name] = name, generated
        return generated

    def _add_subnet(self, name: str, zone: str, table: str, tags: Mapping[str, str]) -> None:
        subnet = self.aws.ec2.create_subnet(
            VpcId=self.vpc_id,
            AvailabilityZone=REGION + zone,
            CidrBlock=f"10.0.{self._subnet_count}.0/24",
            **_tagged("subnet", {"Name": name, **tags}),
        )["Subnet"]["SubnetId"]
        self._subnet_count += 1
        self.name(f"subnet:{name}", subnet)
        self.aws.ec2.associate_route_table(RouteTableId=self._ids[f"rtb:{table}"], SubnetId=subnet)

    def resource(self, reference: str) -> str:
        """The id behind a name such as `cert:one`, creating the resource on first use."""
        if reference in self._ids:
            return self._ids[reference]
        match reference.split(":"):
            case ["sg", name]:
                tags = {self.cluster_tag: "owned"} if name.startswith("nodes") else {"Name": name}
                return self.add_group(name, name, tags)
            case ["cert", name]:
                return self.add_certificate(name, f"{name}.example.com")
            case ["acl", name]:
                unseen = {"SampledRequestsEnabled": False, "CloudWatchMetricsEnabled": False}
                made = self.aws.wafv2.create_web_acl(
                    Name=name,
                    Scope="REGIONAL",
                    DefaultAction={"Allow": {}},
                    VisibilityConfig={"MetricName": name, **unseen},
                )["Summary"]["ARN"]
            case ["eip", _]:
                made = self.aws.ec2.allocate_address(Domain="vpc")["AllocationId"]
            case ["bucket", name]:
                made = f"{self.cluster}-{name}"
                self.aws.s3.create_bucket(Bucket=made)
            case _:
                raise RigError(f"unknown resource $({reference})")
        return self.name(reference, made)
