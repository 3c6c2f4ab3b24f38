"""Plays the kubelet and the EndpointSlice controller, which the rig's cluster lacks."""

import time
from contextlib import suppress
from dataclasses import dataclass

from harness.process import wait_for
from harness.sample_cluster import add_pod_address
from rig import Json
from rig.kube import ApiError, Kube
from rig.world import World

GATE = "elbow/target-health"
PORT = 8080
PODS = "/api/v1/namespaces/default/pods"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
# The fields of `World.apply` for a Service whose targets are a workload's pods.
SERVICE: Json = {
    "annotations": {"type": "nlb-ip"},
    "ports": [{"name": "web", "port": 80, "targetPort": "http"}],
}
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"


@dataclass
class _Pod:
    uid: str
    address: str
    node: str
    ready: bool
    terminating: bool = False


class Workload:
    """The pods of the Service `default/NAME`. Each step ends by writing its EndpointSlice."""

    def __init__(self, world: World, name: str) -> None:
        self._world, self._kube, self._name = world, world.kube, name
        self._pods: dict[str, _Pod] = {}
        self.published_at = 0.0  # when the last such write began, by the clock of `Call`
        allow_pods(world.kube)
        self._kube.call("POST", SLICES, endpoint_slice(name, name, []))

    def start(self, name: str, node: str, address: str | None = None, gated: bool = True) -> str:
        """Run a pod whose containers are ready, and give its address: by default, a new one."""
        address = address or add_pod_address(self._world, node)
        node = self._world.machines[node].node["metadata"]["name"]
        made = self._kube.call("POST", PODS, pod(name, self._name, node, gated))
        self._kube.call("PATCH", f"{PODS}/{name}/status", {"status": status(address, not gated)})
        self._pods[name] = _Pod(made["metadata"]["uid"], address, node, ready=not gated)
        self._publish()
        return address

    def gate(self, name: str) -> Json:
        """The condition of a pod's gate, which is empty until someone writes it."""
        conditions = self._kube.call("GET", f"{PODS}/{name}")["status"]["conditions"]
        return next((each for each in conditions if each["type"] == GATE), {})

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


def allow_pods(kube: Kube) -> None:
    """A pod needs its namespace's service account, which a controller would have made."""
    if not kube.exists(f"{_ACCOUNTS}/default"):
        kube.call("POST", _ACCOUNTS, {"metadata": {"name": "default"}})


def clear(kube: Kube) -> None:
    """Remove what workloads have made, which `Kube.clear` leaves."""
    kube.call("DELETE", SLICES)
    for each in kube.call("GET", PODS)["items"]:
        with suppress(ApiError):
            kube.call("DELETE", f"{PODS}/{each['metadata']['name']}?gracePeriodSeconds=0")


def pod(name: str, service: str, node: str, gated: bool) -> Json:
    ports = [{"name": "http", "containerPort": PORT}]
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "image": "example.com/web", "ports": ports}],
        "readinessGates": [{"conditionType": GATE}] if gated else [],
    }
    return {"metadata": {"name": name, "labels": {"app": service}}, "spec": spec}


def status(address: str, ready: bool) -> Json:
    conditions = [
        {"type": "ContainersReady", "status": "True"},
        {"type": "Ready", "status": str(ready)},
    ]
    return {"phase": "Running", "podIP": address, "conditions": conditions}


def endpoint(
    name: str, uid: str, address: str, node: str, ready: bool = True, terminating: bool = False
) -> Json:
    conditions = {"ready": ready and not terminating, "serving": ready, "terminating": terminating}
    return {
        "addresses": [address],
        "nodeName": node,
        "conditions": conditions,
        "targetRef": {"kind": "Pod", "namespace": "default", "name": name, "uid": uid},
    }


def endpoint_slice(name: str, service: str, endpoints: list[Json]) -> Json:
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": [{"name": "web", "port": PORT}],
        "endpoints": endpoints,
    }
