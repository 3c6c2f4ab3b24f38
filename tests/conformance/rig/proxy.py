"""The controller's only way to AWS: forwards each call to moto, logs it, and can delay it."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qs, urlsplit
from xml.sax.saxutils import escape

from rig import Json
from rig.wire import Answer, Connection, Request, Server
from rig.wire import Reply as Reply

_CLOUD_SERVICES = ("ec2", "elb", "elbv2", "acm", "wafv2")
_READ = re.compile(r"Describe|Get|List|BatchGet|TransactGet|Query|Scan|Receive|GET|HEAD")
_ERROR_CODE = re.compile(rb'<Code>([^<]+)</Code>|"__type":\s*"([^"]+)"')
_SCOPE = re.compile(r"=([^/]+)/\d+/[^/]+/([^/]+)/aws4_request")


@dataclass
class Call:
    service: str
    action: str
    mutating: bool
    start: float
    caller: str  # the access key id
    parameters: dict[str, str]  # of a form-encoded call, as EC2's and ELB's are
    end: float | None = None
    error: str | None = None
    token: str = ""  # the session token
    body: str = ""  # of a JSON call

    @property
    def cloud(self) -> bool:
        """True for EC2, ELB, ACM and WAF, false for a controller's own queues and tables."""
        return self.service in _CLOUD_SERVICES


def error_reply(call: Call, status: int, code: str, message: str) -> Reply:
    """An error in the protocol of the call: JSON, EC2's XML, or the other services' XML."""
    if not call.parameters:
        body = json.dumps({"__type": code, "message": message})
        return Reply(status, [("Content-Type", "application/x-amz-json-1.0")], body.encode())
    error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    if call.service == "ec2":
        body = f"<Response><Errors>{error}</Errors></Response>"
    else:
        body = f"<ErrorResponse>{error}</ErrorResponse>"
    return Reply(status, [("Content-Type", "text/xml")], body.encode())


def count(calls: Sequence[Call]) -> Json:
    return {
        "reads": sum(call.cloud and not call.mutating for call in calls),
        "writes": sum(call.cloud and call.mutating for call in calls),
        "other": sum(not call.cloud for call in calls),
        "actions": dict(Counter(f"{call.service}:{call.action}" for call in calls)),
    }


class Proxy(Server):
    def __init__(self, upstream_port: int) -> None:
        super().__init__(0, self._connect)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = upstream_port
        self.latency = 0.0
        self.calls: list[Call] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def exchange(self, call: Call, forward: Callable[[], Reply]) -> Reply | None:
        """The answer to a call, or None to hang up without one."""
        if self.latency:
            time.sleep(self.latency)
        return forward()

    def last_activity(self, *, writes_only: bool = False) -> float:
        """When EC2 or load balancing last answered, or now if a call is under way."""
        now = time.monotonic()
        calls = (call for call in self.calls if call.cloud and (call.mutating or not writes_only))
        return max((call.end or now for call in calls), default=0.0)

    @contextmanager
    def _connect(self) -> Iterator[Answer]:
        """Each connection to the proxy has one of its own upstream."""
        with closing(Connection(self.upstream)) as upstream:
            yield partial(self._forward, upstream)

    def _forward(self, upstream: Connection, request: Request) -> Reply | None:
        call = _identify(request)
        self.calls.append(call)
        try:
            # Host is kept, so that the queue URLs that are handed out lead back through the proxy.
            reply = self.exchange(call, lambda: upstream.ask(request))
            if reply and reply.status >= 400:
                code = _ERROR_CODE.search(reply.body)
                call.error = (code[1] or code[2]).decode() if code else str(reply.status)
            return reply
        finally:
            call.end = time.monotonic()


def _identify(request: Request) -> Call:
    headers, body = request.headers, request.body
    scope = _SCOPE.search(headers.get("authorization", ""))
    caller, service = scope.groups() if scope else ("", "unsigned")
    form = parse_qs(urlsplit(request.target).query)
    if "x-www-form-urlencoded" in headers.get("content-type", ""):
        form |= parse_qs(body.decode(errors="replace"))
    if service == "elasticloadbalancing":
        service = "elb" if form.get("Version") == ["2012-06-01"] else "elbv2"
    target = headers.get("x-amz-target", "").rpartition(".")[2]
    parameters = {name: values[0] for name, values in form.items()}
    action = target or parameters.get("Action", request.method)
    call = Call(service, action, not _READ.match(action), time.monotonic(), caller, parameters)
    call.token = headers.get("x-amz-security-token", "")
    call.body = body.decode(errors="replace") if target else ""
    return call
