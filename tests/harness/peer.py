"""Runs the peer, Kubernetes' own AWS controller, for a cluster in the local AWS."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import ROOT
from harness.stack import Site
from rig.host import Child
from rig.vpc import POD_CIDR
from rig.world import World

PEER = ROOT / "tests/conformance/peer"


@contextmanager
def running_peer(site: Site, world: World, *flags: str, routes: bool = True) -> Iterator[Child]:
    """Its calls are recorded with the caller `peer`. `flags` go to kube-controller-manager."""
    environment = {
        **site.environment("peer"),
        "AWS_ENDPOINT_URL": site.cloud_url,
        "KUBECONFIG": str(world.kube.kubeconfig),
        "ELBOW_CLUSTER_NAME": world.cluster,
        "ELBOW_VPC_ID": world.vpc_id,
        "ELBOW_POD_CIDRS": POD_CIDR if routes else "",
    }
    peer = Child([str(PEER), *flags], site.log("peer"), environment)
    try:
        yield peer
    finally:
        peer.stop()
