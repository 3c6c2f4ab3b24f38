"""Finds what a run has made, by its name, its tag and its VPC, and knows how to delete each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from botocore.exceptions import ClientError

from live import LiveError, view
from live.account import AWS_ERRORS
from live.run import TAG, Run
from rig import Json


@dataclass(frozen=True)
class Leftover:
    what: str
    delete: Callable[[], object]
    unseen: str | None = None  # why it could not be looked for


def find(run: Run) -> list[Leftover]:
    """Everything, in the order of deletion. A kind that cannot be listed counts as left."""
    finder = _Finder(run)
    tied_to_the_vpc = [
        *_list("the stack", finder.stack),  # first, or its functions would repair the rest
        *_list("instances", finder.instances),
        *_list("Classic load balancers", finder.classic_balancers),
        *_list("Network and Application load balancers", finder.v2_balancers),
        *_list("target groups", finder.target_groups),
        *_list("security groups", finder.security_groups),
        *_list("subnets", finder.subnets),
        *_list("route tables", finder.route_tables),
        *_list("internet gateways", finder.gateways),
    ]
    vpcs = _list("VPCs", finder.vpcs)
    if tied_to_the_vpc:  # AWS would let the VPC go before a target group, which is found by it.
        vpcs = [Leftover(vpc.what, partial(_refuse, "it goes last")) for vpc in vpcs]
    return [
        *tied_to_the_vpc,
        *vpcs,
        *_list("certificates", finder.certificates),
        *_list("the role", finder.role),
        *_list("the bucket", finder.bucket),
    ]


def _list(kind: str, finder: Callable[[], Iterator[Leftover]]) -> list[Leftover]:
    try:
        return list(finder())
    except AWS_ERRORS as error:
        return [Leftover(kind, partial(_refuse, f"perhaps; could not look: {error}"), str(error))]


def _refuse(reason: str) -> None:
    raise LiveError(reason)


def _unless_absent(call: Callable[[], Json], *signs: str) -> Json | None:
    """None if AWS answers with an error whose code or message has one of these."""
    try:
        return call()
    except ClientError as error:
        if any(sign in str(error) for sign in signs):
            return None
        raise


class _Finder:
    def __init__(self, run: Run) -> None:
        self._run, self._account = run, run.account
        self._ec2, self._elb, self._elbv2 = map(run.account.client, ("ec2", "elb", "elbv2"))

    def stack(self) -> Iterator[Leftover]:
        client, name = self._account.client("cloudformation"), self._run.name

        def delete(stack: Json) -> None:
            if stack["StackStatus"] != "DELETE_IN_PROGRESS":
                client.delete_stack(StackName=name)
            _refuse(f"it is {stack['StackStatus']} {stack.get('StackStatusReason') or ''}".strip())

        found = _unless_absent(partial(client.describe_stacks, StackName=name), "does not exist")
        for stack in found["Stacks"] if found else []:
            if stack["StackStatus"] != "DELETE_COMPLETE":
                yield Leftover(f"stack {name}", partial(delete, stack))

    def instances(self) -> Iterator[Leftover]:
        for reservation in self._tagged("describe_instances", "Reservations"):
            for instance in reservation["Instances"]:
                if instance["State"]["Name"] != "terminated":
                    ids = [instance["InstanceId"]]
                    terminate = partial(self._ec2.terminate_instances, InstanceIds=ids)
                    yield Leftover(f"instance {ids[0]}", terminate)

    def classic_balancers(self) -> Iterator[Leftover]:
        for vpc in self._vpc_ids():
            for balancer in view.classic_balancers(self._account, vpc):
                name = balancer["LoadBalancerName"]
                delete = partial(self._elb.delete_load_balancer, LoadBalancerName=name)
                yield Leftover(f"Classic load balancer {name}", delete)

    def v2_balancers(self) -> Iterator[Leftover]:
        for vpc in self._vpc_ids():
            for balancer in view.v2_balancers(self._account, vpc):
                arn = balancer["LoadBalancerArn"]
                delete = partial(self._elbv2.delete_load_balancer, LoadBalancerArn=arn)
                kind = balancer["Type"].capitalize()
                yield Leftover(f"{kind} load balancer {balancer['LoadBalancerName']}", delete)

    def target_groups(self) -> Iterator[Leftover]:
        for vpc in self._vpc_ids():
            for group in view.target_groups(self._account, vpc):
                arn = group["TargetGroupArn"]
                delete = partial(self._elbv2.delete_target_group, TargetGroupArn=arn)
                yield Leftover(f"target group {group['TargetGroupName']}", delete)

    def security_groups(self) -> Iterator[Leftover]:
        def delete(group: Json) -> None:
            # A group cannot go while a rule names it, and two may name each other.
            for key, revoke in (
                ("IpPermissions", self._ec2.revoke_security_group_ingress),
                ("IpPermissionsEgress", self._ec2.revoke_security_group_egress),
            ):
                if rules := [rule for rule in group[key] if rule.get("UserIdGroupPairs")]:
                    revoke(GroupId=group["GroupId"], IpPermissions=rules)
            self._ec2.delete_security_group(GroupId=group["GroupId"])

        for vpc in self._vpc_ids():
            for group in view.security_groups(self._account, vpc):
                yield Leftover(f"security group {group['GroupId']}", partial(delete, group))

    def subnets(self) -> Iterator[Leftover]:
        for subnet in self._tagged("describe_subnets", "Subnets"):
            delete = partial(self._ec2.delete_subnet, SubnetId=subnet["SubnetId"])
            yield Leftover(f"subnet {subnet['SubnetId']}", delete)

    def route_tables(self) -> Iterator[Leftover]:
        def delete(table: Json) -> None:
            for association in table["Associations"]:
                self._ec2.disassociate_route_table(
                    AssociationId=association["RouteTableAssociationId"]
                )
            self._ec2.delete_route_table(RouteTableId=table["RouteTableId"])

        for table in self._tagged("describe_route_tables", "RouteTables"):
            yield Leftover(f"route table {table['RouteTableId']}", partial(delete, table))

    def gateways(self) -> Iterator[Leftover]:
        def delete(gateway: Json) -> None:
            named = {"InternetGatewayId": gateway["InternetGatewayId"]}
            for attachment in gateway.get("Attachments", []):
                self._ec2.detach_internet_gateway(**named, VpcId=attachment["VpcId"])
            self._ec2.delete_internet_gateway(**named)

        for gateway in self._tagged("describe_internet_gateways", "InternetGateways"):
            what = f"internet gateway {gateway['InternetGatewayId']}"
            yield Leftover(what, partial(delete, gateway))

    def vpcs(self) -> Iterator[Leftover]:
        for vpc in self._vpc_ids():
            yield Leftover(f"VPC {vpc}", partial(self._ec2.delete_vpc, VpcId=vpc))

    def certificates(self) -> Iterator[Leftover]:
        acm = self._account.client("acm")
        for found in self._account.listing("acm", "list_certificates", "CertificateSummaryList"):
            if found.get("DomainName") == self._run.cluster:
                arn = found["CertificateArn"]
                delete = partial(acm.delete_certificate, CertificateArn=arn)
                yield Leftover(f"certificate {arn}", delete)

    def role(self) -> Iterator[Leftover]:
        iam, name = self._account.client("iam"), self._run.name

        def delete() -> None:
            for policy in iam.list_role_policies(RoleName=name)["PolicyNames"]:
                iam.delete_role_policy(RoleName=name, PolicyName=policy)
            iam.delete_role(RoleName=name)

        if _unless_absent(partial(iam.get_role, RoleName=name), "NoSuchEntity"):
            yield Leftover(f"role {name}", delete)

    def bucket(self) -> Iterator[Leftover]:
        s3 = self._account.client("s3")
        ours = {"Bucket": self._run.bucket, "ExpectedBucketOwner": self._account.id}

        def delete(contents: list[Json]) -> None:
            for item in contents:
                s3.delete_object(**ours, Key=item["Key"])
            s3.delete_bucket(**ours)

        if found := _unless_absent(partial(s3.list_objects_v2, **ours), "NoSuchBucket"):
            yield Leftover(f"bucket {self._run.bucket}", partial(delete, found.get("Contents", [])))

    def _vpc_ids(self) -> list[str]:
        return [vpc["VpcId"] for vpc in self._tagged("describe_vpcs", "Vpcs")]

    def _tagged(self, operation: str, key: str) -> list[Json]:
        ours = [{"Name": f"tag:{TAG}", "Values": [self._run.name]}]
        return self._account.listing("ec2", operation, key, Filters=ours)
