"""As much of HTTP/1.1 as AWS's clients use.

With `http.server` and `http.client`, which read headers as e-mail, carrying a call to an emulator
costs more than answering it.
"""

import select
import socket
import socketserver
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http.client import responses
from io import BufferedIOBase
from typing import Any

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
# These describe one hop, so each sender writes its own.
_OF_THE_HOP = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # the path and the query
    headers: dict[str, str]  # names are in lower case
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


Answer = Callable[[Request], Reply | None]  # None hangs up


def parse_head(head: bytes) -> tuple[list[str], dict[str, str]]:
    """The three parts of a message's first line, and its headers."""
    first, *lines = head.decode("latin-1").rstrip("\r\n").split("\r\n")
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return first.split(" ", 2), headers


def encode_reply(reply: Reply, method: str) -> bytes:
    first = f"HTTP/1.1 {reply.status} {responses.get(reply.status, '')}"
    if method != "HEAD":
        return _head(first, reply.headers, len(reply.body)) + reply.body
    lengths = (int(value) for name, value in reply.headers if name.lower() == "content-length")
    return _head(first, reply.headers, next(lengths, 0))


def _head(first: str, headers: Iterable[tuple[str, str]], length: int) -> bytes:
    lines = [f"{name}: {value}\r\n" for name, value in headers if name.lower() not in _OF_THE_HOP]
    return f"{first}\r\n{''.join(lines)}content-length: {length}\r\n\r\n".encode("latin-1")


def _read_head(stream: BufferedIOBase) -> bytes:
    lines = []
    while (line := stream.readline()) != b"\r\n":
        if not line:
            raise ConnectionResetError("the other end hung up")
        lines.append(line)
    return b"".join(lines)


def _read_body(stream: BufferedIOBase, headers: dict[str, str]) -> bytes:
    if headers.get("transfer-encoding") != "chunked":
        return _read_exactly(stream, int(headers.get("content-length", 0)))
    chunks = []
    while size := int(stream.readline().split(b";")[0] or b"0", 16):
        chunks.append(_read_exactly(stream, size + 2)[:size])
    _read_head(stream)  # the trailers
    return b"".join(chunks)


def _read_exactly(stream: BufferedIOBase, size: int) -> bytes:
    if len(content := stream.read(size)) < size:
        raise ConnectionResetError("the other end hung up")
    return content


class Connection:
    """To a loopback port. It opens when needed, and again if the other end has hung up."""

    def __init__(self, port: int, timeout: float | None = None) -> None:
        self._port, self._timeout = port, timeout
        self._open: tuple[socket.socket, BufferedIOBase] | None = None

    def ask(self, request: Request) -> Reply:
        if self._open and select.select([self._open[0]], [], [], 0)[0]:
            self.close()
        if not self._open:
            made = socket.create_connection(("127.0.0.1", self._port), self._timeout)
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._open = made, made.makefile("rb")
        sock, stream = self._open
        first = f"{request.method} {request.target} HTTP/1.1"
        try:
            sock.sendall(_head(first, request.headers.items(), len(request.body)) + request.body)
            (_version, status, *_reason), headers = parse_head(_read_head(stream))
            body = b"" if request.method == "HEAD" else _read_body(stream, headers)
        except BaseException:
            self.close()  # or a late answer would be taken for the next call's
            raise
        return Reply(int(status), list(headers.items()), body)

    def close(self) -> None:
        for part in self._open or ():
            part.close()
        self._open = None


class Server(socketserver.ThreadingTCPServer):
    """On loopback, with a thread for each connection."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port: int, connect: Callable[[], AbstractContextManager[Answer]]) -> None:
        """`connect` gives what answers one connection's requests."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.connect = connect

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # callers get stopped mid-call
            super().handle_error(request, client_address)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with self.server.connect() as answer:
            while True:
                (method, target, _version), headers = parse_head(_read_head(self.rfile))
                if "expect" in headers:
                    self.wfile.write(CONTINUE)
                reply = answer(Request(method, target, headers, _read_body(self.rfile, headers)))
                if reply is None:
                    return
                self.wfile.write(encode_reply(reply, method))
                if headers.get("connection") == "close":
                    return
