"""A user's shell after `make dist`, in which `elbow`, `sam` and `helm` reach only local servers."""

import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, binary, deploy, sam, tool
from harness.process import wait_for
from harness.stack import Site

_SECONDS = 300


@dataclass(frozen=True)
class Ran:
    status: int
    shown: str  # standard output and standard error together


class Terminal:
    """It has credentials and a kubeconfig, but no region and no ELBOW_* variable."""

    def __init__(self, site: Site, kubeconfig: Path, home: Path) -> None:
        self.directory = home / "elbow"
        self._shown = home / "shown"
        programs = self.directory / "dist/bin"
        programs.mkdir(parents=True)
        deploy.lay_out(site, programs.parent)
        (programs / "elbow").symlink_to(binary("elbow"))
        (programs / "helm").symlink_to(tool("helm", "helm"))
        local_sam = ["env", f"AWS_ENDPOINT_URL={site.ministack.url}", *sam.command(home)]
        (programs / "sam").write_text(f'#!/bin/sh\nexec {shlex.join(local_sam)} "$@"\n')
        (programs / "sam").chmod(0o755)

        self.environment = site.environment("cli") | {
            "HOME": str(home),
            "KUBECONFIG": str(kubeconfig),
            "PATH": f"{programs}:{os.environ['PATH']}",
        }
        del self.environment["AWS_REGION"]
        package = [f"{programs}/helm", "package", f"{ROOT}/relay/chart", "-d", str(programs.parent)]
        subprocess.run(package, env=self.environment, check=True, stdout=subprocess.DEVNULL)

    def run(self, line: str, typed: str = "", meanwhile: Callable[[], None] = lambda: None) -> Ran:
        """Run a line of shell, and call `meanwhile` again and again until it has ended."""
        with self._shown.open("wb") as shown:
            shell = subprocess.Popen(
                ["sh", "-c", f"exec {line}"],
                stdin=subprocess.PIPE,
                stdout=shown,
                stderr=shown,
                cwd=self.directory,
                env=self.environment,
            )

        def has_ended() -> bool:
            meanwhile()
            return shell.poll() is not None

        try:
            assert shell.stdin
            with shell.stdin as keys:
                keys.write(typed.encode())
            wait_for(line, has_ended, _SECONDS)
        finally:
            shell.kill()
        ran = Ran(shell.wait(), self._shown.read_text())
        print(f"$ {line}\n{ran.shown}")  # pytest shows it if the test fails
        return ran
