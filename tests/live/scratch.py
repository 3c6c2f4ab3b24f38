"""The scratch VPC: two subnets, and in each an instance that runs the echo servers."""

from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from live import LiveError, say
from live.account import Account
from live.pods import IN_VPC, POD_PORT, PODS
from live.run import Run
from rig.vpc import Machine

INSTANCE_TYPE = "t3.micro"
VPC_CIDR = "10.0.0.0/16"
HTTP_PORT, HTTPS_PORT, HEALTH_PORT = 30080, 30443, 32254  # as in service-changed.added.json
PROXIED_PORT, PLAIN_PORT = 31080, 31081
_IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"


@dataclass(frozen=True)
class Placement:
    image: str
    zones: list[str]


@dataclass(frozen=True)
class Subnet:
    id: str
    zone: str
    cidr: str


def find_placement(account: Account) -> Placement:
    """Only reads, so it can fail before the question is asked."""
    offerings = account.listing(
        "ec2",
        "describe_instance_type_offerings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=[{"Name": "instance-type", "Values": [INSTANCE_TYPE]}],
    )
    offered = {offering["Location"] for offering in offerings}
    zones = sorted(
        zone["ZoneName"]
        for zone in account.client("ec2").describe_availability_zones()["AvailabilityZones"]
        if zone["ZoneType"] == "availability-zone" and zone["ZoneName"] in offered
    )
    if len(zones) < 2:
        raise LiveError(
            f"{account.region} offers {INSTANCE_TYPE} in {len(zones)} zones, and the test needs 2:"
            " set AWS_REGION to another region"
        )
    image = account.client("ssm").get_parameter(Name=_IMAGE)["Parameter"]["Value"]
    return Placement(image, zones[:2])


def user_data(node: str) -> str:
    """Starts the echo servers. The instance ends itself after three hours, should it be left."""
    ports = " ".join(map(str, (HTTP_PORT, HTTPS_PORT, HEALTH_PORT, PROXIED_PORT, PLAIN_PORT)))
    start = "systemd-run --uid=nobody /usr/bin/python3 /opt/echo.py"
    pods = "".join(
        f"ip address add {pod.address}/32 dev lo\n{start} {pod.name} {pod.address} {POD_PORT}\n"
        for pod in PODS
        if pod.node == node
    )
    return (
        "#!/bin/sh\n"
        "cat >/opt/echo.py <<'END_OF_ECHO'\n"
        f"{Path(__file__).with_name('echo.py').read_text()}"
        "END_OF_ECHO\n"
        "chmod 644 /opt/echo.py\n"
        f"{start} {node} 0.0.0.0 {ports}\n"
        f"{pods}"
        "shutdown -h +180\n"
    )


