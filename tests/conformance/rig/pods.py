"""Pods and EndpointSlices. The rig's cluster has no kubelet, and no controller to write slices."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from rig import Json, RigError
from rig.kube import ApiError, Kube, service_path
from rig.vpc import Vpc

GATE = "elbow/target-health"
PORT = 8080
PODS = "/api/v1/namespaces/default/pods"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_STATES = ("ready", "unready", "terminating", "gone")


@dataclass
class _Pod:
    service: str
    node: str
    port: int  # of its container's port `http`
    uid: str
    addresses: dict[str, str]  # by family
    state: str = ""


class Pods:
    """A scenario's pods, in the namespace `default`. Pod `web-1` belongs to the Service `web`."""

    def __init__(self, vpc: Vpc, kube: Kube) -> None:
        self._vpc, self._kube = vpc, kube
        self._pods: dict[str, _Pod] = {}
        self._slices: dict[str, dict[str, Json]] = {}  # as last written, by Service and name
        self.published_at = 0.0  # when the last write of a slice began, by the clock of `Call`

    def change(self, pods: Mapping[str, Json]) -> None:
        """Start pods or change their states, and then write their Services' slices."""
        for name, options in pods.items():
            self._change(name, **options)
        for service in dict.fromkeys(self._pods[name].service for name in pods):
            self._slices.setdefault(service, {})
            self.publish(service)

    def address(self, name: str) -> str:
        return self._pods[name].addresses["IPv4"]

    def publish(self, service: str) -> None:
        """Bring a Service's slices up to date, if it exists and has ever had a pod."""
        if service not in self._slices or not self._kube.exists(service_path(service)):
            return
        written = self._slices[service]
        wanted = self._wanted(service, self._kube.call("GET", service_path(service))["spec"])
        emptied: dict[str, Json] = {name: old | {"endpoints": []} for name, old in written.items()}
        for name, each in (emptied | wanted).items():
            if each != written.get(name):
                self.published_at = time.monotonic()
                request = ("PATCH", f"{SLICES}/{name}") if name in written else ("POST", SLICES)
                self._kube.call(*request, each)
                written[name] = each

    def _wanted(self, service: str, spec: Json) -> dict[str, Json]:
        """One slice for each family, and for each number that the named port has."""
        slices: dict[str, Json] = {}
        for name, each in self._pods.items():
            if each.service != service or each.state == "gone":
                continue
            ports = [
                {
                    "name": port.get("name", ""),
                    "protocol": port["protocol"],
                    "port": each.port if port["targetPort"] == "http" else port["targetPort"],
                }
                for port in spec["ports"]
            ]
            ready, terminating = each.state != "unready", each.state == "terminating"
            for family in spec["ipFamilies"]:
                key = f"{service}-{family.lower()}-{each.port}"
                empty = endpoint_slice(key, service, []) | {"addressType": family, "ports": ports}
                slices.setdefault(key, empty)["endpoints"].append(
                    endpoint(name, each.uid, each.addresses[family], each.node, ready, terminating)
                )
        return slices

    def _change(self, name: str, state: str = "ready", node: str = "", port: int = PORT) -> None:
        if state not in _STATES:
            raise RigError(f"pod {name}: the state is one of {', '.join(_STATES)}")
        if name not in self._pods:
            self._start(name, node, port)
        found = self._pods[name]
        found.state = state
        if state in ("ready", "unready"):
            conditions = [
                {"type": kind, "status": str(state == "ready")}
                for kind in ("ContainersReady", "Ready")
            ]
            addresses = [{"ip": address} for address in found.addresses.values()]
            now = status(self.address(name), True) | {"conditions": conditions, "podIPs": addresses}
            self._kube.call("PATCH", f"{PODS}/{name}/status", {"status": now})
        else:
            grace = "?gracePeriodSeconds=0" if state == "gone" else ""
            self._kube.call("DELETE", f"{PODS}/{name}{grace}")

    def _start(self, name: str, node: str, port: int) -> None:
        if node not in self._vpc.machines:
            raise RigError(f"pod {name} is new, so it needs one of the scenario's nodes")
        if not self._pods:
            allow_pods(self._kube)
        service = name.rpartition("-")[0]
        hostname = self._vpc.machines[node].node["metadata"]["name"]
        made = self._kube.call("POST", PODS, pod(name, service, hostname, gated=False, port=port))
        addresses = self._vpc.add_pod_addresses(node)
        self._pods[name] = _Pod(service, hostname, port, made["metadata"]["uid"], addresses)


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


def pod(name: str, service: str, node: str, gated: bool, port: int = PORT) -> Json:
    ports = [{"name": "http", "containerPort": port}]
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
