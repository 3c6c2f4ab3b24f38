"""The cluster that the files in events/ speak of. `LocalAws` gives it the same ids each time."""

from ipaddress import ip_network

from rig import Json, moto
from rig.vpc import POD_CIDR, Aws, Machine, Vpc

CLUSTER = "demo.example.com"
LIFECYCLE_HOOK = "elbow-drain"
ENFORCE: Json = {"Mode": "enforce"}


def stack_parameters(vpc: Vpc) -> Json:
    """Those that describe the cluster. A stack also needs a mode, such as `ENFORCE`."""
    return {"ClusterName": vpc.cluster, "VpcId": vpc.vpc_id, "PodCidrs": POD_CIDR}


class SampleCluster(Vpc):
    """It starts with node-1, node-2 and control-plane-1."""

    def __init__(self, aws: Aws) -> None:
        super().__init__(aws, CLUSTER)
        self.resource("cert:demo")
        name = f"masters.{CLUSTER}"
        tags = {"Name": name, "KubernetesCluster": CLUSTER, self.cluster_tag: "owned"}
        self.add_group("masters", name, tags)
        self.launch("node-1")
        self.launch("node-2")
        self._launch_control_plane("control-plane-1")

    def add_node(self) -> Machine:
        return self.launch("node-3", pod_cidr="10.244.3.0/24")

    def add_control_plane(self) -> Machine:
        """Call this after `add_node`: an instance's address, and so its id, follows the order."""
        return self._launch_control_plane("control-plane-2")

    def add_ipv6(self) -> None:
        """Give each public subnet an IPv6 range."""
        for index, zone in enumerate("abc"):
            add_ipv6_range(self, f"public-{zone}", f"2001:db8:0:{index}::/64")

    def _launch_control_plane(self, name: str) -> Machine:
        tags = {
            "KubernetesCluster": CLUSTER,
            "k8s.io/role/master": "1",
            "k8s.io/role/control-plane": "1",
            "kops.k8s.io/instancegroup": "control-plane",
        }
        return self.launch(name, group="masters", tags=tags)


# Pods' addresses, in this VPC or any other. `node` is a machine's name.


def add_pod_address(vpc: Vpc, node: str) -> str:
    """Give a node's first interface a free IPv4 address of its subnet, as the VPC CNI does."""
    address = _free_address(vpc, _first_interface(vpc, node)["SubnetId"])
    assign(vpc, node, address)
    return address


def assign(vpc: Vpc, node: str, *blocks: str) -> None:
    """Give a node's first interface these addresses and prefixes, of either family."""
    ec2 = vpc.aws.ec2
    named = {"NetworkInterfaceId": _first_interface(vpc, node)["NetworkInterfaceId"]}
    for block in blocks:
        if ":" in block:
            field = "Ipv6Prefixes" if "/" in block else "Ipv6Addresses"
            ec2.assign_ipv6_addresses(**named, **{field: [block]})
        else:
            field = "Ipv4Prefixes" if "/" in block else "PrivateIpAddresses"
            ec2.assign_private_ip_addresses(**named, **{field: [block]})


def add_branch_address(vpc: Vpc, node: str, group: str) -> str:
    """The address of a new branch interface in `sg:GROUP`, as a pod with its own groups has.

    Only a tag, which names the node's trunk interface, ties it to the node.
    """
    ec2, instance = vpc.aws.ec2, _instance(vpc, node)
    subnet, interfaces = instance["SubnetId"], instance["NetworkInterfaces"]

    def create(kind: str, groups: list[str]) -> Json:
        address = _free_address(vpc, subnet)
        made = ec2.create_network_interface(
            SubnetId=subnet, PrivateIpAddress=address, InterfaceType=kind, Groups=groups
        )
        return dict(made["NetworkInterface"])

    trunk = next((each for each in interfaces if each["InterfaceType"] == "trunk"), None)
    if trunk is None:
        trunk = create("trunk", [each["GroupId"] for each in instance["SecurityGroups"]])
        ec2.attach_network_interface(
            NetworkInterfaceId=trunk["NetworkInterfaceId"],
            InstanceId=instance["InstanceId"],
            DeviceIndex=len(interfaces),
        )
    branch = create("branch", [vpc.resource(f"sg:{group}")])
    tag = {"Key": "vpcresources.k8s.aws/trunk-eni-id", "Value": trunk["NetworkInterfaceId"]}
    ec2.create_tags(Resources=[branch["NetworkInterfaceId"]], Tags=[tag])
    return str(branch["PrivateIpAddress"])


def add_ipv6_range(vpc: Vpc, subnet: str, block: str) -> None:
    """Give `subnet:SUBNET` an IPv6 range."""
    subnet_id = vpc.resource(f"subnet:{subnet}")
    vpc.aws.ec2.associate_subnet_cidr_block(SubnetId=subnet_id, Ipv6CidrBlock=block)


def silence_address(vpc: Vpc, address: str, *ports: int) -> None:
    """Make it fail health checks on these ports. With none, it answers on all again."""
    moto.silence(vpc.aws.ec2.meta.endpoint_url, address, ports)


def _instance(vpc: Vpc, node: str) -> Json:
    found = vpc.aws.ec2.describe_instances(InstanceIds=[vpc.machines[node].instance_id])
    return dict(found["Reservations"][0]["Instances"][0])


def _first_interface(vpc: Vpc, node: str) -> Json:
    interfaces: list[Json] = _instance(vpc, node)["NetworkInterfaces"]
    return next(each for each in interfaces if each["Attachment"]["DeviceIndex"] == 0)


def _free_address(vpc: Vpc, subnet_id: str) -> str:
    """From the top of the subnet, because machines take theirs from the bottom."""
    ec2, filters = vpc.aws.ec2, [{"Name": "subnet-id", "Values": [subnet_id]}]
    [subnet] = ec2.describe_subnets(SubnetIds=[subnet_id])["Subnets"]
    taken = set()
    for interface in ec2.describe_network_interfaces(Filters=filters)["NetworkInterfaces"]:
        taken |= {each["PrivateIpAddress"] for each in interface["PrivateIpAddresses"]}
        for prefix in interface.get("Ipv4Prefixes", []):
            taken |= set(map(str, ip_network(prefix["Ipv4Prefix"])))
    hosts = [str(host) for host in ip_network(subnet["CidrBlock"]).hosts()]
    return next(host for host in reversed(hosts) if host not in taken)
