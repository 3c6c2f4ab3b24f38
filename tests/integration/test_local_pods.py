"""The local AWS serves addresses as targets."""

import pytest
from botocore.exceptions import ClientError

from harness import sample_cluster as pods
from harness.local_aws import read_back


class Group:
    """A target group of addresses, behind a load balancer in zones a and b with `sg:edge`."""

    def __init__(self, cluster, family="ipv4"):
        self.elbv2 = elbv2 = cluster.aws.elbv2
        [balancer] = elbv2.create_load_balancer(
            Name="web",
            Type="network",
            Subnets=[cluster.resource(f"subnet:public-{zone}") for zone in "ab"],
            SecurityGroups=[cluster.resource("sg:edge")],
        )["LoadBalancers"]
        port = {"Protocol": "TCP", "Port": 1}
        [group] = elbv2.create_target_group(
            Name="web", VpcId=cluster.vpc_id, TargetType="ip", IpAddressType=family, **port
        )["TargetGroups"]
        assert (group["TargetType"], group["IpAddressType"]) == ("ip", family)
        self.named = {"TargetGroupArn": group["TargetGroupArn"]}
        forward = {"DefaultActions": [{"Type": "forward", **self.named}], **port}
        elbv2.create_listener(LoadBalancerArn=balancer["LoadBalancerArn"], **forward)

    def register(self, address, port=8080, **more):
        self.elbv2.register_targets(**self.named, Targets=[{"Id": address, "Port": port, **more}])

    def described(self, **request):
        answer = self.elbv2.describe_target_health(**self.named, **request)
        return answer["TargetHealthDescriptions"]

    def states(self, **request):
        return [each["TargetHealth"]["State"] for each in self.described(**request)]


def admit(cluster, group, **source):
    source = source or {"UserIdGroupPairs": [{"GroupId": cluster.resource("sg:edge")}]}
    rule = {"IpProtocol": "tcp", "FromPort": 8000, "ToPort": 8999, **source}
    cluster.aws.ec2.authorize_security_group_ingress(
        GroupId=cluster.resource(f"sg:{group}"), IpPermissions=[rule]
    )


def test_an_address_is_a_target_on_each_of_its_ports(aws, cluster):
    group, address = Group(cluster), pods.add_pod_address(cluster, "node-1")
    for port in (8080, 8080, 8443, 9000):
        group.register(address, port)
    assert group.states() == ["unhealthy"] * 3
    admit(cluster, "nodes")
    assert group.states() == ["healthy", "healthy", "unhealthy"]
    pods.silence_address(cluster, address, 8080)
    assert group.states() == ["unhealthy", "healthy", "unhealthy"]
    pods.silence_address(cluster, address)
    aws.silence(cluster.machines["node-1"], 8443)
    assert group.states() == ["healthy", "unhealthy", "unhealthy"]

    gone = [{"Id": address}, {"Id": address, "Port": 8443}, {"Id": address, "Port": 9000}]
    aws.elbv2.deregister_targets(**group.named, Targets=gone)
    left = {"Id": address, "Port": 8080, "AvailabilityZone": "us-east-1a"}
    assert [each["Target"] for each in group.described()] == [left]
    assert group.states(Targets=[gone[1], left]) == ["unused", "healthy"]
    assert f"{address}:8080" in str(read_back(cluster)["network"])
    cluster.terminate(["node-1"])
    assert group.states() == ["unhealthy"]


def test_an_address_is_healthy_only_where_something_holds_it(cluster):
    group = Group(cluster)
    admit(cluster, "nodes")
    pods.assign(cluster, "node-1", "10.0.3.32/28")
    cluster.add_routes({"10.244.1.0/24": "node-1"})
    for address in ("10.0.3.11", "10.0.3.40", "10.0.3.48", "10.0.5.13"):
        group.register(address)
    for address in ("10.244.1.5", "10.244.2.5"):
        group.register(address, AvailabilityZone="all")
    assert group.states()[4] == "unhealthy"  # The load balancer's subnets have no such route yet.

    cluster.aws.ec2.create_route(
        RouteTableId=cluster.resource("rtb:public"),
        DestinationCidrBlock="10.244.1.0/24",
        InstanceId=cluster.machines["node-1"].instance_id,
    )
    assert group.states() == ["healthy", "healthy", "unhealthy", "unused", "healthy", "unhealthy"]


