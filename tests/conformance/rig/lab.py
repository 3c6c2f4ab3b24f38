"""Puts the parts together: servers that last a run, and a fresh trial for each scenario."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from botocore.exceptions import ClientError

from rig import Json, RigError, ingresses, pods, snapshot
from rig.host import Child
from rig.kube import Kube
from rig.moto import Moto
from rig.proxy import Proxy
from rig.vpc import POD_CIDR, Aws
from rig.world import CLUSTER, World

_BOTH_FAMILIES = "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112"


class Lab:
    def __init__(
        self, controller: str, scratch: Path, logs: Path, cleanup: ExitStack, kube: str = "kube"
    ) -> None:
        """`kube` is the name by which scripts/tools installs the API server."""
        self.controller, self.logs = controller, logs
        self._moto = Moto(logs, cleanup)
        self.kube = Kube(scratch, cleanup, kube, [_BOTH_FAMILIES])
        self.aws = Aws(self._moto.url)
        self.proxy = Proxy(self._moto.port)
        self._moto.wait_until_ready()

    @contextmanager
    def trial(
        self,
        name: str,
        nodes: int,
        routes: bool,
        settings: Mapping[str, str] | None = None,
        *,
        ipv6: bool = False,
        read_aws: Callable[[World], Json] = snapshot.read_aws,
    ) -> Iterator["Trial"]:
        """An empty account and cluster, a new world in them, and a newly started controller."""
        self.kube.clear()
        pods.clear(self.kube)
        self._moto.reset()
        self.proxy.calls = []
        world = World(self.aws, self.kube)
        if ipv6:
            world.add_ipv6_ranges()
        world.add_nodes({f"node-{number + 1}": {} for number in range(nodes)})
        if settings and settings.get(ingresses.SETTING) == "true":
            world.ingress_classes({ingresses.CLASS: {}})
        trial = Trial(self, world, self.logs / f"{name}.log", routes, settings or {}, read_aws)
        try:
            trial.wait_until_ready()
            yield trial
        finally:
            trial.controller.stop()
            while time.monotonic() - self.proxy.last_activity() < 0.05:
                time.sleep(0.05)  # a delayed call must not land in the next trial's account
            lines = (json.dumps(asdict(call)) + "\n" for call in self.proxy.calls)
            (self.logs / f"{name}.calls.jsonl").write_text("".join(lines))


class Trial:
    def __init__(
        self,
        lab: Lab,
        world: World,
        log: Path,
        routes: bool,
        settings: Mapping[str, str],
        read_aws: Callable[[World], Json],
    ) -> None:
        self.world, self.proxy, self._read_aws = world, lab.proxy, read_aws
        self._command, self._log = lab.controller, log
        self._starting = lab.kube.kubeconfig.with_name("starting")
        self._environment = {
            **settings,
            "ELBOW_STARTING_FILE": str(self._starting),
            "KUBECONFIG": str(lab.kube.kubeconfig),
            "AWS_ENDPOINT_URL": lab.proxy.url,
            "ELBOW_UNCOUNTED_URL": f"http://127.0.0.1:{lab.proxy.upstream}",
            "ELBOW_CLUSTER_NAME": CLUSTER,
            "ELBOW_VPC_ID": world.vpc_id,
            "ELBOW_POD_CIDRS": POD_CIDR if routes else "",
        }
        self._aws: Json | None = None  # kept until someone writes to AWS: reading it is slow
        self._aws_read_at = 0.0
        log.unlink(missing_ok=True)
        self.start_controller()

    def start_controller(self) -> None:
        self._starting.unlink(missing_ok=True)
        self.controller = Child(["sh", "-c", self._command], self._log, self._environment)
        self._should_run = True

    def wait_until_ready(self) -> None:
        """Wait until the controller is idle, and has removed its starting file if it made one."""
        self.controller.wait_until_idle()
        deadline = time.monotonic() + 120
        while self._starting.exists() and not self.crashed():
            if time.monotonic() > deadline:
                raise RigError("\n".join(["never became ready:", *self.controller.log_tail()]))
            time.sleep(0.05)

    def crashed(self) -> bool:
        return self._should_run and self.controller.exit_code() is not None

    def perform(self, action: str, argument: object) -> None:
        if action != "controller":
            getattr(self.world, action)(argument)
            self._aws = None
            return
        if argument in ("stop", "restart"):
            self.controller.stop()
            self._should_run = False
        if argument in ("start", "restart"):
            self.start_controller()
            self.wait_until_ready()

    def observe(self) -> Json | None:
        """A snapshot, or None if the controller changed AWS while it was being read."""
        started = time.monotonic()

        def written_since(moment: float) -> bool:
            return self.proxy.last_activity(writes_only=True) > moment

        if self._aws is None or written_since(self._aws_read_at):
            try:
                self._aws, self._aws_read_at = self._read_aws(self.world), started
            except (ClientError, KeyError):
                if not written_since(started):
                    raise
                return None
        whole = self._aws | snapshot.read_kubernetes(self.world)
        return None if written_since(started) else snapshot.normalise(whole, self.world.names)

    def warnings(self) -> dict[str, tuple[str, str]]:
        """Warning events, as (object, message), by a key that each repeat changes."""
        forms = {"Service": "{namespace}/{name}", "Ingress": "Ingress {namespace}/{name}"}
        return {
            event["metadata"]["resourceVersion"]: (
                forms[event["involvedObject"]["kind"]].format(**event["involvedObject"]),
                event.get("message", ""),
            )
            for event in self.world.kube.items("events")
            if event.get("type") == "Warning" and event["involvedObject"].get("kind") in forms
        }
