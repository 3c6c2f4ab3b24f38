"""What a user would look up with kubectl."""

from harness.process import wait_for
from rig import Json
from rig.kube import Kube, service_path
from rig.world import World

FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
BINDINGS = "/apis/elbv2.k8s.aws/v1beta1/namespaces/default/targetgroupbindings"


def service(kube: Kube, name: str) -> Json:
    return kube.call("GET", service_path(name))


def hostname(kube: Kube, name: str) -> str | None:
    ingress = service(kube, name)["status"]["loadBalancer"].get("ingress")
    return str(ingress[0]["hostname"]) if ingress else None


def wait_for_hostname(kube: Kube, name: str) -> str:
    return wait_for(f"the hostname of {name}", lambda: hostname(kube, name))


def create_binding(kube: Kube, binding: Json) -> str:
    """Make one from `events.binding`, in the namespace `default`, and give its path."""
    name = binding["metadata"]["name"]
    kube.call("POST", BINDINGS, binding | {"metadata": {"name": name}})
    return f"{BINDINGS}/{name}"


def wait_for_condition(kube: Kube, name: str, kind: str, status: str) -> Json:
    """`name` is a Service's name, or any object's path."""

    def condition() -> Json | None:
        found = kube.call("GET", name) if name.startswith("/") else service(kube, name)
        conditions = found.get("status", {}).get("conditions", [])
        return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)

    return wait_for(f"{kind}={status} on {name}", condition)


def wait_until_gone(kube: Kube, name: str) -> None:
    wait_for(f"{name} to go", lambda: not kube.exists(service_path(name)))


def events(kube: Kube, name: str, reason: str | None = None) -> list[Json]:
    """The Events of the Service or Node with this name, or only those with one reason."""
    return [
        event
        for event in kube.items("events")
        if event["involvedObject"]["name"] == name and reason in (None, event["reason"])
    ]


def wait_for_event(kube: Kube, name: str, reason: str) -> Json:
    return wait_for(f"{reason} on {name}", lambda: events(kube, name, reason))[0]


def wait_for_network(world: World, node: str, *, unavailable: bool) -> Json:
    """A Node's NetworkUnavailable condition, once it has this status."""

    def condition() -> Json | None:
        conditions = world.kube.call("GET", world.machines[node].path)["status"]["conditions"]
        wanted = ("NetworkUnavailable", str(unavailable))
        return next((c for c in conditions if (c["type"], c["status"]) == wanted), None)

    return wait_for(f"NetworkUnavailable={unavailable} on {node}", condition)
