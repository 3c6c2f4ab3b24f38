"""Reads back what a deployed stack's policies allow."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from harness import FUNCTIONS
from harness.stack import Stack
from harness.template import logical_id
from rig import Json
from rig.proxy import Call

SET_WEB_ACL = "elasticloadbalancing:SetWebAcl"  # WAF calls it in its own caller's name
# What AWS says that each of WAF's calls may need besides.
_CHECKED_BY_WAF = {
    "wafv2:AssociateWebACL": (SET_WEB_ACL, "elasticloadbalancing:CreateWebACLAssociation"),
    "wafv2:DisassociateWebACL": (SET_WEB_ACL, "elasticloadbalancing:DeleteWebACLAssociation"),
    "wafv2:GetWebACLForResource": ("wafv2:GetWebACL", "elasticloadbalancing:GetLoadBalancerWebACL"),
}


def role_statements(stack: Stack, function: str) -> list[Json]:
    """The statements of a function's role, inline and attached."""
    return read_role(stack.site.client("iam"), stack.resources[logical_id(function, "Role")])


def policy_statements(stack: Stack, arn: str) -> list[Json]:
    return read_policy(stack.site.client("iam"), arn)


def read_role(client: Any, role: str, known: Mapping[str, list[Json]] | None = None) -> list[Json]:
    """`known` has the statements of managed policies that need not be read, by ARN."""
    statements = []
    for name in client.list_role_policies(RoleName=role)["PolicyNames"]:
        statements += _statements(
            client.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]
        )
    for policy in client.list_attached_role_policies(RoleName=role)["AttachedPolicies"]:
        arn = policy["PolicyArn"]
        statements += (known or {}).get(arn) or read_policy(client, arn)
    return statements


def read_policies(client: Any) -> dict[str, list[Json]]:
    """The statements of the account's own managed policies, by ARN, in one call."""
    details = client.get_account_authorization_details(Filter=["LocalManagedPolicy"])
    return {
        policy["Arn"]: _statements(version["Document"])
        for policy in details["Policies"]
        for version in policy["PolicyVersionList"]
        if version["IsDefaultVersion"]
    }


def read_policy(client: Any, arn: str) -> list[Json]:
    current = client.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
    version = client.get_policy_version(PolicyArn=arn, VersionId=current)
    return _statements(version["PolicyVersion"]["Document"])


def allowed(statements: Iterable[Json]) -> set[str]:
    return {action for s in statements if s["Effect"] == "Allow" for action in s["Action"]}


def action(call: Call) -> str:
    """A recorded call, as IAM names it."""
    service = "elasticloadbalancing" if call.service in ("elb", "elbv2") else call.service
    return permission(f"{service}:{call.action}")


def permission(operation: str) -> str:
    """SQS judges a batch by the action for a single message."""
    return operation.removesuffix("Batch") if operation.startswith("sqs:") else operation


def granted(stack: Stack) -> set[tuple[str, str]]:
    """Each function, with each action that its role allows."""
    return {(f, action) for f in FUNCTIONS for action in allowed(role_statements(stack, f))}


def used(calls: Iterable[Call]) -> set[tuple[str, str]]:
    """Each function, with each action that it needed for these calls."""
    own = [call for call in calls if call.caller in FUNCTIONS]
    through_waf = {(c.caller, more) for c in own for more in _CHECKED_BY_WAF.get(action(c), ())}
    return {(call.caller, action(call)) for call in own} | through_waf


def _statements(document: Any) -> list[Json]:
    """With `Action` and `Resource` always lists."""
    statements = (json.loads(document) if isinstance(document, str) else document)["Statement"]
    return [
        s | {key: [s[key]] for key in ("Action", "Resource") if isinstance(s[key], str)}
        for s in statements
    ]
