"""Runs elbow-relay against a stack and an API server."""

import os
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

from harness import iam_identity
from harness.process import wait_for
from harness.release import CURRENT, Release
from harness.stack import Stack
from rig import RigError
from rig.host import free_port


class Relay:
    """Starts at once. `settings` are further environment variables, and win."""

    def __init__(
        self, stack: Stack, kubeconfig: Path, release: Release = CURRENT, /, **settings: str
    ) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        shared = {
            "ELBOW_EVENT_BUS",
            "ELBOW_MODE",
            "ELBOW_LOAD_BALANCER_CLASS",
            "ELBOW_EXTERNAL_SERVICES",
            "ELBOW_TARGET_GROUP_BINDINGS",
            "ELBOW_INGRESSES",
        }
        environment = {
            **os.environ,
            **stack.site.environment("relay"),
            "AWS_SESSION_TOKEN": iam_identity.with_policies(stack.name, "RelayPolicy"),
            **{k: v for k, v in stack.settings().items() if k in shared and v},
            "ELBOW_STATUS_QUEUE_URL": stack.outputs["StatusQueueUrl"],
            "ELBOW_LISTEN": self.address,
            "ELBOW_HEARTBEAT_SECONDS": "65535",  # or a stack would never be at rest for long
            "KUBECONFIG": str(kubeconfig),
            **settings,
        }
        with stack.site.log("relay").open("ab") as log:
            self.process = subprocess.Popen(
                [release.binary("elbow-relay")], stdout=log, stderr=log, env=environment
            )

    def metrics(self) -> dict[str, float]:
        """Its metrics without the `elbow_relay_` prefix, or none if it does not listen yet."""
        if self.process.poll() is not None:
            raise RigError(f"the relay ended with status {self.process.returncode}")
        with suppress(OSError), urllib.request.urlopen(f"http://{self.address}/metrics") as answer:
            lines = answer.read().decode().splitlines()
            samples = (line.rsplit(" ", 1) for line in lines if line.startswith("elbow_relay_"))
            return {name.removeprefix("elbow_relay_"): float(value) for name, value in samples}
        return {}

    def wait_until_answered(self) -> None:
        """Wait until it has listed the cluster, and all that it sent has had a result."""

        def answered() -> bool:
            metrics = self.metrics()
            return metrics.get("listings_total", 0) >= 1 and metrics["unanswered"] == 0

        wait_for("the relay's listing to be answered", answered)

    def stop(self, seconds: float = 4) -> int:
        """Ask it to stop, kill it if it has not in time, and give its exit status."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        return self.process.wait()