@pytest.mark.parametrize(
    ("address", "zone"),
    [
        *((address, None) for address in ("10.244.1.5", "10.0.99.1", "2001:db8::1", "i-0a")),
        *((address, "all") for address in ("10.0.3.11", "192.0.2.1")),
    ],
)
def test_a_bad_address_fails_the_whole_call(aws, cluster, address, zone):
    group, bad = Group(cluster), {"Id": address} | ({"AvailabilityZone": zone} if zone else {})
    with pytest.raises(ClientError, match="ValidationError"):
        aws.elbv2.register_targets(**group.named, Targets=[{"Id": "10.0.4.12"}, bad])
    assert group.states() == []


def test_a_branch_interface_has_its_own_groups(cluster):
    group = Group(cluster)
    for _ in range(2):
        group.register(pods.add_branch_address(cluster, "node-1", "pods"))
    admit(cluster, "nodes")
    assert group.states() == ["unhealthy"] * 2
    admit(cluster, "pods")
    assert group.states() == ["healthy"] * 2


def test_ipv6_addresses_are_targets_too(cluster):
    cluster.add_ipv6()
    pods.add_ipv6_range(cluster, "private-a", "2001:db8:0:3::/64")
    pods.assign(cluster, "node-1", "2001:db8:0:3::5", "2001:db8:0:3:1::/80")
    group = Group(cluster, "ipv6")
    for address in ("2001:db8:0:3::5", "2001:db8:0:3:1::7", "2001:db8:0:3::6"):
        group.register(address)
    admit(cluster, "nodes", IpRanges=[{"CidrIp": "0.0.0.0/0"}])
    assert group.states() == ["unhealthy"] * 3
    admit(cluster, "nodes", Ipv6Ranges=[{"CidrIpv6": "2001:db8::/64"}])
    assert group.states() == ["healthy", "healthy", "unhealthy"]


def test_interfaces_are_described_with_all_that_they_hold(aws, cluster):
    def found(name, *values):
        filters = [{"Name": "vpc-id", "Values": [cluster.vpc_id]}, {"Name": name, "Values": values}]
        return aws.ec2.describe_network_interfaces(Filters=filters)["NetworkInterfaces"]

    pods.assign(cluster, "node-1", "10.0.3.99", "10.0.3.32/28", "2001:db8::5", "2001:db8:1::/80")
    address = pods.add_branch_address(cluster, "node-1", "pods")
    node = cluster.machines["node-1"].instance_id
    [reservation] = aws.ec2.describe_instances(InstanceIds=[node])["Reservations"]
    first, trunk = reservation["Instances"][0]["NetworkInterfaces"]
    [by_ipv4] = found("addresses.private-ip-address", "10.0.3.99", "10.0.3.98")
    [by_ipv6] = found("ipv6-addresses.ipv6-address", "2001:db8::5")
    for each in (first, by_ipv4, by_ipv6):
        addresses = [a["PrivateIpAddress"] for a in each["PrivateIpAddresses"]]
        assert addresses == ["10.0.3.11", "10.0.3.99"]
        assert [a["Ipv6Address"] for a in each["Ipv6Addresses"]] == ["2001:db8::5"]
        assert each["Ipv4Prefixes"] == [{"Ipv4Prefix": "10.0.3.32/28"}]
        assert each["Ipv6Prefixes"] == [{"Ipv6Prefix": "2001:db8:1::/80"}]
        assert [g["GroupId"] for g in each["Groups"]] == [cluster.resource("sg:nodes")]
    [branch] = found("interface-type", "branch")
    assert (branch["PrivateIpAddress"], trunk["InterfaceType"]) == (address, "trunk")
    assert [tag["Value"] for tag in branch["TagSet"]] == [trunk["NetworkInterfaceId"]]
    assert [g["GroupId"] for g in branch["Groups"]] == [cluster.resource("sg:pods")]
    assert "Attachment" not in branch
