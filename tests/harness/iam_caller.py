"""Lets a test make calls as a role, and see what IAM says."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import boto3
from botocore.exceptions import ClientError

from harness import iam_identity
from harness.local_aws import LocalAws
from harness.stack import Stack
from harness.template import logical_id
from rig import Json, RigError

_TRUST = {
    "Effect": "Allow",
    "Action": "sts:AssumeRole",
    "Principal": {"Service": "ec2.amazonaws.com"},
}


def document(statements: list[Json]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class Caller:
    def __init__(self, aws: LocalAws, token: str) -> None:
        self._aws, self._token = aws, token
        self.role = aws.iam.role(token)

    @classmethod
    def function(cls, aws: LocalAws, stack: Stack, function: str) -> "Caller":
        return cls(aws, iam_identity.of_role(stack.resources[logical_id(function, "Role")]))

    @classmethod
    def with_policies(cls, aws: LocalAws, stack: Stack, *logical_ids: str) -> "Caller":
        return cls(aws, iam_identity.with_policies(stack.name, *logical_ids))

    @classmethod
    def new_role(
        cls, aws: LocalAws, name: str, statements: list[Json], attached: Iterable[str] = ()
    ) -> "Caller":
        """Makes a role with these statements, and with the managed policies of these ARNs."""
        client = aws.site.client("iam")
        client.create_role(RoleName=name, AssumeRolePolicyDocument=document([_TRUST]))
        client.put_role_policy(RoleName=name, PolicyName=name, PolicyDocument=document(statements))
        for arn in attached:
            client.attach_role_policy(RoleName=name, PolicyArn=arn)
        return cls(aws, iam_identity.of_role(name))

    def client(self, service: str) -> Any:
        site = self._aws.site
        cloud = service in ("ec2", "elb", "elbv2", "autoscaling", "acm", "wafv2")
        return _client(service, site.cloud_url if cloud else site.stack_url, self._token)

    def may(self, operation: str, **request: Any) -> bool:
        """Makes a call such as `ec2.create_route`. Only IAM may refuse it."""
        service, _, method = operation.partition(".")
        self._aws.expect_no_denials()
        try:
            getattr(self.client(service), method)(**request)
        except ClientError as error:
            denials = self._aws.iam.take_denials()
            if "is not authorized" not in str(error):
                raise RigError("\n".join([str(error), *denials])) from error
            return False
        return True


@cache
def _client(service: str, url: str, token: str) -> Any:
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "dummy"}
    return boto3.client(service, endpoint_url=url, aws_session_token=token, **keys)
