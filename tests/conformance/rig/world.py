"""Builds the cluster a scenario starts from, and makes the changes its steps ask for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rig import Json, RigError, ingresses
from rig.kube import CLASS_PARAMS, INGRESS_CLASSES, Kube, ingress_path, qualified, service_path
from rig.pods import Pods
from rig.vpc import Aws, Vpc

CLUSTER = "conformance"
ANNOTATION_PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"


class World(Vpc):
    """A VPC and its Kubernetes cluster. README.md describes the arguments of the step actions."""

    def __init__(self, aws: Aws, kube: Kube, cluster: str = CLUSTER) -> None:
        super().__init__(aws, cluster)
        self.kube = kube
        self.workloads = Pods(self, kube)

    def apply(self, services: Mapping[str, Json]) -> None:
        for name, fields in services.items():
            spec = dict(fields)
            annotations = {
                key if "/" in key else ANNOTATION_PREFIX + key: value and self._expand(value)
                for key, value in spec.pop("annotations", {}).items()
            }
            path = service_path(name)
            if self.kube.exists(path):
                patch = {"metadata": {"annotations": annotations}, "spec": spec}
                self.kube.call("PATCH", path, patch)
                self.workloads.publish(name)
                continue
            self._add_namespace_of(name)
            short_name = name.rpartition("/")[2]
            service = {
                "metadata": {"name": short_name, "annotations": annotations},
                "spec": {"type": "LoadBalancer", "selector": {"app": short_name}, **spec},
            }
            uid = self.kube.call("POST", path.rpartition("/")[0], service)["metadata"]["uid"]
            # Kubernetes derives a balancer's name from the Service's uid.
            self.name(f"lb:{qualified(name)}", ("a" + uid.replace("-", ""))[:32])
            self.workloads.publish(name)

    def pods(self, pods: Mapping[str, Json]) -> None:
        self.workloads.change(pods)

    def delete(self, services: Iterable[str]) -> None:
        for name in services:
            self.kube.call("DELETE", service_path(name))

    def ingresses(self, wanted: Mapping[str, Json | None]) -> None:
        for name, fields in wanted.items():
            if fields is None:
                self.kube.call("DELETE", ingress_path(name))
            else:
                self._add_namespace_of(name)
                ingresses.apply(self.kube, name, fields, self._expand)

    def ingress_classes(self, wanted: Mapping[str, Json | None]) -> None:
        for name, options in wanted.items():
            if options is None:
                self.kube.call("DELETE", f"{INGRESS_CLASSES}/{name}")
            else:
                ingresses.apply_class(self.kube, name, **options)

    def class_params(self, wanted: Mapping[str, Json | None]) -> None:
        for name, spec in wanted.items():
            if spec is None:
                self.kube.call("DELETE", f"{CLASS_PARAMS}/{name}")
            else:
                ingresses.apply_params(self.kube, name, spec, self._expand)

    def certificates(self, domains: Mapping[str, Iterable[str]]) -> None:
        for name, own in domains.items():
            self.add_certificate(name, *own)

    def add_nodes(self, nodes: Mapping[str, Json]) -> None:
        for name, options in nodes.items():
            self.launch(name, **options)
            self.join(name)

    def label_nodes(self, nodes: Mapping[str, Json]) -> None:
        for name, labels in nodes.items():
            self.kube.call("PATCH", self.machines[name].path, {"metadata": {"labels": labels}})

    def remove_nodes(self, nodes: Iterable[str]) -> None:
        for name in nodes:
            self.kube.call("DELETE", self.machines[name].path)

    def join(self, name: str) -> None:
        self.kube.call("POST", "/api/v1/nodes", self.machines[name].node)

    def _add_namespace_of(self, name: str) -> None:
        namespace = qualified(name).partition("/")[0]
        if not self.kube.exists(f"/api/v1/namespaces/{namespace}"):
            self.kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})

    def _expand(self, text: Any) -> str:
        if not isinstance(text, str):
            raise RigError(f"annotation value {text!r} needs quotes")
        return re.sub(r"\$\((.+?)\)", lambda match: self.resource(match[1]), text)
