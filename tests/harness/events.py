"""EventBridge events for elbow: the files in events/, and builders of others like them."""

import copy
import itertools
import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from harness import ACCOUNT, ROOT
from rig import Json
from rig.host import REGION
from rig.kube import qualified
from rig.vpc import Machine
from rig.world import ANNOTATION_PREFIX

SAMPLES = ROOT / "events"
EPOCH = 1767225600000  # that of every sample
_TIME = "%Y-%m-%dT%H:%M:%SZ"
_versions = itertools.count(100_000)  # above every sample's


def sample(name: str) -> Json:
    """The file events/NAME.json."""
    return dict(json.loads((SAMPLES / f"{name}.json").read_text()))


# Kubernetes objects. Each has a higher resourceVersion than any made before it.


def service(
    name: str = "web",
    ports: Mapping[int, int] | Sequence[Json] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    """A Service `[namespace/]name`, whose UID follows from that name.

    `ports` maps ports to node ports, or is the spec's own list. An annotation's key without a
    slash gets the prefix of AWS's.
    """
    namespace, short_name = qualified(name).split("/")
    ports = {80: 30080} if ports is None else ports
    if isinstance(ports, Mapping):
        ports = [
            {"name": f"port-{port}", "protocol": "TCP", "port": port, "nodePort": node_port}
            for port, node_port in ports.items()
        ]
    metadata = {
        "namespace": namespace,
        "name": short_name,
        "annotations": {
            key if "/" in key else ANNOTATION_PREFIX + key: value
            for key, value in (annotations or {}).items()
        },
        "finalizers": ["service.kubernetes.io/load-balancer-cleanup"],
    }
    defaults = {
        "type": "LoadBalancer",
        "sessionAffinity": "None",
        "externalTrafficPolicy": "Cluster",
    }
    return _stored("Service", {"metadata": metadata, "spec": {**defaults, "ports": ports, **spec}})


def node(machine: Machine) -> Json:
    return _stored("Node", machine.node)


def balancer_name(service: Json) -> str:
    return ("a" + str(service["metadata"]["uid"]).replace("-", ""))[:32]


def _stored(kind: str, document: Json) -> Json:
    stored: Json = {"apiVersion": "v1", "kind": kind, **copy.deepcopy(document)}
    metadata = stored["metadata"]
    path = f"{kind}/{metadata.get('namespace', '')}/{metadata['name']}"
    metadata["uid"] = str(uuid.uuid5(uuid.NAMESPACE_URL, path))
    metadata["resourceVersion"] = str(next(_versions))
    metadata["creationTimestamp"] = _now()
    return stored


# The relay's events. `kind` is ADDED, MODIFIED or DELETED.


def service_changed(service: Json, kind: str = "MODIFIED", epoch: int = EPOCH) -> Json:
    return _watched("Service Changed", service, kind, epoch)


def node_changed(node: Json, kind: str = "MODIFIED", epoch: int = EPOCH) -> Json:
    return _watched("Node Changed", node, kind, epoch)


def route_needed(node: Json, kind: str = "MODIFIED", epoch: int = EPOCH) -> Json:
    return _watched("Route Needed", node, kind, epoch)


def pod(
    address: str, machine: Machine, gated: str | None = None, terminating: bool = False
) -> Json:
    """One of the pods in `pod_targets`. `gated` is its UID, while it waits for a gate."""
    flags = {"gated": gated, "terminating": terminating}
    return {"address": address, "instance": machine.instance_id} | {
        name: value for name, value in flags.items() if value
    }


def subset(pods: Sequence[Json], ports: Mapping[str, int] | None = None) -> Json:
    """Pods that listen on the same ports. By default, on 8080 for the default port of `service`."""
    return {"ports": dict({"port-80": 8080} if ports is None else ports), "pods": list(pods)}


def pod_targets(
    service: Json, *subsets: Json, sequence: int | None = None, epoch: int = EPOCH
) -> Json:
    """All the pods of a Service. By default its sequence is higher than any before it."""
    detail = {
        "epoch": epoch,
        "sequence": next(_versions) if sequence is None else sequence,
        "service": {key: service["metadata"][key] for key in ("uid", "namespace", "name")},
        "subsets": list(subsets),
    }
    return envelope("elbow.relay", "Pod Targets Changed", detail)


def snapshot(services: Sequence[Json], nodes: Sequence[Json], epoch: int = EPOCH) -> Json:
    def versions(objects: Sequence[Json]) -> list[Json]:
        return [{key: o["metadata"][key] for key in ("uid", "resourceVersion")} for o in objects]

    detail = {"epoch": epoch, "part": 1, "parts": 1}
    listed = {"services": versions(services), "nodes": versions(nodes)}
    return envelope("elbow.relay", "Cluster Snapshot", detail | listed)


def heartbeat() -> Json:
    return envelope("elbow.relay", "Relay Heartbeat", {})


def listing(services: Sequence[Json], nodes: Sequence[Json], epoch: int = EPOCH) -> list[Json]:
    """All that the relay sends when it lists a cluster."""
    return [
        *(event(node, "ADDED", epoch) for node in nodes for event in (node_changed, route_needed)),
        *(service_changed(service, "ADDED", epoch) for service in services),
        snapshot(services, nodes, epoch),
    ]


def _watched(detail_type: str, document: Json, kind: str, epoch: int) -> Json:
    return envelope("elbow.relay", detail_type, {"type": kind, "object": document, "epoch": epoch})


# An administrator's events


def api_changed(cluster: Json, instance_groups: Sequence[Json], kind: str = "MODIFIED") -> Json:
    """These are ordered by time, in whole seconds, so each is stamped later than the one before."""
    detail = {"type": kind, "cluster": cluster, "instanceGroups": instance_groups}
    time = datetime.fromtimestamp(EPOCH // 1000 + next(_versions), UTC).strftime(_TIME)
    return envelope("elbow.admin", "API Load Balancer Changed", detail) | {"time": time}


def sample_manifest(
    kind: str,
    clients: Sequence[str] = ("203.0.113.0/24",),
    change: str = "MODIFIED",
    **balancer: object,
) -> Json:
    """An event for the samples' kops cluster, with a load balancer of this class and fields."""
    detail = sample("api-load-balancer.applied")["detail"]
    api = {"loadBalancer": {"class": kind, "type": "Public", **balancer}}
    detail["cluster"]["spec"] |= {"api": api, "kubernetesApiAccess": list(clients)}
    return api_changed(detail["cluster"], detail["instanceGroups"], change)


# AWS's events


def instance_state(instance_id: str, state: str) -> Json:
    detail = {"instance-id": instance_id, "state": state}
    return envelope("aws.ec2", "EC2 Instance State-change Notification", detail)


def spot_notice(instance_id: str) -> Json:
    detail = {"instance-id": instance_id, "instance-action": "terminate"}
    return envelope("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)


def lifecycle_action(instance_id: str, hook: str, group: str = "nodes") -> Json:
    detail = {
        "LifecycleActionToken": str(uuid.uuid4()),
        "AutoScalingGroupName": group,
        "LifecycleHookName": hook,
        "EC2InstanceId": instance_id,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    }
    return envelope("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", detail)


def scheduled() -> Json:
    return envelope("aws.events", "Scheduled Event", {})


def watch() -> Json:
    """What WatchRule sends to the sweep's queue. `Stack.watch` fires the rule itself."""
    return {"source": "elbow", "detail-type": "Watch Requested", "time": _now()}


def envelope(source: str, detail_type: str, detail: Json) -> Json:
    return {
        "version": "0",
        "id": str(uuid.uuid4()),
        "detail-type": detail_type,
        "source": source,
        "account": ACCOUNT,
        "time": _now(),
        "region": REGION,
        "resources": [],
        "detail": detail,
    }


def _now() -> str:
    return datetime.now(UTC).strftime(_TIME)
