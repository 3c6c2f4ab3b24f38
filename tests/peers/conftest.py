"""The integration tests' fixtures, with a current API server and a watch on what is served."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from harness.faults import FaultyProxy
from harness.sample_cluster import CLUSTER
from integration.conftest import (  # noqa: F401
    _servers,
    api_servers,
    aws,
    deploy,
    elbow,
    pytest_configure,
    require,
    start_relay,
)
from peers.installation import Installation
from peers.lbc_steps import Steps
from peers.provider import Provider
from peers.shell import Shell
from peers.watch import Watch
from rig import pods
from rig.host import REGION
from rig.world import World


@pytest.fixture
def world(aws, api_servers):  # noqa: F811
    kube = api_servers("kube-current")
    kube.clear()
    pods.clear(kube)
    world = World(aws, kube, CLUSTER)
    world.add_nodes({"node-1": {}, "node-2": {}})
    return world


@pytest.fixture
def shell(world, tmp_path):
    return Shell(world.kube, tmp_path)


@pytest.fixture
def watch(world, shell):
    return Watch(world, shell)


@pytest.fixture
def installation(world, deploy, start_relay, elbow):  # noqa: F811
    return Installation(world, deploy, start_relay, elbow)


@pytest.fixture
def running():
    """Holds the peer that is running. `running.close()` stops it."""
    with ExitStack() as peer:
        yield peer


@pytest.fixture
def steps(world, installation, shell, running):
    return Steps(world, installation, shell, running)


@pytest.fixture
def provider(world, running, tmp_path, monkeypatch):
    return Provider(world, running, tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def _network_hostnames(monkeypatch):
    """A Network load balancer's name ends in `elb.REGION.amazonaws.com`. moto: as a Classic one's.

    cloud-provider-aws tells the class by that, and refuses a Service whose class seems to change.
    """
    original = FaultyProxy.exchange
    classic, network = f".{REGION}.elb.amazonaws.com", f".elb.{REGION}.amazonaws.com"

    def exchange(proxy, call, forward):
        reply = original(proxy, call, forward)
        if reply and call.service == "elbv2":
            return replace(reply, body=reply.body.replace(classic.encode(), network.encode()))
        return reply

    monkeypatch.setattr(FaultyProxy, "exchange", exchange)
