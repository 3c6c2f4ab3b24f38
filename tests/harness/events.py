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
INGRESS_PREFIX = "alb.ingress.kubernetes.io/"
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


def binding(name: str = "web", group: str = "web", port: int | str = 80, **spec: object) -> Json:
    """A TargetGroupBinding `[namespace/]name`, of the Service with that name.

    `group` is a target group's name or its ARN.
    """
    namespace, short_name = qualified(name).split("/")
    defaults = {
        "targetGroupARN" if group.startswith("arn:") else "targetGroupName": group,
        "serviceRef": {"name": short_name, "port": port},
    }
    document = {
        "apiVersion": "elbv2.k8s.aws/v1beta1",
        "metadata": {"namespace": namespace, "name": short_name},
        "spec": defaults | spec,
    }
    return _stored("TargetGroupBinding", document)


def ingress(
    name: str = "web",
    routes: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    """An Ingress `[namespace/]name` of the class `alb`, with the finalizer that the relay gives it.

    `routes` maps `[host]/prefix` to `service:port`. By default all goes to port 80 of the Service
    with that name. An annotation's key without a slash gets `INGRESS_PREFIX`.
    """
    namespace, short_name = qualified(name).split("/")
    paths: dict[str, list[Json]] = {}
    for route, target in ({"/": f"{short_name}:80"} if routes is None else routes).items():
        (host, _, path), (service, port) = route.partition("/"), target.split(":")
        named = {"number": int(port)} if port.isdigit() else {"name": port}
        backend = {"service": {"name": service, "port": named}}
        entry = {"path": f"/{path}", "pathType": "Prefix", "backend": backend}
        paths.setdefault(host, []).append(entry)
    rules = [({"host": host} if host else {}) | {"http": {"paths": paths[host]}} for host in paths]
    prefixed = {k if "/" in k else INGRESS_PREFIX + k: v for k, v in (annotations or {}).items()}
    group = prefixed.get(f"{INGRESS_PREFIX}group.name")
    finalizer = f"group.ingress.k8s.aws/{group}" if group else "ingress.k8s.aws/resources"
    document = {
        "apiVersion": "networking.k8s.io/v1",
        "metadata": {
            "namespace": namespace,
            "name": short_name,
            "annotations": prefixed,
            "finalizers": [finalizer],
        },
        "spec": {"ingressClassName": "alb", "rules": rules, **spec},
    }
    return _stored("Ingress", document)


def networking(*sources: str, ports: Sequence[Json] = ({},)) -> Json:
    """A binding's `networking`, from security groups and ranges. By default, to any TCP port."""
    peers = [
        {"ipBlock": {"cidr": each}} if "/" in each else {"securityGroup": {"groupID": each}}
        for each in sources
    ]
    return {"ingress": [{"from": peers, "ports": list(ports)}]}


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


def binding_changed(
    binding: Json, service: Json | None, kind: str = "MODIFIED", epoch: int = EPOCH
) -> Json:
    """The relay adds the ports that the binding names, if there is such a Service."""
    if service:
        asked = binding["spec"]["serviceRef"]["port"]
        named = [each for each in service["spec"]["ports"] if asked in (each["port"], each["name"])]
        binding = binding | {"servicePorts": named}
    return _watched("Target Group Binding Changed", binding, kind, epoch)


def ingress_changed(
    ingress: Json,
    services: Sequence[Json],
    kind: str = "MODIFIED",
    epoch: int = EPOCH,
    params: Json | None = None,
) -> Json:
    """The relay adds the Services that the Ingress names, and its IngressClassParams' spec."""

    def backend(service: Json) -> Json:
        metadata = service["metadata"]
        read = {k: v for k, v in metadata["annotations"].items() if k.startswith(INGRESS_PREFIX)}
        return {
            "metadata": {"name": metadata["name"], "uid": metadata["uid"], "annotations": read},
            "spec": {k: v for k, v in service["spec"].items() if k in ("ports", "ipFamilies")},
        }

    joined = {"services": list(map(backend, services))} | ({"params": params} if params else {})
    return _watched("Ingress Changed", ingress | joined, kind, epoch)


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
    user: Json, *subsets: Json, sequence: int | None = None, epoch: int = EPOCH
) -> Json:
    """All the pods of a Service or a binding. By default its sequence is the highest so far."""
    own = {key: user["metadata"][key] for key in ("uid", "namespace", "name")}
    detail = {
        "epoch": epoch,
        "sequence": next(_versions) if sequence is None else sequence,
        "service": own,
        "subsets": list(subsets),
    }
    if user["kind"] == "TargetGroupBinding":
        service = {"namespace": own["namespace"], "name": user["spec"]["serviceRef"]["name"]}
        detail |= {"service": service, "binding": own}
    return envelope("elbow.relay", "Pod Targets Changed", detail)


def ingress_pods(ingress: Json, subsets: Mapping[str, Json], epoch: int = EPOCH) -> Json:
    """All the pods of an Ingress: a `subset` for each of its Services, by name."""
    detail = {
        "epoch": epoch,
        "sequence": next(_versions),
        "ingress": {key: ingress["metadata"][key] for key in ("uid", "namespace", "name")},
        "services": dict.fromkeys(subsets, True),
        "subsets": [each | {"service": name} for name, each in subsets.items()],
    }
    return envelope("elbow.relay", "Pod Targets Changed", detail)


def snapshot(
    services: Sequence[Json],
    nodes: Sequence[Json],
    epoch: int = EPOCH,
    bindings: Sequence[Json] | None = None,
    ingresses: Sequence[Json] | None = None,
) -> Json:
    """Without `bindings` or `ingresses`, it is from a relay that does not list those."""

    def versions(objects: Sequence[Json]) -> list[Json]:
        return [{key: o["metadata"][key] for key in ("uid", "resourceVersion")} for o in objects]

    detail = {"epoch": epoch, "part": 1, "parts": 1}
    listed = {"services": versions(services), "nodes": versions(nodes)}
    listed |= {} if bindings is None else {"bindings": versions(bindings)}
    listed |= {} if ingresses is None else {"ingresses": versions(ingresses)}
    return envelope("elbow.relay", "Cluster Snapshot", detail | listed)


def heartbeat() -> Json:
    return envelope("elbow.relay", "Relay Heartbeat", {})


def listing(
    services: Sequence[Json],
    nodes: Sequence[Json],
    epoch: int = EPOCH,
    bindings: Sequence[tuple[Json, Json | None]] | None = None,
    ingresses: Sequence[tuple[Json, Sequence[Json]]] | None = None,
) -> list[Json]:
    """All that the relay sends when it lists a cluster.

    Each binding comes with its Service, and each Ingress with its Services.
    """
    return [
        *(event(node, "ADDED", epoch) for node in nodes for event in (node_changed, route_needed)),
        *(service_changed(service, "ADDED", epoch) for service in services),
        *(binding_changed(*pair, "ADDED", epoch) for pair in bindings or ()),
        *(ingress_changed(*pair, "ADDED", epoch) for pair in ingresses or ()),
        snapshot(
            services,
            nodes,
            epoch,
            None if bindings is None else [each for each, _ in bindings],
            None if ingresses is None else [each for each, _ in ingresses],
        ),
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
