"""elbow as a controller for the conformance rig: the stack on its own ministack, and the relay."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from harness import FUNCTIONS, ROOT, process, template
from harness.ministack import Ministack
from rig import RigError

_GRACE = 4  # seconds for running functions to finish; the rig allows ten in all


def _control(cloud_url: str, scratch: Path, cleanup: ExitStack) -> None:
    ministack = Ministack(scratch, cleanup)
    # Imported late, so that boto3 loads while ministack starts.
    import yaml

    from harness import deploy
    from harness.iam_judge import Judge, JudgedProxy
    from harness.local_aws import LocalSite
    from harness.relay import Relay
    from rig.kube import Api
    from rig.vpc import Aws

    judge = Judge(ministack.url, Aws(os.environ["ELBOW_UNCOUNTED_URL"]))
    urls = [cloud_url, ministack.url]
    if not os.environ.get("ELBOW_SKIP_IAM"):
        urls = [JudgedProxy(urlsplit(url).port or 80, judge).url for url in urls]

    output = Path(f"/proc/{os.getpid()}/fd/1")
    site = LocalSite(ministack, urls[0], urls[1], lambda _program: output)
    for service in ("s3", "cloudformation", "lambda"):
        site.client(service)
    parameters = _parameters()
    ministack.wait_until_ready()
    stack = deploy.by_cloudformation(site, parameters)

    # The rig's directory lasts for its run, and each scenario has a VPC of its own.
    starting = Path(os.environ["ELBOW_STARTING_FILE"])
    table = starting.with_name(f"table-{os.environ['ELBOW_VPC_ID']}.json")
    if table.exists():
        stack.put_items(json.loads(table.read_text()))

    @cleanup.callback
    def keep_table() -> None:
        stack.pause()
        with suppress(RigError):  # a function cut short leaves its lease, as a crash would
            process.wait_for("the functions", lambda: not ministack.running(), _GRACE)
        table.write_text(json.dumps(stack.items()))

    kubeconfig = Path(os.environ["KUBECONFIG"])
    if "true" in (parameters.get("TargetGroupBindings"), parameters.get("Ingresses")):
        for crd in (ROOT / "relay/chart/crds").glob("*.yaml"):
            Api.of(kubeconfig).define(yaml.safe_load(crd.read_text()))
    relay = Relay(stack, kubeconfig)
    cleanup.callback(relay.stop)
    with ThreadPoolExecutor() as threads:
        list(threads.map(stack.invoke_batch, FUNCTIONS))  # an empty batch warms a function
    relay.wait_until_answered()
    starting.unlink()
    while relay.process.poll() is None:
        if denials := judge.take_denials():  # ending fails the scenario
            raise RigError(f"IAM denied a call: {denials[0]}")
        time.sleep(0.1)
    raise RigError(f"the relay ended with status {relay.process.returncode}")


def _parameters() -> dict[str, str]:
    """ELBOW_FOO_BAR sets FooBar, if the template has such a parameter.

    The rig gives no mode, and no pod ranges unless the scenario manages routes.
    """
    given = {template.parameter_name(k): v for k, v in os.environ.items() if k.startswith("ELBOW_")}
    given["Mode"] = given.get("Mode") or "enforce"
    given["PodCidrs"] = given.get("PodCidrs") or "none"
    known = template.expanded()["Parameters"]
    return {k: v for k, v in given.items() if k in known}


if __name__ == "__main__":
    process.run(partial(_control, os.environ["AWS_ENDPOINT_URL"]))
