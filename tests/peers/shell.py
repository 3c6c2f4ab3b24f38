"""Runs a page's kubectl commands against the rig's API server."""

import os
import shutil
import subprocess

import pytest


class Shell:
    def __init__(self, kube, home):
        if not shutil.which("kubectl"):
            pytest.skip("needs kubectl on PATH")
        self._home = home
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "KUBECONFIG": str(kube.kubeconfig),
        }

    def __call__(self, script):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=self._home,
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        return done.stdout
