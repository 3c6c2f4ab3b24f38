"""The controller's only way to AWS: forwards each call to moto, logs it, and can delay it."""

import http.client
import json
import re
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit
from xml.sax.saxutils import escape

from rig import Json

_CLOUD_SERVICES = ("ec2", "elb", "elbv2")
_READ = re.compile(r"Describe|Get|List|BatchGet|TransactGet|Query|Scan|Receive|GET|HEAD")
_ERROR_CODE = re.compile(rb'<Code>([^<]+)</Code>|"__type":\s*"([^"]+)"')
_NOT_FORWARDED = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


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
        """True for EC2 and load balancing, false for a controller's own queues and tables."""
        return self.service in _CLOUD_SERVICES


@dataclass(frozen=True)
class Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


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


class Proxy(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = upstream_port
        self.latency = 0.0
        self.calls: list[Call] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def exchange(self, call: Call, forward: Callable[[], Reply]) -> Reply | None:
        """The answer to a call, or None to hang up without one."""
        time.sleep(self.latency)
        return forward()

    def last_activity(self, *, writes_only: bool = False) -> float:
        """When EC2 or load balancing last answered, or now if a call is under way."""
        now = time.monotonic()
        calls = (call for call in self.calls if call.cloud and (call.mutating or not writes_only))
        return max((call.end or now for call in calls), default=0.0)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # controllers get stopped mid-call
            super().handle_error(request, client_address)


def _identify(method: str, path: str, headers: Message, body: bytes) -> Call:
    scope = re.search(r"=([^/]+)/\S+/([^/]+)/aws4_request", headers.get("Authorization", ""))
    caller, service = scope.groups() if scope else ("", "unsigned")
    form = parse_qs(urlsplit(path).query)
    if "x-www-form-urlencoded" in headers.get("Content-Type", ""):
        form |= parse_qs(body.decode(errors="replace"))
    if service == "elasticloadbalancing":
        service = "elb" if form.get("Version") == ["2012-06-01"] else "elbv2"
    target = headers.get("X-Amz-Target", "").rpartition(".")[2]
    parameters = {name: values[0] for name, values in form.items()}
    action = target or parameters.get("Action", method)
    call = Call(service, action, not _READ.match(action), time.monotonic(), caller, parameters)
    call.token = headers.get("X-Amz-Security-Token", "")
    call.body = body.decode(errors="replace") if target else ""
    return call


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        """Each connection to the proxy has one of its own upstream, which opens when needed."""
        self._upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        with closing(self._upstream):
            super().handle()

    def _forward(self) -> None:
        body = self._read_body()
        call = _identify(self.command, self.path, self.headers, body)
        self.server.calls.append(call)
        try:
            reply = self.server.exchange(call, lambda: self._ask_upstream(body))
            if reply and reply.status >= 400:
                code = _ERROR_CODE.search(reply.body)
                call.error = (code[1] or code[2]).decode() if code else str(reply.status)
        finally:
            call.end = time.monotonic()
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        length = str(len(reply.body))
        for name, value in reply.headers:
            if name.lower() == "content-length":
                length = value  # the answer to HEAD has a length, but no body
            elif name.lower() not in _NOT_FORWARDED:
                self.send_header(name, value)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(reply.body)

    def _ask_upstream(self, body: bytes) -> Reply:
        # Host is kept, so that the queue URLs that are handed out lead back through the proxy.
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _NOT_FORWARDED}
        upstream = self._upstream
        if upstream.sock and select.select([upstream.sock], [], [], 0)[0]:
            upstream.close()  # the other end has hung up since the last call
        upstream.request(self.command, self.path, body, headers)
        response = upstream.getresponse()
        return Reply(response.status, response.getheaders(), response.read())

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self.rfile.read(size + 2)[:size]
        while self.rfile.readline().strip():
            pass
        return body

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _forward
