"""Builds what kops would have made for a manifest, but for the API server's load balancer."""

import copy
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network

from rig import Json
from rig.host import REGION
from rig.vpc import Aws

_ROLES = {  # an instance group's role -> the tag on its instances, and its default security group
    "Master": ("master", "masters"),
    "ControlPlane": ("control-plane", "masters"),
    "APIServer": ("apiserver", "masters"),
    "Node": ("node", "nodes"),
    "Bastion": ("bastion", "bastion"),
}


class KopsVpc:
    """A VPC, its subnets and security groups, and one instance for each instance group.

    `manifest` and `instance_groups` are the documents with real ids in place of their own.
    """

    def __init__(self, aws: Aws, documents: list[Json]) -> None:
        documents = copy.deepcopy(documents)
        [self.manifest] = (d for d in documents if d["kind"] == "Cluster")
        self.instance_groups = [d for d in documents if d["kind"] == "InstanceGroup"]
        self.aws, self.cluster = aws, str(self.manifest["metadata"]["name"])
        self.names: dict[str, str] = {}  # real id -> what the manifest calls it
        self.groups: set[str] = set()  # the ids of the security groups made here
        self._ids: dict[str, str] = {}

        spec = self.manifest["spec"]
        self.vpc_id, self._subnets = self._build_network(spec)
        spec["kubernetesApiAccess"] = [
            self._real(peer, self._prefix_list) if peer.startswith("pl-") else peer
            for peer in spec.get("kubernetesApiAccess") or []
        ]
        balancer = (spec.get("api") or {}).get("loadBalancer") or {}
        self._replace(balancer, "securityGroupOverride", self._group)
        self._replace(balancer, "additionalSecurityGroups", self._group)
        self._replace(balancer, "sslCertificate", self._certificate)
        for subnet in balancer.get("subnets") or []:
            self._replace(subnet, "allocationId", self._address)
        for group in self.instance_groups:
            self._launch(group)

    def _build_network(self, spec: Json) -> tuple[str, dict[str, str]]:
        ec2, ranges = self.aws.ec2, _ranges(spec["subnets"])
        first, *others = sorted({_block(cidr) for cidr in ranges})
        vpc = ec2.create_vpc(CidrBlock=str(first), AmazonProvidedIpv6CidrBlock=True)["Vpc"]["VpcId"]
        for block in others:
            ec2.associate_vpc_cidr_block(VpcId=vpc, CidrBlock=str(block))
        if spec.get("networkID"):
            spec["networkID"] = vpc
        zones = sorted({subnet["zone"] for subnet in spec["subnets"]})
        subnets: dict[str, str] = {}
        for subnet, cidr in zip(spec["subnets"], ranges, strict=True):
            subnet["zone"] = REGION + "abcdef"[zones.index(subnet["zone"])]
            request = {"VpcId": vpc, "AvailabilityZone": subnet["zone"], "CidrBlock": str(cidr)}
            made = ec2.create_subnet(**request)["Subnet"]["SubnetId"]
            if subnet.get("ipv6CIDR"):  # which may be relative to the VPC's, as in /64#1
                ipv6 = f"2001:db8:0:{len(subnets):x}::/64"
                ec2.associate_subnet_cidr_block(SubnetId=made, Ipv6CidrBlock=ipv6)
            if subnet.get("id"):
                subnet["id"] = made
            else:
                self._own(made, f"{subnet['name']}.{self.cluster}")
            self.names[made], subnets[subnet["name"]] = subnet["name"], made
        return vpc, subnets

    def _launch(self, group: Json) -> None:
        name, spec = group["metadata"]["name"], group["spec"]
        role, default = _ROLES[spec["role"]]
        self._replace(spec, "securityGroupOverride", self._group)
        security_group = spec.get("securityGroupOverride") or self._real(
            f"{default}.{self.cluster}", self._kops_group
        )
        [instance] = self.aws.ec2.run_instances(
            ImageId="ami-12345678",
            MinCount=1,
            MaxCount=1,
            SubnetId=self._subnets[next(iter(spec.get("subnets") or self._subnets))],
            SecurityGroupIds=[security_group],
        )["Instances"]
        self.names[instance["InstanceId"]] = name
        tags = {f"k8s.io/role/{role}": "1", "kops.k8s.io/instancegroup": name}
        self._own(instance["InstanceId"], f"{name}.{self.cluster}", tags)

    def _own(self, resource: str, name: str, more: Mapping[str, str] | None = None) -> None:
        tags = {
            "Name": name,
            "KubernetesCluster": self.cluster,
            f"kubernetes.io/cluster/{self.cluster}": "owned",
            **(more or {}),
        }
        pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
        self.aws.ec2.create_tags(Resources=[resource], Tags=pairs)

    def _replace(self, fields: Json, key: str, make: Callable[[str], str]) -> None:
        if isinstance(value := fields.get(key), list):
            fields[key] = [self._real(item, make) for item in value]
        elif value:
            fields[key] = self._real(value, make)

    def _real(self, placeholder: str, make: Callable[[str], str]) -> str:
        if placeholder not in self._ids:
            self._ids[placeholder] = make(placeholder)
            self.names[self._ids[placeholder]] = placeholder
        return self._ids[placeholder]

    def _group(self, name: str) -> str:
        """A group with no rule at all, so that each rule that it ends with is elbow's."""
        ec2 = self.aws.ec2
        made: str = ec2.create_security_group(
            GroupName=name.removeprefix("sg-"), Description=name, VpcId=self.vpc_id
        )["GroupId"]
        [group] = ec2.describe_security_groups(GroupIds=[made])["SecurityGroups"]
        ec2.revoke_security_group_egress(GroupId=made, IpPermissions=group["IpPermissionsEgress"])
        self.groups.add(made)
        return made

    def _kops_group(self, name: str) -> str:
        made = self._group(name)
        self._own(made, name)
        return made

    def _certificate(self, _placeholder: str) -> str:
        return str(self.aws.acm.request_certificate(DomainName="api.example.com")["CertificateArn"])

    def _address(self, _placeholder: str) -> str:
        return str(self.aws.ec2.allocate_address(Domain="vpc")["AllocationId"])

    def _prefix_list(self, name: str) -> str:
        made = self.aws.ec2.create_managed_prefix_list(
            PrefixListName=name, MaxEntries=1, AddressFamily="IPv4"
        )
        return str(made["PrefixList"]["PrefixListId"])


def _block(cidr: IPv4Network) -> IPv4Network:
    """A VPC's ranges are /16 at most, whatever a manifest says."""
    return cidr.supernet(new_prefix=16)


def _ranges(subnets: list[Json]) -> list[IPv4Network]:
    """Each subnet's own range, or a spare one if it has none that AWS would take."""
    ranges: list[IPv4Network] = []
    for index, subnet in enumerate(subnets):
        spare = IPv4Network(f"198.18.{index}.0/24")
        own = IPv4Network(subnet.get("cidr") or spare, strict=False)
        usable = 16 <= own.prefixlen <= 28 and not any(map(own.overlaps, ranges))
        ranges.append(own if usable else spare)
    return ranges
