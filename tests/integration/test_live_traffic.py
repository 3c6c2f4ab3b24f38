"""The live test's echo server and its client, over loopback, with a stand-in load balancer."""

import ast
import itertools
import json
import re
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import ExitStack, suppress
from ipaddress import IPv4Network

import pytest

from harness.process import wait_for
from live import LiveError, echo, scratch
from live.certificate import self_signed
from live.traffic import Listener, Page, connect, last_answers, reach_all
from rig.host import free_port

CLIENT = IPv4Network("192.0.2.7/32")
SIGNATURE = bytes.fromhex("0d0a0d0a000d0a515549540a")
# A checksum and padding, which a Network load balancer puts after the addresses.
EXTRAS = bytes.fromhex("030004e8d6892d") + b"\x04\x00\x3e" + bytes(62)


def version_1(port, source="192.0.2.7"):
    return f"PROXY TCP4 {source} 10.0.0.9 35646 {port}\r\n".encode()


def version_2(port, source="192.0.2.7"):
    addresses = socket.inet_aton(source) + bytes([10, 0, 0, 9]) + struct.pack("!HH", 35646, port)
    return SIGNATURE + b"\x21\x11" + struct.pack("!H", 12 + len(EXTRAS)) + addresses + EXTRAS


def no_header(_port):
    return b""


@pytest.fixture
def serve():
    def serve(server):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.enter_context(server)
        cleanup.callback(server.shutdown)
        return server.server_address[1]

    with ExitStack() as cleanup:
        yield serve


@pytest.fixture
def balancer(serve):
    """balancer(header) gives the port of one that takes turns among the nodes."""

    def balancer(header, nodes=("node-1",), tls=None):
        turns = itertools.cycle([serve(echo.Server(node, "127.0.0.1", 0)) for node in nodes])

        class Forward(socketserver.BaseRequestHandler):
            def handle(self):
                front = self.request
                with suppress(OSError):
                    front = tls.wrap_socket(front, server_side=True) if tls else front
                    with front, front.makefile("rb") as lines:
                        sent = header(self.server.server_address[1]) + lines.readline()
                        front.sendall(send(next(turns), sent))

        return serve(socketserver.TCPServer(("127.0.0.1", 0), Forward))

    return balancer


def send(port, data):
    """A byte at a time, since TCP may split a header anywhere."""
    with socket.create_connection(("127.0.0.1", port), 5) as stream, stream.makefile("rb") as reply:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # It may answer a bad header before it has read all.
            for byte in data:
                stream.sendall(bytes([byte]))
            stream.shutdown(socket.SHUT_WR)
        return reply.readline()


@pytest.mark.parametrize(("header", "version"), [(version_1, 1), (version_2, 2)])
def test_the_server_reports_every_field_of_a_header(serve, header, version):
    port = serve(echo.Server("node-1", "127.0.0.1", 0))
    assert json.loads(send(port, header(443) + b"hello\n")) == {
        "node": "node-1",
        "line": "hello",
        "header": {
            "version": version,
            "source": "192.0.2.7",
            "source_port": 35646,
            "destination": "10.0.0.9",
            "destination_port": 443,
        },
    }


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"PROXY UNKNOWN\r\n", "is not a version 1 header"),
        (version_1(80).replace(b"\r", b""), "is not a version 1 header"),
        (version_1(80, source="192.0.2"), "Expected 4 octets"),
        (SIGNATURE + b"\x20\x00\x00\x00", "does not start a version 2 header"),
        (version_2(80)[:30], "has 14 of 84 bytes"),
    ],
)
def test_the_server_says_what_is_wrong_with_a_header(serve, data, error):
    port = serve(echo.Server("node-1", "127.0.0.1", 0))
    assert error in json.loads(send(port, data))["error"]


@pytest.mark.parametrize(("header", "version"), [(version_1, 1), (version_2, 2), (no_header, None)])
def test_the_client_accepts_the_header_that_was_asked_for(balancer, header, version):
    assert connect(Listener("127.0.0.1", balancer(header), version), CLIENT) == "node-1"


@pytest.mark.parametrize(
    ("header", "version", "error"),
    [
        (no_header, 1, "got no PROXY header, but the listener is TCP, PROXY v1"),
        (version_1, 2, "got PROXY v1, but the listener is TCP, PROXY v2"),
        (version_2, None, "got PROXY v2, but the listener is TCP, no PROXY header"),
        (lambda port: version_2(port, "10.0.0.9"), 2, "source is 10.0.0.9, which is not in 192"),
        (lambda _port: version_1(1), 1, "the header's port is 1, not"),
        (lambda port: version_1(port) * 2, 1, "node-1 got 'PROXY TCP4"),
        (lambda _port: b"PROXY UNKNOWN\r\n", 1, "node-1 could not read the header"),
        (lambda _port: b"GET / HTTP/1.1\r\n", 1, "is not the echo server's"),
    ],
)
def test_the_client_rejects_any_other(balancer, header, version, error):
    with pytest.raises(LiveError, match=error):
        connect(Listener("127.0.0.1", balancer(header), version), CLIENT)


