"""Each function's size as a zip, and its time to start."""

import io
import os
import socket
import statistics
import subprocess
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from harness import FUNCTIONS, binary
from harness.bench_verdict import MB, Verdict
from rig import RigError

ZIP_MB, START_RATIO = 7, 2
BASELINE = "examples/baseline"  # an empty function that builds the same clients
_ENVIRONMENT = {
    "AWS_LAMBDA_FUNCTION_NAME": "elbow",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "128",
    "AWS_LAMBDA_FUNCTION_VERSION": "1",
    "AWS_LAMBDA_LOG_GROUP_NAME": "elbow",
    "AWS_LAMBDA_LOG_STREAM_NAME": "elbow",
    "ELBOW_CLUSTER_NAME": "bench",
    "ELBOW_VPC_ID": "vpc-0123456789abcdef0",
    "ELBOW_POD_CIDRS": "10.244.0.0/16",
    "ELBOW_MODE": "enforce",
    "ELBOW_TABLE": "elbow",
    "ELBOW_EVENT_BUS": "elbow",
}


def sizes() -> Iterator[Verdict]:
    for function in FUNCTIONS:
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("bootstrap", binary(function).read_bytes())
        yield Verdict(f"{function}: zip MB", len(package.getvalue()) / MB, ZIP_MB)


def starts(rounds: int) -> Iterator[Verdict]:
    """The programs take turns, so that a busy moment slows them all alike."""
    programs = {name: binary(name) for name in (BASELINE, *FUNCTIONS)}
    samples = [{name: _start(path) for name, path in programs.items()} for _ in range(rounds)]
    medians = {name: statistics.median(sample[name] for sample in samples) for name in programs}
    print(f"\nFrom exec to the first poll of the runtime API: the median of {rounds}")
    for name, seconds in medians.items():
        print(f"  {name:22}{seconds * 1000:8.2f} ms")
    for function in FUNCTIONS:
        ratio = medians[function] / medians[BASELINE]
        yield Verdict(f"{function}: start-up, as a multiple of the baseline's", ratio, START_RATIO)


def _start(program: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as runtime_api:
        runtime_api.settimeout(10)
        address = "{}:{}".format(*runtime_api.getsockname())
        endpoints = {"AWS_LAMBDA_RUNTIME_API": address, "AWS_ENDPOINT_URL": f"http://{address}"}
        environment = {**os.environ, **_ENVIRONMENT, **endpoints}
        started = time.perf_counter()
        with subprocess.Popen([program], env=environment) as function:
            try:
                with runtime_api.accept()[0] as connection, connection.makefile("rb") as request:
                    first_line = request.readline()
                    seconds = time.perf_counter() - started
                    function.kill()  # before it can complain that the connection has closed
            except TimeoutError:
                raise RigError(f"{program} never polled the runtime API") from None
            finally:
                function.kill()
    if b"/runtime/invocation/next" not in first_line:
        raise RigError(f"the first request of {program} was {first_line!r}")
    return seconds