class Scratch:
    """The instances have no public address, key or role, and their group starts with no rule."""

    def __init__(self, run: Run, placement: Placement) -> None:
        self._run, self._ec2 = run, run.account.client("ec2")
        self._owned = {f"kubernetes.io/cluster/{run.cluster}": "owned"}
        vpc = self._ec2.create_vpc(CidrBlock=VPC_CIDR, TagSpecifications=run.tagged("vpc"))
        self.vpc_id: str = vpc["Vpc"]["VpcId"]
        self._gateway = self._add_gateway()
        self.route_table = self.add_route_table(self._owned)
        self.subnets = [
            self.add_subnet(index, zone, self.route_table, self._owned)
            for index, zone in enumerate(placement.zones)
        ]
        self.nodes_group = self.add_group(f"nodes.{run.cluster}", self._owned)
        self.masters_group = self.add_group(f"masters.{run.cluster}", self._owned)
        self.machines = {
            f"node-{number}": self._launch(number, subnet, placement.image)
            for number, subnet in enumerate(self.subnets, start=1)
        }
        say(f"   made  {self.vpc_id}, with {' and '.join(self.instance_ids)}")
        run.expect("instances", self._states, ["running", "running"], minutes=5)
        for pod in IN_VPC.values():  # now, before a load balancer can take the address
            self._ec2.assign_private_ip_addresses(
                NetworkInterfaceId=self.interface(pod.node), PrivateIpAddresses=[pod.address]
            )

    @property
    def instance_ids(self) -> list[str]:
        return [machine.instance_id for machine in self.machines.values()]

    def interface(self, node: str) -> str:
        instance = self.machines[node].instance_id
        [found] = self._ec2.describe_instances(InstanceIds=[instance])["Reservations"]
        return str(found["Instances"][0]["NetworkInterfaces"][0]["NetworkInterfaceId"])

    def add_group(self, name: str, tags: dict[str, str]) -> str:
        group = self._run.once_visible(
            self._ec2.create_security_group,
            GroupName=name,
            Description=name,
            VpcId=self.vpc_id,
            TagSpecifications=self._run.tagged("security-group", {"Name": name, **tags}),
        )
        return str(group["GroupId"])

    def add_route_table(self, tags: dict[str, str]) -> str:
        """It leads to the internet gateway."""
        ec2, run = self._ec2, self._run
        table: str = run.once_visible(
            ec2.create_route_table,
            VpcId=self.vpc_id,
            TagSpecifications=run.tagged("route-table", tags),
        )["RouteTable"]["RouteTableId"]
        run.once_visible(
            ec2.create_route,
            RouteTableId=table,
            DestinationCidrBlock="0.0.0.0/0",
            GatewayId=self._gateway,
        )
        return table

    def add_subnet(self, index: int, zone: str, table: str, tags: dict[str, str]) -> Subnet:
        cidr = f"10.0.{index}.0/24"
        subnet = self._run.once_visible(
            self._ec2.create_subnet,
            VpcId=self.vpc_id,
            AvailabilityZone=zone,
            CidrBlock=cidr,
            TagSpecifications=self._run.tagged("subnet", tags),
        )["Subnet"]["SubnetId"]
        self._run.once_visible(self._ec2.associate_route_table, RouteTableId=table, SubnetId=subnet)
        return Subnet(subnet, zone, cidr)

    def _add_gateway(self) -> str:
        ec2, run = self._ec2, self._run
        made = ec2.create_internet_gateway(TagSpecifications=run.tagged("internet-gateway"))
        gateway: str = made["InternetGateway"]["InternetGatewayId"]
        run.once_visible(ec2.attach_internet_gateway, InternetGatewayId=gateway, VpcId=self.vpc_id)
        return gateway

    def _launch(self, number: int, subnet: Subnet, image: str) -> Machine:
        run, name = self._run, f"node-{number}"
        tags = {"Name": f"{name}.{run.cluster}", **self._owned}
        [instance] = run.once_visible(
            self._ec2.run_instances,
            ImageId=image,
            InstanceType=INSTANCE_TYPE,
            MinCount=1,
            MaxCount=1,
            SubnetId=subnet.id,
            PrivateIpAddress=str(IPv4Network(subnet.cidr)[10]),  # AWS might choose a pod's.
            SecurityGroupIds=[self.nodes_group],
            UserData=user_data(name),
            MetadataOptions={"HttpTokens": "required"},
            CreditSpecification={"CpuCredits": "standard"},
            InstanceInitiatedShutdownBehavior="terminate",
            TagSpecifications=run.tagged("instance", tags) + run.tagged("volume"),
        )["Instances"]
        node = {
            "metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": subnet.zone}},
            "spec": {
                "providerID": f"aws:///{subnet.zone}/{instance['InstanceId']}",
                "podCIDR": f"10.244.{number}.0/24",
            },
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": instance["PrivateIpAddress"]}],
            },
        }
        return Machine(instance["InstanceId"], node)

    def _states(self) -> list[str]:
        found = self._ec2.describe_instances(InstanceIds=self.instance_ids)["Reservations"]
        return [instance["State"]["Name"] for each in found for instance in each["Instances"]]
