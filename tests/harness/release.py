"""What can be deployed: this checkout, or the last release, which `scripts/released` builds."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness import CACHE, FUNCTIONS, ROOT, binary, installed, template
from rig import Json

COMMIT = "81b840c"  # also in scripts/released
# The functions' settings that docs/upgrading.md overrides, as a stack keeps its old defaults.
UPGRADE_PARAMETERS = {"NlbSecurityGroups": "true", "LegacyClusterTag": "auto"}
# Their statements are now in other policies of the same roles, as CHANGELOG.md says.
MERGED_POLICIES = {
    "BackendGroupPolicy",
    "NeverTheApiServerPolicy",
    "NodeRulesPolicy",
    "NothingPublicPolicy",
}


@dataclass(frozen=True)
class Release:
    name: str
    binary: Callable[[str], Path]
    source: Callable[[], bytes]  # of template.yaml
    template: Callable[[], Json]  # after the SAM transform

    def functions(self) -> list[str]:
        resources = self.template()["Resources"]
        return [each for each in FUNCTIONS if template.logical_id(each, "Function") in resources]


def _released_binary(name: str) -> Path:
    directory = os.environ.get("ELBOW_RELEASED_BINARIES") or CACHE / "released"
    return installed(directory, name, "scripts/released")


@cache
def _released_source() -> bytes:
    return subprocess.check_output(["git", "show", f"{COMMIT}:template.yaml"], cwd=ROOT)


@cache
def _released_template() -> Json:
    return template.expand(_released_source())


# Tests replace `expanded`, so it is looked up each time.
CURRENT = Release("current", binary, template.TEMPLATE.read_bytes, lambda: template.expanded())
RELEASED = Release("released", _released_binary, _released_source, _released_template)
