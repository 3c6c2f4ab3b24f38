"""Fixtures. Each worker keeps its own servers; each test gets an empty account and a new stack."""

import gc
import os
import socket
from contextlib import ExitStack
from functools import partial

import pytest

from harness import deploy as deployment
from harness.cli import Cli
from harness.local_aws import LocalAws
from harness.relay import Relay
from harness.release import CURRENT
from harness.sample_cluster import CLUSTER, ENFORCE, SampleCluster, stack_parameters
from harness.story import Story
from harness.trust import one_root
from rig.host import GC_THRESHOLD, TOOLS, scrub_environment
from rig.kube import Kube
from rig.world import World

# moto's reads never lag and a test has few events, so these waits would only slow it down.
NO_WAITS = {"SettleSeconds": 0, "BatchWindowSeconds": 0}


def pytest_configure():
    scrub_environment()
    gc.set_threshold(GC_THRESHOLD)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keep the users of an API server or a shared stack together, so that each is seldom made."""

    def needs(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        server = parameters.get("world", "kube") if "world" in item.fixturenames else ""
        return server, "shared" in item.fixturenames

    items.sort(key=needs, reverse=True)


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    with ExitStack() as cleanup:
        yield LocalAws(tmp_path_factory.mktemp("aws"), cleanup)


@pytest.fixture
def aws(_servers, tmp_path):
    """An empty account. If the test fails, the end of each program's log is shown.

    A call that IAM denied fails the test, unless the test took it with `aws.iam.take_denials()`.
    """
    logs = tmp_path / "logs"
    logs.mkdir()
    _servers.reset(logs)
    yield _servers
    _finish(_servers)


def _finish(aws):
    for log in sorted(aws.logs.glob("*")):
        print(f"--- {log}", *log.read_text().splitlines()[-30:], sep="\n")
    aws.expect_no_denials()


def _deploy(aws, vpc, name="elbow", release=CURRENT, **parameters):
    if parameters.get("LifecycleHook"):  # the group that `events.lifecycle_action` names
        vpc.add_scaling_group("nodes", {vpc.cluster_tag: "owned"})
    parameters = stack_parameters(vpc) | ENFORCE | NO_WAITS | parameters
    return deployment.by_cloudformation(aws.site, parameters, name, release)


@pytest.fixture
def cluster(aws):
    """The VPC that the files in events/ speak of."""
    return SampleCluster(aws)


@pytest.fixture
def deploy(aws):
    """deploy(vpc, Mode="observe") gives a stack for that VPC, with any further parameters."""
    return partial(_deploy, aws)


@pytest.fixture
def shared(request, _servers, tmp_path_factory):
    """shared(Mode="observe") gives a stack to a test that only asks about it.

    It is the last test's stack, if that one asked for the same parameters.
    """
    assert "aws" not in request.fixturenames, "`aws` is for a test with an account of its own"

    def shared(**parameters):
        if not _servers.kept or _servers.kept[0] != parameters:
            _servers.expect_no_denials()
            _servers.reset(tmp_path_factory.mktemp("logs"))
            _servers.kept = parameters, _deploy(_servers, SampleCluster(_servers), **parameters)
        return _servers.kept[1]

    yield shared
    if _servers.kept:
        _finish(_servers)


@pytest.fixture
def stack(deploy, cluster):
    """A stack for `cluster` that has had no event."""
    return deploy(cluster)


@pytest.fixture
def elbow(aws, tmp_path):
    """elbow("status") runs the command against `aws`, whose record names it `cli`."""
    return Cli(tmp_path, aws.site.environment("cli"))


@pytest.fixture
def offline_elbow(tmp_path):
    """The command, with an AWS that takes no connection."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dummies = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield Cli(tmp_path, dummies | one_root() | {"AWS_ENDPOINT_URL": url})


@pytest.fixture
def story(aws, cluster, stack):
    """The relay has listed node-1 and node-2 to `stack`."""
    story = Story(aws, cluster, stack)
    story.list_nodes("node-1", "node-2")
    return story


@pytest.fixture(scope="session")
def require():
    """require("helm") skips the test if that tool from conda-forge is missing, or in CI fails."""

    def require(tool):
        if not (TOOLS / tool).exists():
            missing = pytest.fail if os.environ.get("CI") else pytest.skip
            missing(f"needs Linux and micromamba, to run: scripts/tools {tool}")

    return require


@pytest.fixture(scope="session")
def api_servers(require, tmp_path_factory):
    """api_servers("kube-current") starts that tool's API server, with RBAC, unless it is running.

    An API server is busy even when nobody calls it, so it runs only while tests ask for it.
    """
    started = {}

    def stop():
        cleanup.close()
        started.clear()

    def api_server(tool):
        require(tool)
        if tool not in started:
            stop()
            directory = tmp_path_factory.mktemp(tool)
            started[tool] = Kube(directory, cleanup, tool, ["--authorization-mode=RBAC"])
        return started[tool]

    api_server.stop = stop
    with ExitStack() as cleanup:
        yield api_server


@pytest.fixture(autouse=True)
def _no_idle_api_server(request, api_servers):
    if "world" not in request.fixturenames:
        api_servers.stop()


@pytest.fixture
def world(request, aws, api_servers):
    """A VPC and an empty Kubernetes cluster. Parametrise it indirectly for "kube-current"."""
    kube = api_servers(getattr(request, "param", "kube"))
    kube.clear()
    return World(aws, kube, CLUSTER)


@pytest.fixture
def start_relay(world):
    """start_relay(stack, ELBOW_LEASE_SECONDS="2") gives a relay that ends with the test."""

    def start_relay(stack, kubeconfig=world.kube.kubeconfig, release=CURRENT, **settings):
        relay = Relay(stack, kubeconfig, release, **settings)
        cleanup.callback(relay.stop)
        return relay

    with ExitStack() as cleanup:
        yield start_relay
