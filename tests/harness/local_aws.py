"""The local AWS: ministack, and moto for EC2, ELB, ACM and WAF, each behind a recording proxy."""

import json
import os
import zlib
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.faults import Fault, FaultyProxy, Interference
from harness.iam_judge import Judge
from harness.ministack import Ministack
from harness.process import wait_for
from harness.stack import Site, Stack
from rig import Json, RigError, alb_snapshot, snapshot
from rig.moto import SEED_HEADER, Moto
from rig.proxy import Call
from rig.vpc import Aws, Machine, Vpc


class LocalSite(Site):
    """ACM and WAF are moto's too, because its load balancers know only its certificates."""

    def environment(self, caller: str) -> dict[str, str]:
        urls = {f"AWS_ENDPOINT_URL_{service}": self.cloud_url for service in ("ACM", "WAFV2")}
        return super().environment(caller) | urls


class LocalAws(Aws):
    """`ec2`, `elb`, `elbv2` and so on are clients of moto, neither recorded nor judged."""

    def __init__(self, scratch: Path, cleanup: ExitStack) -> None:
        if os.environ.get("AWS_EC2_METADATA_DISABLED") != "true":
            raise RigError("call scrub_environment first, or boto3 looks for real credentials")
        self.ministack = Ministack(scratch, cleanup, scratch / "ministack.log")
        self._moto = Moto(scratch, cleanup)
        super().__init__(self._moto.url)
        self.logs = scratch
        self.calls: list[Call] = []
        self.history: list[Call] = []  # like `calls`, but only `reset` clears it
        self.kept: tuple[Json, Stack] | None = None  # a stack that tests share, by its parameters
        # Asked before each call that a program makes. It may also sleep, or kill the caller.
        self.interfere: Interference = lambda _call: None
        self.iam = Judge(self.ministack.url, self)
        self._cloud, stack = proxies = [
            FaultyProxy(port, self.iam, self._intercept)
            for port in (self._moto.port, self.ministack.port)
        ]
        for proxy in proxies:
            proxy.calls = self.calls
            cleanup.callback(proxy.server_close)
            cleanup.callback(proxy.shutdown)
        self.site = LocalSite(
            self.ministack, self._cloud.url, stack.url, self._log, self.iam.forget_policies
        )
        self._requests: Counter[str] = Counter()
        for client in (self.ec2, self.acm):
            client.meta.events.register("provide-client-params", self._fix_ids)
            client.meta.events.register("before-call", _send_seed)
        self._moto.wait_until_ready()
        self.ministack.wait_until_ready()
        self._open_account()

    def reset(self, logs: Path) -> None:
        """Start again with an empty account. Programs deployed from now on log to `logs`."""
        self.interfere = lambda _call: None
        self.kept = None
        self.delay(0)
        self.ministack.reset()
        # The next stack's queues have the same names, so a long poll would take their messages.
        wait_for("calls to end", lambda: all(call.end for call in self.history))
        self._moto.reset()
        self.iam.reset()
        self._open_account()
        self.calls.clear()
        self.history.clear()
        self.logs = logs

    def writes(self) -> list[str]:
        """The EC2, ELB and WAF writes since `calls` was cleared, such as `ec2:CreateRoute`."""
        return [f"{c.service}:{c.action}" for c in self.calls if c.cloud and c.mutating]

    def silence(self, machine: Machine, *ports: int) -> None:
        """Make it fail health checks on these ports. With none, it answers on all again."""
        self._moto.silence(machine.instance_id, ports)

    def delay(self, seconds: float) -> None:
        """Add this to each call that a program makes to EC2 or ELB."""
        self._cloud.latency = seconds

    def expect_no_denials(self) -> None:
        if denials := self.iam.take_denials():
            raise RigError("\n".join(["IAM denied these calls:", *dict.fromkeys(denials)]))

    def _intercept(self, call: Call) -> Fault | None:
        self.history.append(call)
        return self.interfere(call)

    def _log(self, program: str) -> Path:
        return self.logs / f"{program}.log"

    def _open_account(self) -> None:
        self._requests.clear()
        self.ec2.describe_vpcs()  # moto makes its default VPC on first use, with random ids

    def _fix_ids(self, params: Json, model: Any, context: Json, **_: Any) -> None:
        """Make the id of what the harness creates depend only on the request, for events/."""
        if not model.name.startswith("Describe"):
            request = model.name + json.dumps(params, sort_keys=True)
            self._requests[request] += 1
            context["seed"] = zlib.crc32(f"{request}{self._requests[request]}".encode())


def _send_seed(params: Json, context: Json, **_: Any) -> None:
    if "seed" in context:
        params["headers"][SEED_HEADER] = str(context["seed"])


def read_back(vpc: Vpc) -> Json:
    """The load balancers, security groups and routes in AWS, with names in place of ids."""
    found = snapshot.read_aws(vpc) | snapshot.present(application=alb_snapshot.balancers(vpc))
    return snapshot.normalise(found, vpc.names)
