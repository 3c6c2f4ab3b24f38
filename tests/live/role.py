"""The role that the experiments on IAM act as. It can change only what has the run's tag."""

import json

from botocore.exceptions import ClientError

from live import LiveError
from live.account import error_code
from live.run import TAG, Run
from rig import Json

TURNING_OFF = {
    "StringEqualsIgnoreCaseIfExists": {
        "ec2:Attribute": "SourceDestCheck",
        "ec2:Attribute/SourceDestCheck": "false",
    }
}


def assume_new_role(run: Run) -> Json:
    """Make the role, which only the caller may assume, and give its credentials."""
    account, iam = run.account, run.account.client("iam")
    trust = {
        "Effect": "Allow",
        "Action": "sts:AssumeRole",
        "Principal": {"AWS": f"arn:{account.partition}:iam::{account.id}:root"},
        "Condition": {"StringEquals": {"aws:userid": account.caller_id}},
    }
    arn = iam.create_role(
        RoleName=run.name, AssumeRolePolicyDocument=_document([trust]), Tags=run.tags()
    )["Role"]["Arn"]
    policy = _document(_statements(run))
    iam.put_role_policy(RoleName=run.name, PolicyName="experiments", PolicyDocument=policy)
    run.pause(20)
    for _ in run.attempts(minutes=2):  # STS learns of a new role late.
        try:
            session = account.client("sts").assume_role(RoleArn=arn, RoleSessionName=run.name)
            return dict(session["Credentials"])
        except ClientError as error:
            if error_code(error) != "AccessDenied":
                raise
    raise LiveError(f"{account.caller} may not assume {arn}: allow it sts:AssumeRole")


def _statements(run: Run) -> list[Json]:
    """The same kinds of condition as in template.yaml, so that a finding holds for it too."""
    tagged = {"StringEquals": {f"aws:ResourceTag/{TAG}": run.name}}
    elb, ec2 = "elasticloadbalancing", f"arn:{run.account.partition}:ec2:{run.account.region}:*"
    return [
        _allow(["ec2:Describe*", "ec2:GetSecurityGroupsForVpc"]),
        {"Effect": "Deny", "Action": "ec2:DescribeAvailabilityZones", "Resource": "*"},
        _allow(
            ["iam:CreateServiceLinkedRole"],
            {"StringEquals": {"iam:AWSServiceName": f"{elb}.amazonaws.com"}},
        ),
        _allow(
            [f"{elb}:CreateLoadBalancer"], {"StringEquals": {f"aws:RequestTag/{TAG}": run.name}}
        ),
        _allow([f"{elb}:AddTags"], {"StringEquals": {f"{elb}:CreateAction": "CreateLoadBalancer"}}),
        _allow(
            [f"{elb}:ConfigureHealthCheck", f"{elb}:DeleteTargetGroup", "ec2:DeleteSecurityGroup"],
            tagged,
        ),
        _allow(["ec2:ModifyInstanceAttribute"], tagged | TURNING_OFF, f"{ec2}:instance/*"),
        _allow(
            ["ec2:ModifyNetworkInterfaceAttribute"],
            tagged | TURNING_OFF,
            f"{ec2}:network-interface/*",
        ),
    ]


def _allow(actions: list[str], condition: Json | None = None, resource: str = "*") -> Json:
    statement = {"Effect": "Allow", "Action": actions, "Resource": resource}
    return statement | ({"Condition": condition} if condition else {})


def _document(statements: list[Json]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})
