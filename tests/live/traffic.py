"""Connects to the echo servers through a load balancer, and checks what they were told."""

import json
import secrets
import socket
import ssl
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from ipaddress import IPv4Address, IPv4Network

from live import LiveError
from live.certificate import Certificate
from rig import Json


@dataclass(frozen=True)
class Page:
    host: str
    path: str


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    proxy_version: int | None  # None if the nodes should get no header
    certificate: Certificate | None = None
    page: Page | None = None  # what to ask for, if it speaks HTTP

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def promise(self) -> str:
        if self.page:
            return f"{'https' if self.certificate else 'http'}://{self.page.host}{self.page.path}"
        header = f"PROXY v{self.proxy_version}" if self.proxy_version else "no PROXY header"
        return f"{'TLS' if self.certificate else 'TCP'}, {header}"


def reach_all(
    listener: Listener, client: IPv4Network, nodes: Collection[str], attempts: Iterable[object]
) -> None:
    """Connect until every node has answered rightly. A new load balancer takes minutes to work."""
    silent, problem = set(nodes), "only others answered"
    for _ in attempts:
        try:
            for _ in range(2 * len(nodes)):
                silent.discard(connect(listener, client))
        except (OSError, LiveError) as error:
            problem = str(error)
        if not silent:
            return
    raise LiveError(
        f"{listener} gave no right answer from {', '.join(sorted(silent))}: {problem}."
        f" If this machine's connections do not come from {client}, set CLIENT"
    )


def last_answers(
    listener: Listener, client: IPv4Network, attempts: Iterable[object]
) -> dict[str, float]:
    """Keep connecting. Gives each server that answered, with the seconds until it last did."""
    start, last = time.monotonic(), {}
    for _ in attempts:
        for _ in range(4):
            asked = time.monotonic() - start
            with suppress(OSError, LiveError):
                last[connect(listener, client)] = asked
    return last


def connect(listener: Listener, client: IPv4Network) -> str:
    """Make one connection, check its header, and give the name of the node that answered."""
    token = secrets.token_hex(8)
    answer = _exchange(listener, token)
    if "error" in answer:
        raise LiveError(f"{answer['node']} could not read the header: {answer['error']}")
    if answer.get("line") != token:
        raise LiveError(f"{answer['node']} got {answer.get('line')!r}, not {token!r}")
    header = answer["header"]
    version = header["version"] if header else None
    if version != listener.proxy_version:
        got = f"PROXY v{version}" if version else "no PROXY header"
        raise LiveError(f"{answer['node']} got {got}, but the listener is {listener.promise}")
    if header and IPv4Address(header["source"]) not in client:
        raise LiveError(f"the header's source is {header['source']}, which is not in {client}")
    if header and header["destination_port"] != listener.port:
        raise LiveError(f"the header's port is {header['destination_port']}, not {listener.port}")
    return str(answer["node"])


def _exchange(listener: Listener, line: str) -> Json:
    with ExitStack() as opened:
        stream = opened.enter_context(socket.create_connection((listener.host, listener.port), 10))
        if certificate := listener.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(cadata=certificate.pem.decode())
            stream = context.wrap_socket(stream, server_hostname=certificate.domain)
            opened.enter_context(stream)
        if listener.page:
            reply = _get(stream, listener.page, line)
        else:
            stream.sendall(f"{line}\n".encode())
            reply = opened.enter_context(stream.makefile("rb")).readline(4096)
    if not reply.startswith(b'{"node"') or not reply.endswith(b"}\n"):
        raise LiveError(f"the answer {reply[:80]!r} is not the echo server's")
    return dict(json.loads(reply))


def _get(stream: socket.socket, page: Page, query: str) -> bytes:
    stream.sendall(f"GET {page.path}?{query} HTTP/1.1\r\nHost: {page.host}\r\n\r\n".encode())
    with HTTPResponse(stream) as response:
        try:
            response.begin()
            body = response.read(4096)
        except HTTPException as error:
            raise LiveError(f"the answer is not HTTP: {error!r}") from error
        if response.status != 200:
            raise LiveError(f"the answer is {response.status} {response.reason}")
        return body
