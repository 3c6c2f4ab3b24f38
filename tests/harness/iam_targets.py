"""Resources for tests of permissions to aim at, each with the tags that it is given."""

from collections.abc import Mapping

from rig import Json
from rig.vpc import Vpc

Tags = Mapping[str, str]


def pairs(tags: Tags) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in {"Name": "test", **tags}.items()]


def new_classic(vpc: Vpc, name: str, tags: Tags) -> Json:
    """The request that makes a Classic load balancer."""
    return {
        "LoadBalancerName": name,
        "Listeners": [{"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 30080}],
        "Subnets": [vpc.resource("subnet:public-a")],
        "SecurityGroups": [vpc.resource("sg:edge")],
        "Tags": pairs(tags),
    }


def classic(vpc: Vpc, name: str, tags: Tags) -> Json:
    """Makes one, and gives the parameter that names it."""
    vpc.aws.elb.create_load_balancer(**new_classic(vpc, name, tags))
    return {"LoadBalancerName": name}


def network(vpc: Vpc, name: str, group_name: str, tags: Tags) -> tuple[Json, Json, Json]:
    """Makes a load balancer, an untagged listener and a target group. Gives what names each."""
    elbv2, subnets = vpc.aws.elbv2, [vpc.resource("subnet:public-a")]
    made = elbv2.create_load_balancer(Name=name, Type="network", Subnets=subnets, Tags=pairs(tags))
    balancer = {"LoadBalancerArn": made["LoadBalancers"][0]["LoadBalancerArn"]}
    made = elbv2.create_target_group(
        Name=group_name, Protocol="TCP", Port=443, VpcId=vpc.vpc_id, Tags=pairs(tags)
    )
    group = {"TargetGroupArn": made["TargetGroups"][0]["TargetGroupArn"]}
    made = elbv2.create_listener(
        **balancer, Protocol="TCP", Port=443, DefaultActions=[{"Type": "forward", **group}]
    )
    return balancer, {"ListenerArn": made["Listeners"][0]["ListenerArn"]}, group


def rule(group_id: str) -> Json:
    """The request that opens a port of a security group, or closes it."""
    ranges = [{"CidrIp": "192.0.2.0/24"}]
    permission = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": ranges}
    return {"GroupId": group_id, "IpPermissions": [permission]}


def route(table_id: str, instance_id: str) -> Json:
    return {
        "RouteTableId": table_id,
        "DestinationCidrBlock": "10.244.9.0/24",
        "InstanceId": instance_id,
    }


def events(bus: str, *sources: str) -> Json:
    entry = {"EventBusName": bus, "DetailType": "Test", "Detail": "{}"}
    return {"Entries": [entry | {"Source": source} for source in sources]}
