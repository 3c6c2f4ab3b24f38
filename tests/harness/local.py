"""Keeps a local AWS up, holding all that the files in events/ name, until interrupted."""

import os
import shlex
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import CACHE, TARGET, deploy, process, tool
from harness.local_aws import LocalAws
from harness.sample_cluster import ENFORCE, LIFECYCLE_HOOK, SampleCluster, stack_parameters

_FILE = CACHE / "local.env"
_HELP = f"""\
The local AWS is up; Ctrl-C stops it. In another terminal:

  . {shlex.quote(str(_FILE))}
  cargo lambda watch -A 127.0.0.1 &
  cargo lambda invoke --invoke-address 127.0.0.1 service-changed \\
    --data-file events/service-changed.added.json

The stack `elbow` is deployed too, so the CLI works, and events on its bus are handled."""


def _serve(scratch: Path, cleanup: ExitStack) -> None:
    aws = LocalAws(scratch, cleanup)
    cluster = SampleCluster(aws)
    cluster.add_node()
    cluster.add_control_plane()
    cluster.add_scaling_group("nodes", {cluster.cluster_tag: "owned"})
    features = {"LifecycleHook": LIFECYCLE_HOOK, "Ingresses": True}
    parameters = stack_parameters(cluster) | ENFORCE | features
    stack = deploy.by_cloudformation(aws.site, parameters)
    aws.ministack.keep_watch()

    variables = {
        **aws.site.environment("dummy"),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        **stack.settings(),
        "CARGO_TARGET_DIR": str(TARGET),  # so that `watch` finds the debug build done
    }
    paths = f"{tool('cargo-lambda', 'cargo-lambda').parent}:{TARGET / 'debug'}"
    lines = [
        "unset AWS_PROFILE AWS_SESSION_TOKEN",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'export PATH={shlex.quote(paths)}:"$PATH"',
    ]
    _FILE.write_text("".join(f"{line}\n" for line in lines))
    cleanup.callback(_FILE.unlink, missing_ok=True)
    print(f"{_HELP}\nIts functions log to {scratch}.")
    with suppress(KeyboardInterrupt):
        signal.pause()


if __name__ == "__main__":
    process.run(_serve)
