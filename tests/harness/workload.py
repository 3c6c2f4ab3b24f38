"""Plays the kubelet and the EndpointSlice controller, which the rig's cluster lacks."""

import time
from dataclasses import dataclass

from harness.process import wait_for
from harness.sample_cluster import add_pod_address
from rig import Json
from rig.pods import GATE as GATE
from rig.pods import PODS as PODS
from rig.pods import PORT as PORT
from rig.pods import SLICES as SLICES
from rig.pods import allow_pods as allow_pods
from rig.pods import clear as clear
from rig.pods import endpoint as endpoint
from rig.pods import endpoint_slice as endpoint_slice
from rig.pods import pod as pod
from rig.pods import status as status
from rig.world import World

# The fields of `World.apply` for a Service whose targets are a workload's pods.
SERVICE: Json = {
    "annotations": {"type": "nlb-ip"},
    "ports": [{"name": "web", "port": 80, "targetPort": "http"}],
}


@dataclass
class _Pod:
    uid: str
    address: str
    node: str
    ready: bool
    terminating: bool = False


class Workload:
    """The pods of the Service `default/NAME`. Each step ends by writing its EndpointSlice."""

    def __init__(self, world: World, name: str, gate: str = GATE) -> None:
        self._world, self._kube, self._name, self._gate = world, world.kube, name, gate
        self._pods: dict[str, _Pod] = {}
        self.published_at = 0.0  # when the last such write began, by the clock of `Call`
        allow_pods(world.kube)
        self._kube.call("POST", SLICES, endpoint_slice(name, name, []))

    def start(self, name: str, node: str, address: str | None = None, gated: bool = True) -> str:
        """Run a pod whose containers are ready, and give its address: by default, a new one."""
        address = address or add_pod_address(self._world, node)
        node = self._world.machines[node].node["metadata"]["name"]
        wanted = pod(name, self._name, node, gated=False)
        wanted["spec"]["readinessGates"] = [{"conditionType": self._gate}] if gated else []
        made = self._kube.call("POST", PODS, wanted)
        self._kube.call("PATCH", f"{PODS}/{name}/status", {"status": status(address, not gated)})
        self._pods[name] = _Pod(made["metadata"]["uid"], address, node, ready=not gated)
        self._publish()
        return address

    def gate(self, name: str) -> Json:
        """The condition of a pod's gate, which is empty until someone writes it."""
        conditions = self._kube.call("GET", f"{PODS}/{name}")["status"]["conditions"]
        return next((each for each in conditions if each["type"] == self._gate), {})

    def wait_until_ready(self, name: str) -> None:
        """Wait for a pod's gate to open, and then call the pod ready."""
        wait_for(f"the gate of {name} to open", lambda: self.gate(name).get("status") == "True")
        ready = status(self._pods[name].address, ready=True)
        ready["conditions"].append(self.gate(name))
        self._kube.call("PATCH", f"{PODS}/{name}/status", {"status": ready})
        self._pods[name].ready = True
        self._publish()

    def terminate(self, name: str) -> None:
        """Delete a pod, which serves on through its grace period."""
        self._kube.call("DELETE", f"{PODS}/{name}")
        self._pods[name].terminating = True
        self._publish()

    def end(self, name: str) -> None:
        self._kube.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        del self._pods[name]
        self._publish()

    def _publish(self) -> None:
        endpoints = [
            endpoint(name, each.uid, each.address, each.node, each.ready, each.terminating)
            for name, each in self._pods.items()
        ]
        self.published_at = time.monotonic()
        self._kube.call("PATCH", f"{SLICES}/{self._name}", {"endpoints": endpoints})
