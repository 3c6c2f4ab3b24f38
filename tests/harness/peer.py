"""Runs a peer of elbow's for a cluster in the local AWS.

LBC and cloud-provider-aws come from outside the project, and run only under
tests/conformance/isolated. A test skips with `LBC.obstacle()` or `PROVIDER.obstacle()`, if any.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from harness.process import wait_for
from harness.stack import Site
from rig import RigError
from rig.host import Child
from rig.peers import BUILT_IN, Peer
from rig.peers import LBC as LBC
from rig.peers import PROVIDER as PROVIDER
from rig.vpc import POD_CIDR
from rig.world import World


def running_peer(
    site: Site, world: World, *flags: str, routes: bool = True
) -> AbstractContextManager[Child]:
    """Kubernetes 1.25's own. Its calls have the caller `peer`, and `flags` go to it."""
    return _running(BUILT_IN, "peer", site, world, flags, routes)


def running_provider(
    site: Site, world: World, *flags: str, routes: bool = True
) -> AbstractContextManager[Child]:
    """The current cloud-provider-aws. Its calls have the caller `peer`, and `flags` go to it."""
    return _running(PROVIDER, "peer", site, world, flags, routes)


@contextmanager
def running_lbc(site: Site, world: World, *flags: str, webhooks: bool = True) -> Iterator[Child]:
    """LBC, once its webhooks answer. Its calls have the caller `lbc`, and `flags` go to it.

    Its CRDs and both webhook configurations, `aws-load-balancer-webhook`, outlast it. Until those
    are deleted, as `Kube.clear` does, no Service can be created while it is not running.
    """
    starting = _starting_file(world)
    starting.touch()
    flags = flags if webhooks else ("--no-webhooks", *flags)
    with _running(LBC, "lbc", site, world, flags, routes=False) as lbc:
        wait_for("LBC to start", lambda: lbc.exit_code() is not None or not starting.exists(), 120)
        if lbc.exit_code() is not None:
            raise RigError("\n".join(["LBC did not start:", *lbc.log_tail()]))
        yield lbc


def _starting_file(world: World) -> Path:
    return world.kube.kubeconfig.with_name("peer-starting")


@contextmanager
def _running(
    peer: Peer, caller: str, site: Site, world: World, flags: Sequence[str], routes: bool
) -> Iterator[Child]:
    if obstacle := peer.obstacle():
        raise RigError(obstacle)
    environment = {
        **site.environment(caller),
        "AWS_ENDPOINT_URL": site.cloud_url,
        "KUBECONFIG": str(world.kube.kubeconfig),
        "ELBOW_CLUSTER_NAME": world.cluster,
        "ELBOW_VPC_ID": world.vpc_id,
        "ELBOW_POD_CIDRS": POD_CIDR if routes else "",
        "ELBOW_STARTING_FILE": str(_starting_file(world)),
    }
    child = Child([str(peer.launcher), *flags], site.log(caller), environment)
    try:
        yield child
    finally:
        child.stop()
