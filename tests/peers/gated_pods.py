"""Plays the kubelet for pods whose readiness gates may come from a webhook."""

from harness.process import wait_for
from rig import pods


class GatedPods:
    """The pods of the Service `default/NAME` that listen on `port`. Its one port is `web`."""

    def __init__(self, world, name, port):
        self._world, self._kube, self._name, self._port = world, world.kube, name, port
        self._endpoints = {}
        pods.allow_pods(world.kube)
        self._slice = f"{name}-{port}"
        ports = {"ports": [{"name": "web", "port": port}]}
        self._kube.call("POST", pods.SLICES, pods.endpoint_slice(self._slice, name, []) | ports)

    def start(self, name, node="node-1", address=None, gate=None):
        """Run a pod whose containers are ready, and give its address. Its template has `gate`."""
        address = address or self._world.add_pod_addresses(node)["IPv4"]
        node = self._world.machines[node].node["metadata"]["name"]
        wanted = pods.pod(name, self._name, node, gated=False, port=self._port)
        wanted["spec"]["readinessGates"] = [{"conditionType": gate}] if gate else []
        made = self._kube.call("POST", pods.PODS, wanted)
        ready = not made["spec"].get("readinessGates")
        self._kube.call(
            "PATCH", f"{pods.PODS}/{name}/status", {"status": pods.status(address, ready)}
        )
        self._endpoints[name] = pods.endpoint(name, made["metadata"]["uid"], address, node, ready)
        self._publish()
        return address

    def gates(self, name):
        """The status of each of a pod's gates, which is None until someone writes it."""
        pod = self._kube.call("GET", f"{pods.PODS}/{name}")
        found = {each["type"]: each["status"] for each in pod["status"]["conditions"]}
        kinds = (gate["conditionType"] for gate in pod["spec"].get("readinessGates", []))
        return {kind: found.get(kind) for kind in kinds}

    def wait_until_ready(self, name):
        wait_for(f"the gates of {name}", lambda: set(self.gates(name).values()) <= {"True"}, 120)
        status = pods.status(self._endpoints[name]["addresses"][0], ready=True)
        status["conditions"] += [{"type": kind, "status": "True"} for kind in self.gates(name)]
        self._kube.call("PATCH", f"{pods.PODS}/{name}/status", {"status": status})
        self._endpoints[name]["conditions"] |= {"ready": True, "serving": True}
        self._publish()

    def end(self, name):
        self._kube.call("DELETE", f"{pods.PODS}/{name}?gracePeriodSeconds=0")
        del self._endpoints[name]
        self._publish()

    def _publish(self):
        endpoints = list(self._endpoints.values())
        self._kube.call("PATCH", f"{pods.SLICES}/{self._slice}", {"endpoints": endpoints})
