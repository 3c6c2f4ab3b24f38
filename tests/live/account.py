"""The account that a run may use: its clients, and whether it is AWS or a local stand-in."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from live import LiveError
from rig import Json

AWS_ERRORS = (BotoCoreError, ClientError)
_SERVICES = (
    *("acm", "cloudformation", "ec2", "elb", "elbv2", "events", "iam"),
    *("lambda", "logs", "s3", "sqs", "ssm", "sts"),
)
_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Account:
    """Exists only if the credentials are those of the account that the user named."""

    def __init__(self, named: str) -> None:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        if not session.region_name:
            raise LiveError("no region is set: set AWS_REGION, for example to us-east-1")
        self.id, self.region = named, str(session.region_name)
        self._clients = {name: session.client(name, config=_config()) for name in _SERVICES}
        self.rehearsal = is_rehearsal({n: c.meta.endpoint_url for n, c in self._clients.items()})
        try:
            identity = self.client("sts").get_caller_identity()
        except AWS_ERRORS as error:
            raise LiveError(
                f"cannot tell whose credentials these are ({error}): sign in to account {named}"
            ) from error
        if identity["Account"] != named:
            raise LiveError(
                f"ACCOUNT is {named}, but the credentials are for account {identity['Account']}"
                f" ({identity['Arn']}): set AWS_PROFILE to a profile of {named}"
            )
        self.caller: str = identity["Arn"]
        self.caller_id: str = identity["UserId"]
        self.partition = self.caller.split(":")[1]

    def client(self, service: str) -> Any:
        return self._clients[service]

    def client_as(self, service: str, credentials: Json) -> Any:
        """A client of the same endpoint, with the credentials that AssumeRole gave."""
        session = boto3.Session(
            aws_access_key_id=credentials["AccessKeyId"],
            aws_secret_access_key=credentials["SecretAccessKey"],
            aws_session_token=credentials["SessionToken"],
            region_name=self.region,
        )
        endpoint = self.client(service).meta.endpoint_url
        return session.client(service, endpoint_url=endpoint, config=_config())

    def listing(self, service: str, operation: str, key: str, **request: Any) -> list[Json]:
        """The items of every page."""
        pages = self.client(service).get_paginator(operation).paginate(**request)
        return [item for page in pages for item in page.get(key, [])]


def is_rehearsal(endpoints: Mapping[str, str]) -> bool:
    """True if all are on loopback, and false if all are AWS's. Anything else is refused.

    In a mixture, a local STS could vouch for calls that go to some real account.
    """
    hosts = {service: urlsplit(url).hostname or "" for service, url in endpoints.items()}
    if all(host in _LOOPBACK for host in hosts.values()):
        return True
    for service, host in hosts.items():
        if not host.endswith(_AWS_DOMAINS):
            raise LiveError(
                f"the endpoint of {service} is {endpoints[service]}, but all must be AWS's or all"
                " on loopback: unset AWS_ENDPOINT_URL*, and any endpoint_url in the profile"
            )
    return False


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _config() -> Any:
    attempts = int(os.environ.get("AWS_MAX_ATTEMPTS", "8"))
    # An invocation may take the function's 90 seconds.
    return Config(retries={"mode": "standard", "total_max_attempts": attempts}, read_timeout=120)
