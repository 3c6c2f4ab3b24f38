"""IAM for the local AWS: a proxy that answers 403 to whatever the caller's policies do not allow.

A caller says who it is in its session token, which `iam_identity` makes. A call without such a
token is an administrator's.
"""

import threading
import traceback
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError

from harness import ACCOUNT, iam, iam_identity
from harness.iam_evaluator import Role
from harness.iam_requests import Request, requests
from rig import Json
from rig.clients import client
from rig.proxy import Call, Proxy, Reply, error_reply
from rig.vpc import Aws

# A resource that is gone has no tags and no VPC, so AWS probably denies a call that is allowed only
# by those. If this is False, such a call goes on and is answered "not found".
DENY_WHAT_IS_GONE = True

_CODES = {
    "ec2": "UnauthorizedOperation",
    "acm": "AccessDeniedException",
    "dynamodb": "AccessDeniedException",
    "events": "AccessDeniedException",
    "sns": "AuthorizationError",
    "wafv2": "AccessDeniedException",
}
_WHO_AM_I = "GetCallerIdentity"  # needs no permission


class Judge:
    """Reads policies from the ministack at `stack_url`, and tags and VPCs through `cloud`."""

    def __init__(self, stack_url: str, cloud: Aws) -> None:
        self.deny_what_is_gone = DENY_WHAT_IS_GONE
        self._cloud = cloud
        self._cloudformation, self._iam, self._sqs = (
            client(service, stack_url) for service in ("cloudformation", "iam", "sqs")
        )
        self._denials: list[str] = []
        self._roles: dict[str, Role] = {}
        self._managed: dict[str, list[Json]] = {}
        self._queue_policies: dict[str, str | None] = {}
        self._reading = threading.Lock()

    def reset(self) -> None:
        self.deny_what_is_gone = DENY_WHAT_IS_GONE
        self.forget_policies()
        self.take_denials()

    def forget_policies(self) -> None:
        """Policies are read once, so call this after changing one."""
        with self._reading:
            self._roles.clear()
            self._managed.clear()
            self._queue_policies.clear()

    def take_denials(self) -> list[str]:
        """What was denied since the last time, except for the sake of a resource that was gone."""
        taken, self._denials = self._denials, []
        return taken

    def role(self, token: str) -> Role:
        with self._reading:
            if token not in self._roles:
                self._roles[token] = self._read_role(*iam_identity.parse(token))
            return self._roles[token]

    def objection(self, call: Call) -> str | None:
        """Why the call is denied, if it is."""
        if not iam_identity.is_judged(call.token) or call.action == _WHO_AM_I:
            return None
        try:
            return self._objection(call)
        except Exception:  # nobody would see it on the proxy's thread
            self._denials.append(f"{call.action} could not be judged: {traceback.format_exc()}")
            return f"{call.action} could not be judged"

    def _objection(self, call: Call) -> str | None:
        role = self.role(call.token)
        for request in requests(call, self._cloud):
            if role.allows(request, self._resource_policy(request)):
                continue
            message = (
                f"User: {role.arn} is not authorized to perform: {request.action}"
                f" on resource: {request.resource}"
            )
            if not (request.gone and role.could_allow(request)):
                self._denials.append(f"{message}, with {dict(request.keys)}")
                return message
            if self.deny_what_is_gone:
                return message
        return None

    def _resource_policy(self, request: Request) -> str | None:
        if not request.resource.startswith("arn:aws:sqs:"):
            return None
        with self._reading:
            if request.resource not in self._queue_policies:
                name = request.resource.rpartition(":")[2]
                self._queue_policies[request.resource] = self._read_queue_policy(name)
            return self._queue_policies[request.resource]

    def _read_queue_policy(self, name: str) -> Any:
        try:
            url = self._sqs.get_queue_url(QueueName=name)["QueueUrl"]
        except ClientError:
            return None
        answer = self._sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
        return answer["Attributes"].get("Policy")

    def _read_role(self, stack: str | None, names: list[str]) -> Role:
        if stack is None:
            return self._read_named_role(*names)
        listed = self._cloudformation.describe_stack_resources(StackName=stack)["StackResources"]
        ids = {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in listed}
        statements = [s for name in names for s in iam.read_policy(self._iam, ids[name])]
        return Role(f"arn:aws:iam::{ACCOUNT}:role/has-{names[-1]}", statements)

    def _read_named_role(self, name: str) -> Role:
        role = self._iam.get_role(RoleName=name)["Role"]
        boundary = role.get("PermissionsBoundary", {}).get("PermissionsBoundaryArn")
        limit = iam.read_policy(self._iam, boundary) if boundary else None
        self._managed = self._managed or iam.read_policies(self._iam)
        return Role(role["Arn"], iam.read_role(self._iam, name, self._managed), limit)


class JudgedProxy(Proxy):
    def __init__(self, upstream_port: int, judge: Judge) -> None:
        self._judge = judge
        super().__init__(upstream_port)

    def exchange(self, call: Call, forward: Callable[[], Reply]) -> Reply | None:
        if objection := self._judge.objection(call):
            return error_reply(call, 403, _CODES.get(call.service, "AccessDenied"), objection)
        if call.action == _WHO_AM_I and iam_identity.is_judged(call.token):
            return _identity(self._judge.role(call.token), call.caller)
        return super().exchange(call, forward)


def _identity(role: Role, session: str) -> Reply:
    """STS names the role's session. ministack knows nothing of the token, and would say root."""
    arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/{role.arn.rpartition('/')[2]}/{session}"
    result = f"<{_WHO_AM_I}Result><Arn>{arn}</Arn></{_WHO_AM_I}Result>"
    body = f"<{_WHO_AM_I}Response>{result}</{_WHO_AM_I}Response>"
    return Reply(200, [("Content-Type", "text/xml")], body.encode())
