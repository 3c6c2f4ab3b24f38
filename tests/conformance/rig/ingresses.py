"""Ingresses, their classes and those classes' parameters. README.md describes the short forms."""

import json
import time
from collections.abc import Callable, Mapping

from rig import Json
from rig.kube import CLASS_PARAMS, INGRESS_CLASSES, Api, ApiError, ingress_path

ANNOTATION_PREFIX = "alb.ingress.kubernetes.io/"
CLASS = "alb"
SETTING = "ELBOW_INGRESSES"
_CONTROLLER = "ingress.k8s.aws/alb"
_GROUP, _KIND = "elbv2.k8s.aws", "IngressClassParams"
_WEBHOOK_SECONDS = 5

Expand = Callable[[str], str]  # puts ids in the place of `$(cert:x)` and the like


def apply(api: Api, name: str, fields: Json, expand: Expand) -> None:
    """Create an Ingress, by default of the class `alb`, or merge these fields into it."""
    spec = dict(fields)
    annotations = {
        key if "/" in key else ANNOTATION_PREFIX + key: _text(value, expand)
        for key, value in spec.pop("annotations", {}).items()
    }
    if spec.get("rules"):
        spec["rules"] = [_rule(host, paths) for host, paths in spec["rules"].items()]
    if spec.get("defaultBackend"):
        spec["defaultBackend"] = _backend(spec["defaultBackend"])
    changes = {"metadata": {"annotations": annotations}, "spec": spec}
    _put(api, ingress_path(name), changes, {"spec": {"ingressClassName": CLASS}})


def apply_class(api: Api, name: str, params: str | None = None, default: bool = False) -> None:
    """An IngressClass of LBC's controller. `params` names its IngressClassParams."""
    annotations = {"ingressclass.kubernetes.io/is-default-class": str(default).lower()}
    parameters = params and {"apiGroup": _GROUP, "kind": _KIND, "name": params}
    spec = {"controller": _CONTROLLER, "parameters": parameters}
    _put(api, f"{INGRESS_CLASSES}/{name}", {"metadata": {"annotations": annotations}, "spec": spec})


def apply_params(api: Api, name: str, spec: Json, expand: Expand) -> None:
    define_params(api)
    changes = {"spec": json.loads(expand(json.dumps(spec)))}
    _put(api, f"{CLASS_PARAMS}/{name}", changes, {"apiVersion": f"{_GROUP}/v1beta1", "kind": _KIND})


def define_params(api: Api) -> None:
    """Define IngressClassParams, with any fields, unless the cluster knows the kind."""
    if api.exists(CLASS_PARAMS):
        return
    plural, schema = _KIND.lower(), {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1beta1", "served": True, "storage": True}
    spec = {
        "group": _GROUP,
        "scope": "Cluster",
        "names": {"kind": _KIND, "plural": plural},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    api.define({"metadata": {"name": f"{plural}.{_GROUP}"}, "spec": spec})


def _text(value: object, expand: Expand) -> str | None:
    """A list or a map stands for its JSON, and None removes the annotation."""
    if value is None:
        return None
    return expand(value if isinstance(value, str) else json.dumps(value))


def _rule(host: str, paths: Mapping[str, str]) -> Json:
    entries = []
    for key, backend in paths.items():
        kind, _, path = key.rpartition(" ")
        entries.append({"path": path, "pathType": kind or "Prefix", "backend": _backend(backend)})
    return {"host": host, "http": {"paths": entries}}


def _backend(text: str) -> Json:
    name, _, port = text.partition(":")
    named = {"number": int(port)} if port.isdecimal() else {"name": port or "use-annotation"}
    # A merge must drop the other way of naming the port.
    return {"service": {"name": name, "port": {"number": None, "name": None} | named}}


def _put(api: Api, path: str, changes: Json, when_new: Json | None = None) -> None:
    collection, _, name = path.rpartition("/")
    request = "PATCH", path, changes
    if not api.exists(path):
        new = {"metadata": {"name": name}} | (when_new or {})
        merged = {key: new.get(key, {}) | part for key, part in changes.items()}
        request = "POST", collection, new | merged
    deadline = time.monotonic() + _WEBHOOK_SECONDS
    while True:
        try:
            api.call(*request)
            return
        except ApiError as error:  # LBC's webhook refuses a class that it has yet to hear of
            if "admission webhook" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
