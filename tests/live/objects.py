"""The story's Services, Ingress and kops manifest, fitted to the scratch VPC."""

import copy
import time
import uuid
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network

from harness import events
from live.pods import POD_PORT
from live.run import Run
from live.scratch import PLAIN_PORT, PROXIED_PORT, VPC_CIDR, Scratch
from rig import Json
from rig.world import ANNOTATION_PREFIX


def ingress(run: Run, client: IPv4Network, certificate_arn: str) -> tuple[Json, Json]:
    """The demo's ingress controller: its stale version, and then its current one."""
    uid = str(uuid.uuid4())  # It names the load balancer, which must be this run's alone.
    stale, current = (
        events.sample(f"service-changed.{name}")["detail"]["object"] for name in ("stale", "added")
    )
    for service in (stale, current):
        service["metadata"] |= {"uid": uid, "namespace": run.name}
        service["spec"]["loadBalancerSourceRanges"] = [str(client)]
    current["metadata"]["annotations"] |= {
        f"{ANNOTATION_PREFIX}ssl-cert": certificate_arn,
        f"{ANNOTATION_PREFIX}cross-zone-load-balancing-enabled": "true",
    }
    return stale, current


def network(run: Run, client: IPv4Network) -> Json:
    """A Network load balancer with PROXY on one of its two ports."""
    annotations = {
        "type": "nlb",
        "proxy-protocol": "80",
        "cross-zone-load-balancing-enabled": "true",
    }
    ports = {80: PROXIED_PORT, 443: PLAIN_PORT}
    return events.service(
        f"{run.name}/network", ports, annotations, loadBalancerSourceRanges=[str(client)]
    )


def external(run: Run, client: IPv4Network) -> Json:
    """A Service written for the AWS Load Balancer Controller, with PROXY to its pods."""
    annotations = {
        "nlb-target-type": "ip",
        "scheme": "internet-facing",
        "proxy-protocol": "*",
        "cross-zone-load-balancing-enabled": "true",
    }
    return events.service(
        f"{run.name}/pods",
        [{"name": "http", "protocol": "TCP", "port": 80, "targetPort": POD_PORT}],
        annotations,
        loadBalancerClass="service.k8s.aws/nlb",
        loadBalancerSourceRanges=[str(client)],
    )


def backends(run: Run) -> list[Json]:
    """The Services of `site`."""
    pods = [{"name": "http", "protocol": "TCP", "port": 80, "targetPort": POD_PORT}]
    to_pods = {f"{events.INGRESS_PREFIX}target-type": "ip"}
    return [
        events.service(f"{run.name}/pods", pods, to_pods, type="ClusterIP"),
        events.service(f"{run.name}/nodes", {80: PLAIN_PORT}, type="NodePort"),
    ]


def site(run: Run, client: IPv4Network, certificate_arn: str, paths: Mapping[str, str]) -> Json:
    """An Ingress for the certificate's domain. `paths` has each prefix with its Service."""
    annotations = {
        "scheme": "internet-facing",
        "inbound-cidrs": str(client),
        "listen-ports": '[{"HTTP": 80}, {"HTTPS": 443}]',
        "certificate-arn": certificate_arn,
    }
    routes = {f"{run.cluster}{prefix}": f"{service}:80" for prefix, service in paths.items()}
    return events.ingress(f"{run.name}/site", routes, annotations)


def deletion(service: Json) -> Json:
    last = copy.deepcopy(service)
    last["metadata"]["resourceVersion"] = str(int(service["metadata"]["resourceVersion"]) + 1)
    return events.service_changed(last, "DELETED")


def drift_check(subjects: Sequence[Json], function: str = "service-changed") -> Json:
    """What a sweep asks of a function: to read these objects' load balancers in full."""
    kind = "ingresses" if function == "ingress-changed" else "services"
    uids = [each["metadata"]["uid"] for each in subjects]
    # A day ahead, so that no reading counts as recent enough, whatever this machine's clock says.
    detail = {"function": function, kind: uids, "since": _now() + 86_400_000}
    return events.envelope("elbow", "Reconcile Requested", detail)


def manifest(run: Run, scratch: Scratch, clients: Sequence[str], change: str = "MODIFIED") -> Json:
    """The event that `elbow apply` or `elbow delete` would send."""
    detail = events.sample("api-load-balancer.applied")["detail"]
    subnets = [
        {"name": each.zone, "type": "Public", "zone": each.zone, "cidr": each.cidr, "id": each.id}
        for each in scratch.subnets
    ]
    detail["cluster"]["metadata"]["name"] = run.cluster
    detail["cluster"]["spec"] |= {
        "kubernetesApiAccess": list(clients),
        "networkCIDR": VPC_CIDR,
        "networkID": scratch.vpc_id,
        "subnets": subnets,
    }
    for group in detail["instanceGroups"]:
        group["metadata"]["labels"]["kops.k8s.io/cluster"] = run.cluster
        group["spec"]["subnets"] = [subnet["name"] for subnet in subnets]
    detail |= {"type": change, "sequence": _now()}
    return events.envelope("elbow.admin", "API Load Balancer Changed", detail)


def _now() -> int:
    return time.time_ns() // 1_000_000
