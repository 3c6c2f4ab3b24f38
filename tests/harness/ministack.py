"""Starts and steers ministack, which is CloudFormation, Lambda, SQS, EventBridge and DynamoDB."""

import json
import os
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import ACCOUNT, tool
from harness.process import wait_for
from rig import Json, RigError
from rig.host import free_port

CONTROL = "/_harness/"
SENT_BY_AWS = "sent-by-aws"  # the trace header that lets an event have an aws.* source


class Ministack:
    """Starts at once, and is usable after `wait_until_ready`. It cannot outlive this process."""

    def __init__(self, scratch: Path, cleanup: ExitStack, log: Path | None = None) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        # Functions inherit this environment, and their settings must come from the stack alone.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ELBOW_")}
        settings = {
            "GATEWAY_PORT": str(self.port),
            "MINISTACK_HOST": "127.0.0.1",
            "MINISTACK_ACCOUNT_ID": ACCOUNT,
            "AWS_ENDPOINT_URL": self.url,
            "LOG_LEVEL": "WARNING",
            "SFTP_ENABLED": "0",
            "IOT_MTLS_ENABLED": "0",
            "DOCKER_HOST": f"unix://{scratch}/absent",  # or it would remove containers at start
            "TMPDIR": str(scratch),
        }
        output = cleanup.enter_context(log.open("ab")) if log else None
        self._log = log
        # Leaving a Popen's context closes its standard input, and waits.
        self._server = cleanup.enter_context(
            subprocess.Popen(
                [tool("ministack", "python"), "-P", "-m", "harness.ministack_server"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=inherited | settings,
            )
        )

    @property
    def pid(self) -> int:
        """The functions are this process's children."""
        return self._server.pid

    def wait_until_ready(self) -> None:
        def answers() -> Json | None:
            if self._server.poll() is not None:
                raise RigError(f"ministack ended\n{self._log.read_text() if self._log else ''}")
            with suppress(OSError):
                return self._control("activity")
            return None

        wait_for("ministack to start", answers)

    def reset(self) -> None:
        """End every function, and forget every stack."""
        # A batch that is on its way would start its function even after the stack is gone.
        wait_for("deliveries to end", lambda: not self._control("halt")["batches"])
        urllib.request.urlopen(f"{self.url}/_ministack/reset", data=b"").close()

    def running(self) -> int:
        """How many invocations are under way."""
        return int(self._control("activity")["running"])

    def at_rest(self) -> bool:
        """True if no function is running and none has a message, even a deferred one."""
        return not any(self._control("activity").values())

    def wait_until_at_rest(self, seconds: float) -> None:
        wait_for(
            "the functions to come to rest",
            lambda: not any(self._control("rest").values()),
            seconds,
        )

    def kill(self) -> None:
        """Kill the invocations that are under way."""
        self._control("kill")

    def hurry(self) -> None:
        """Make every message for a function visible now, as if its time had passed."""
        self._control("hurry")

    def watch(self) -> None:
        """Fire each stack's rule for every minute now. By itself it does not fire."""
        self._control("watch")

    def keep_watch(self) -> None:
        """From now on that rule fires by the clock, as it does on AWS."""
        self._control("keep-watch")

    def _control(self, command: str) -> Json:
        with urllib.request.urlopen(self.url + CONTROL + command, data=b"") as response:
            return dict(json.load(response))
