"""The server on each instance. It answers a line with that line and the PROXY header before it.

It answers a GET in HTTP, and takes the query for the line.
This one file is the instance's program, so it needs only Amazon Linux 2023's Python 3.9.
"""

from __future__ import annotations

import argparse
import ipaddress
import json
import socketserver
import struct
import threading
from contextlib import suppress
from io import BufferedIOBase
from typing import Any

V2_SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
_V2_PROXY, _V2_TCP4 = 0x21, 0x11
_LONGEST_LINE = 1024


def read_request(stream: BufferedIOBase) -> tuple[dict[str, Any] | None, bytes]:
    """The header, if there is one, and the line after it. A malformed header is a ValueError."""
    line = stream.readline(_LONGEST_LINE)
    if line.startswith(b"PROXY "):
        return _version_1(line), stream.readline(_LONGEST_LINE)
    if line == V2_SIGNATURE[:2]:
        return _version_2(line, stream), stream.readline(_LONGEST_LINE)
    return None, line


def _version_1(line: bytes) -> dict[str, Any]:
    words = line.decode("ascii").removesuffix("\r\n").split(" ")
    if not line.endswith(b"\r\n") or len(words) != 6 or words[1] != "TCP4":
        raise ValueError(f"{line!r} is not a version 1 header for TCP over IPv4")
    return _header(1, words[2], words[3], int(words[4]), int(words[5]))


def _version_2(start: bytes, stream: BufferedIOBase) -> dict[str, Any]:
    fixed = start + stream.read(16 - len(start))
    if len(fixed) < 16 or fixed[:14] != V2_SIGNATURE + bytes([_V2_PROXY, _V2_TCP4]):
        raise ValueError(f"{fixed!r} does not start a version 2 header for TCP over IPv4")
    length = int.from_bytes(fixed[14:], "big")
    body = stream.read(length)  # After the addresses, AWS adds a checksum and padding.
    if len(body) < max(length, 12):
        raise ValueError(f"a version 2 header has {len(body)} of {max(length, 12)} bytes")
    return _header(2, *struct.unpack("!4s4sHH", body[:12]))


def _header(
    version: int, source: str | bytes, destination: str | bytes, source_port: int, port: int
) -> dict[str, Any]:
    return {
        "version": version,
        "source": str(ipaddress.IPv4Address(source)),
        "source_port": source_port,
        "destination": str(ipaddress.IPv4Address(destination)),
        "destination_port": port,
    }


class _Handler(socketserver.StreamRequestHandler):
    timeout = 10
    server: Server

    def handle(self) -> None:
        with suppress(OSError):  # Health checks hang up, and Classic keeps idle connections.
            self.wfile.write(self._answer())

    def _answer(self) -> bytes:
        try:
            header, line = read_request(self.rfile)
        except ValueError as error:
            return _json_line(node=self.server.node, error=str(error))
        if line.startswith(b"GET "):  # a health check, or a request through an Ingress
            while self.rfile.readline(_LONGEST_LINE).strip():
                pass
            target = line.split(b" ")[1].decode(errors="replace")
            body = _json_line(node=self.server.node, header=header, line=target.partition("?")[2])
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
            return head.encode() + body
        if not line:
            return b""
        text = line.decode(errors="replace").strip()
        return _json_line(node=self.server.node, header=header, line=text)


def _json_line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, node: str, address: str, port: int) -> None:
        self.node = node
        super().__init__((address, port), _Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node", help="the name to answer with")
    parser.add_argument("address", help="where to listen")
    parser.add_argument("ports", type=int, nargs="+")
    arguments = parser.parse_args()
    first, *others = (Server(arguments.node, arguments.address, p) for p in arguments.ports)
    for server in others:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    first.serve_forever()


if __name__ == "__main__":
    main()
