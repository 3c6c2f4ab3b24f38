"""CloudTrail for the local AWS, which has none: the event that tells of a call to EC2, ELB or WAF.

Nothing is put on the bus unasked, so a test decides whether an event is prompt, late, repeated or
lost. An event has the call's parameters, and none of its answer.
"""

import base64
import json
import uuid
from collections.abc import Mapping
from functools import cache
from typing import Any

from harness import ACCOUNT, FUNCTIONS, events, iam
from harness.local_aws import LocalAws
from harness.stack import Stack
from harness.template import logical_id
from rig import Json, clients
from rig.host import REGION
from rig.proxy import Call

_SESSION = "laptop"
_PEER_LISTS = ("groups", "ipRanges", "ipv6Ranges", "prefixListIds")
_client = cache(clients.client)


def session_arn(role: str, session: str = _SESSION) -> str:
    return f"arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{session}"


def by_hand(aws: LocalAws, role: str, operation: str, **request: Any) -> Json:
    """Make a call such as `ec2.delete_route` as a role that may do anything, and give its event."""
    service, _, method = operation.partition(".")
    getattr(_client(service, aws.site.cloud_url), method)(**request)
    call = next(c for c in reversed(aws.history) if c.cloud and c.caller not in FUNCTIONS)
    role_id = "AROA" + base64.b32encode(uuid.uuid5(uuid.NAMESPACE_URL, role).bytes).decode()[:17]
    return _event(call, _identity(role, role_id, _SESSION))


def close_port(aws: LocalAws, role: str, group: str, port: int) -> Json:
    """Revoke by hand a group's rules for one port, and give the event."""
    [found] = aws.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    rules = [rule for rule in found["IpPermissions"] if rule.get("FromPort") == port]
    operation = "ec2.revoke_security_group_ingress"
    return by_hand(aws, role, operation, GroupId=group, IpPermissions=rules)


def of_own_writes(aws: LocalAws, stack: Stack) -> list[Json]:
    """The events of the functions' writes since `aws.calls` was last cleared."""

    @cache
    def identity(function: str) -> Json:
        name = stack.resources[logical_id(function, "Role")]
        role = stack.site.client("iam").get_role(RoleName=name)["Role"]
        return _identity(name, role["RoleId"], stack.resources[logical_id(function, "Function")])

    writes = (c for c in aws.calls if c.cloud and c.mutating and c.caller in FUNCTIONS)
    return [_event(call, identity(call.caller)) for call in writes]


def _identity(role: str, role_id: str, session: str) -> Json:
    issuer = {
        "type": "Role",
        "principalId": role_id,
        "arn": f"arn:aws:iam::{ACCOUNT}:role/{role}",
        "accountId": ACCOUNT,
        "userName": role,
    }
    return {
        "type": "AssumedRole",
        "principalId": f"{role_id}:{session}",
        "arn": session_arn(role, session),
        "accountId": ACCOUNT,
        "sessionContext": {"sessionIssuer": issuer},
    }


def _event(call: Call, identity: Json) -> Json:
    is_ec2, request_id = call.service == "ec2", str(uuid.uuid4())
    service = iam.action(call).partition(":")[0]
    event = events.envelope(f"aws.{service}", "AWS API Call via CloudTrail", {})
    answer = {"requestId": request_id, "_return": True} if is_ec2 and not call.error else None
    event["detail"] = {
        "eventVersion": "1.10",
        "userIdentity": identity,
        "eventTime": event["time"],
        "eventSource": f"{service}.amazonaws.com",
        "eventName": call.action,
        "awsRegion": REGION,
        "sourceIPAddress": "203.0.113.10",
        **({"errorCode": call.error} if call.error else {}),
        "requestParameters": _parameters(call.parameters or json.loads(call.body), is_ec2),
        "responseElements": answer,
        "requestID": request_id,
        "eventID": str(uuid.uuid4()),
        "readOnly": False,
        "eventType": "AwsApiCall",
        "managementEvent": True,
        "recipientAccountId": ACCOUNT,
        "eventCategory": "Management",
    }
    return event


def _parameters(form: Mapping[str, str], is_ec2: bool) -> Any:
    """`A.1.B=x` becomes {"a": {"items": [{"b": "x"}]}} for EC2. ELB's lists have no `items`."""
    tree: Json = {}
    for name, value in form.items():
        if name not in ("Action", "Version"):
            *path, leaf = (s[0].lower() + s[1:] for s in name.split(".") if s != "member")
            branch = tree
            for step in path:
                branch = branch.setdefault(step, {})
            is_port = leaf.lower().endswith("port") and value.lstrip("-").isdigit()
            branch[leaf] = int(value) if is_port else value

    def shaped(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if node and all(map(str.isdigit, node)):
            items = [shaped(node[index]) for index in sorted(node, key=int)]
            return {"items": items} if is_ec2 else items
        empty: Json = {name: {} for name in _PEER_LISTS if "ipProtocol" in node}
        return empty | {name: shaped(value) for name, value in node.items()}

    return shaped(tree)
