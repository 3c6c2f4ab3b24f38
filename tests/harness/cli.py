"""Runs the `elbow` command as a user does, and compares what it prints with snapshots."""

import difflib
import json
import os
import pty
import re
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness import ROOT, binary, events, iam_identity
from harness.stack import Stack
from rig import Json, RigError
from rig.vpc import POD_CIDR, Vpc

SNAPSHOTS = ROOT / "tests/integration/snapshots"
_SECONDS = 180
_READING = {"check", "plan", "guardrails", "doctor", "status", "history", "orphans"}

# What differs between runs. The ids of what the harness makes do not, and are kept.
_ID = re.compile(r"\b(sg|subnet|rtb|vpc|i)-[0-9a-f]{8,17}\b")
_VOLATILE = {
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<uuid>",
    r"(targetgroup/[\w-]+)/[0-9a-f]+": r"\1/<id>",
    r"\b\d+ (s|min) ago": "<time> ago",
    r"\b(ago|SENT) {2,}": r"\1  ",  # a column of times is as wide as the longest
    r"\b1\d{12}\b": "<millis>",
    r"127\.0\.0\.1:\d+": "127.0.0.1:<port>",
}


@dataclass(frozen=True)
class Run:
    line: str
    status: int
    out: str
    err: str

    def json(self) -> Any:
        return json.loads(self.out)

    def __str__(self) -> str:
        errors = "".join(f"! {line}\n" for line in self.err.splitlines())
        status = f"[exit status {self.status}]\n" if self.status else ""
        return f"$ elbow {self.line}\n{errors}{self.out}{status}"


class Cli:
    """It works in `directory`, which is also its home, and inherits no variable."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self.directory = directory
        # A user who has backtraces on for other programs must not get them from this one.
        self.environment = {"HOME": str(directory), "RUST_BACKTRACE": "1", **environment}
        self._stack: Stack | None = None

    def __call__(self, line: str, stdin: str = "", status: int = 0, **variables: str | None) -> Run:
        """Run `elbow LINE`, which must end with `status`. A variable that is None is unset."""
        variables = self._identity(line) | variables
        done = subprocess.run(
            [binary("elbow"), *shlex.split(line)],
            input=stdin.encode(),
            capture_output=True,
            cwd=self.directory,
            env={k: v for k, v in (self.environment | variables).items() if v is not None},
            timeout=_SECONDS,
        )
        run = Run(line, done.returncode, done.stdout.decode(), done.stderr.decode())
        if run.status != status:
            raise RigError(f"the exit status is not {status}:\n{run}")
        return run

    def on_terminal(self, line: str, typed: str | None = None, **variables: str) -> str:
        """All that a terminal is sent. It is the standard input too, if something is `typed`."""
        ours, theirs = pty.openpty()
        os.write(ours, (typed or "").encode())
        with subprocess.Popen(
            [binary("elbow"), *shlex.split(line)],
            stdin=subprocess.DEVNULL if typed is None else theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=self.directory,
            env=self.environment | self._identity(line) | {"TERM": "xterm"} | variables,
        ):
            os.close(theirs)
            shown = b""
            with suppress(OSError):  # how Linux says that the other end has closed
                while chunk := os.read(ours, 4096):
                    shown += chunk
        os.close(ours)
        return shown.decode().replace("\r\n", "\n")

    def write(self, name: str, *documents: Json) -> None:
        (self.directory / name).write_text(yaml.safe_dump_all(documents, sort_keys=False))

    def use(self, stack: Stack) -> None:
        """From now on, IAM holds each command to the policies that the stack has for it."""
        self.environment["ELBOW_STACK"] = stack.name
        self._stack = stack

    def use_no_stack(self, vpc: Vpc) -> None:
        self.environment |= {
            "ELBOW_CLUSTER_NAME": vpc.cluster,
            "ELBOW_VPC_ID": vpc.vpc_id,
            "ELBOW_POD_CIDRS": POD_CIDR,
        }

    def _identity(self, line: str) -> dict[str, str]:
        if not self._stack:
            return {}
        writing = [] if line.split()[0] in _READING else ["CliWritePolicy"]
        token = iam_identity.with_policies(self._stack.name, "CliReadPolicy", *writing)
        return {"AWS_SESSION_TOKEN": token}


def kops_documents(**balancer: object) -> list[Json]:
    """The sample cluster as kops prints it, with these fields in its API load balancer."""
    detail = events.sample("api-load-balancer.applied")["detail"]
    detail["cluster"]["spec"]["api"]["loadBalancer"] |= balancer
    return [detail["cluster"], *detail["instanceGroups"]]


def planned_calls(plan: Json) -> list[str]:
    """The calls in `plan -o json`, sorted: independent ones are made in any order."""
    return sorted(step["call"] for section in plan["sections"] for step in section["steps"])


def assert_snapshot(name: str, *runs: Run, vpc: Vpc | None = None, unordered: str = "") -> None:
    """Compare with snapshots/NAME.txt, in which `!` marks standard error.

    Adjacent lines that start with `unordered` are sorted, for when random ids decide their order.
    """
    known = vpc.names if vpc else {}
    text = _ID.sub(lambda m: m[0] if m[0] in known else f"{m[1]}-<id>", "\n".join(map(str, runs)))
    for generated, stable in known.items():
        if stable.startswith("lb:"):  # from the UID that a real API server chose
            text = text.replace(generated, f"<{stable}>")
    for pattern, replacement in _VOLATILE.items():
        text = re.sub(pattern, replacement, text)
    if unordered:
        adjacent = f"(?m)(^{re.escape(unordered)}.*\n)+"
        text = re.sub(adjacent, lambda m: "".join(sorted(m[0].splitlines(keepends=True))), text)
    path = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("SNAPSHOTS") == "overwrite":
        path.write_text(text)
    expected = path.read_text() if path.exists() else ""
    if text != expected:
        lines = difflib.unified_diff(expected.split("\n"), text.split("\n"), lineterm="")
        advice = f"{path.name} differs; if that is right, run again with SNAPSHOTS=overwrite"
        raise AssertionError("\n".join([advice, *lines]))