def test_over_tls_the_client_trusts_only_the_runs_certificate(balancer, tmp_path):
    ours, another = self_signed("run.example.com"), self_signed("run.example.com")
    (tmp_path / "pair.pem").write_bytes(ours.pem + ours.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair.pem")
    port = balancer(version_1, tls=context)
    assert connect(Listener("127.0.0.1", port, 1, ours), CLIENT) == "node-1"
    with pytest.raises(ssl.SSLCertVerificationError):
        connect(Listener("127.0.0.1", port, 1, another), CLIENT)


def test_the_client_asks_for_a_page_and_takes_only_the_echo_servers_answer(serve):
    heard = []

    class NoRule(socketserver.StreamRequestHandler):
        def handle(self):
            heard.extend(iter(self.rfile.readline, b"\r\n"))
            self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    def get(server):
        page = Page("run.example.com", "/nodes/1")
        return connect(Listener("127.0.0.1", serve(server), None, page=page), CLIENT)

    assert get(echo.Server("pod", "127.0.0.1", 0)) == "pod"
    with pytest.raises(LiveError, match="the answer is 404 Not Found"):
        get(socketserver.TCPServer(("127.0.0.1", 0), NoRule))
    assert (heard[0].partition(b"?")[0], heard[1]) == (
        b"GET /nodes/1",
        b"Host: run.example.com\r\n",
    )


def test_the_client_waits_for_the_header_and_needs_every_node(balancer):
    nodes = ["node-1", "node-2"]
    headers = itertools.chain([no_header, no_header], itertools.repeat(version_2))
    late = Listener("127.0.0.1", balancer(lambda port: next(headers)(port), nodes), 2)
    attempts = iter(range(5))
    reach_all(late, CLIENT, nodes, attempts)
    assert next(attempts) == 3

    lopsided = Listener("127.0.0.1", balancer(version_2, ["node-1"]), 2)
    with pytest.raises(LiveError, match="no right answer from node-2: only others answered"):
        reach_all(lopsided, CLIENT, nodes, range(2))


def test_the_client_notes_when_each_server_last_answered_and_outlasts_a_failure(balancer):
    headers = itertools.chain([version_2], itertools.repeat(no_header))
    port = balancer(lambda port: next(headers)(port), ["wrong", "new", "old", *["new"] * 5])
    last = last_answers(Listener("127.0.0.1", port, None), CLIENT, range(2))
    assert sorted(last, key=last.get) == ["old", "new"]


def test_a_port_that_takes_no_connection_suggests_the_fix():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        listener = Listener("127.0.0.1", closed.getsockname()[1], 1)
        with pytest.raises(LiveError, match=r"refused.* 192\.0\.2\.7/32, set CLIENT"):
            reach_all(listener, CLIENT, ["node-1"], range(2))


def test_an_instance_takes_the_address_of_each_of_its_pods_before_it_listens_there():
    commands = scratch.user_data("node-1").split("END_OF_ECHO")[2]
    started = re.findall(r"ip address add (\S+)/32 dev lo\n.*echo.py (\S+) \1 8080\n", commands)
    assert started == [("10.0.0.11", "vpc-pod-1"), ("10.244.1.11", "routed-pod-1")]


def test_the_program_in_the_user_data_runs_alone_and_passes_a_health_check():
    script = scratch.user_data("node-2")
    assert len(script.encode()) < 16_384  # EC2's limit
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    program = script.split("END_OF_ECHO")[1].removeprefix("'\n")
    ast.parse(program, feature_version=(3, 9))

    health, plain = free_port(), free_port()
    command = [sys.executable, "-I", "-S", "-c", program, "node-2", "127.0.0.1"]

    def answers():
        with suppress(OSError):
            return connect(Listener("127.0.0.1", plain, None), CLIENT)

    with subprocess.Popen([*command, str(health), str(plain)]) as server:
        try:
            assert wait_for("the echo server", answers) == "node-2"
            with urllib.request.urlopen(f"http://127.0.0.1:{health}/healthz") as response:
                assert response.status == 200
        finally:
            server.kill()
