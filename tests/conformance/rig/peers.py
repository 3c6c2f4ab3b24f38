"""The controllers that elbow is compared with, and what each needs in order to run."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from rig import RigError, host

_HOME = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Peer:
    name: str
    launcher: Path
    variables: tuple[str, ...] = ()  # these name its files, which the project does not supply

    def command(self, *flags: str) -> str:
        return f"exec {shlex.join([str(self.launcher), *flags])}"

    def obstacle(self) -> str | None:
        """Why it cannot run from this process, if it cannot."""
        for variable in self.variables:
            if not os.environ.get(variable):
                return f"{self.name} needs {variable}; see tests/conformance/README.md"
            if not Path(os.environ[variable]).exists():
                return f"{variable} names {os.environ[variable]}, which does not exist"
        if self.variables and not host.is_isolated():
            return f"{self.name} runs only with loopback alone; use tests/conformance/isolated"
        return None

    def require_rig(self) -> None:
        """For its launcher: refuse to go on unless nothing but the local AWS can be reached."""
        if not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
            raise RigError(f"start this through the rig: run --controller {self.launcher}")
        if obstacle := self.obstacle():
            raise RigError(obstacle)
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


BUILT_IN = Peer("Kubernetes 1.25", _HOME / "peer")
PROVIDER = Peer("cloud-provider-aws", _HOME / "peer-provider", ("PEER_PROVIDER",))
LBC = Peer("LBC", _HOME / "peer-lbc", ("PEER_LBC", "PEER_LBC_SOURCE"))
