"""The relay when admission, AWS, the API server or the table lets it down."""

import itertools
import json
import re
import select
import socket
import socketserver
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from harness import events, kubectl
from harness.local_aws import read_back
from harness.process import wait_for
from rig.kube import ApiError, service_path
from rig.proxy import Proxy, error_reply

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/elbow-relay"
ADMISSION = "/apis/admissionregistration.k8s.io/v1/validatingadmission"
WEB = {"ports": [{"port": 80}]}
POLICY_SAYS = "frozen Services take no updates"
AWS_SAYS = "this role may not do that"
# Longer than any test waits, so that what a test sees cannot be owed to these timers.
NO_TIMERS = {"ELBOW_SNAPSHOT_SECONDS": "3600", "ELBOW_RESEND_SECONDS": "3600"}
WITH_POLICIES = pytest.mark.parametrize("world", ["kube-current"], indirect=True)


@pytest.fixture
def kube(world):
    return world.kube


@pytest.fixture
def stack(deploy, world):
    world.add_nodes({"node-1": {}, "node-2": {}})
    return deploy(world)


@pytest.fixture
def relay(start_relay, stack):
    """A leader whose first listing has been dealt with."""
    relay = start_relay(stack, **NO_TIMERS)
    settle(relay, stack)
    return relay


def settle(relay, stack):
    relay.wait_until_answered()
    stack.rest()


def create(world, name):
    world.apply({name: WEB})
    return kubectl.wait_for_hostname(world.kube, name)


def balancers(world):
    return sorted(name.removeprefix("lb:default/") for name in read_back(world)["classic"])


def rows(elbow):
    """The result of each row of `elbow status`."""
    found = elbow("status -o json").json()["balancers"]
    return {row["name"]: (row["result"] or {}).get("outcome") for row in found}


def stuck_keys(stack):
    """What one more sweep counts."""
    before = stack.metrics("sweep")["StuckKeys"]
    stack.invoke("sweep", events.scheduled())
    return stack.metrics("sweep")["StuckKeys"] - before


def logged(stack, message):
    return [line for line in stack.logs("relay") if line.get("message") == message]


def assert_log_is_in_words(stack):
    for line in stack.logs("relay"):
        assert "text" not in line, "a line is not JSON"
        assert not re.search(r"\b[A-Z]\w+ \{|\b(Some|Ok|Err)\(|: None\b", json.dumps(line))


def readiness(relay):
    try:
        with urllib.request.urlopen(f"http://{relay.address}/readyz") as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def epoch(kube):
    return int(kube.call("GET", LEASE)["metadata"]["annotations"]["elbow/epoch"])


def wait_for_another_listing(relay, stack):
    wait_for("a second listing", lambda: relay.metrics()["listings_total"] > 1)
    settle(relay, stack)


# Admission


class Freeze:
    """An admission policy that denies updates to the Services whose names start with `frozen`."""

    def __init__(self, world):
        self._kube, self._parts = world.kube, []
        world.apply({"frozen-canary": WEB | {"type": "ClusterIP"}})

    def impose(self, *resources):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
        check = {"expression": "!object.metadata.name.startsWith('frozen')", "message": POLICY_SAYS}
        self._parts = {
            "policies": {
                "matchConstraints": {"resourceRules": [rule | {"resources": resources}]},
                "validations": [check],
            },
            "policybindings": {"policyName": "freeze", "validationActions": ["Deny"]},
        }
        for kind, spec in self._parts.items():
            body = {"metadata": {"name": "freeze"}, "spec": spec}
            self._kube.call("POST", ADMISSION + kind, body)
        wait_for("the policy to apply", self._denies)

    def lift(self):
        for kind in self._parts:
            self._kube.call("DELETE", f"{ADMISSION}{kind}/freeze")
        self._parts = []
        wait_for("the policy to lapse", lambda: not self._denies())

    def _denies(self):
        try:
            for part in ("", "/status"):
                self._kube.call("PATCH", f"{service_path('frozen-canary')}{part}?dryRun=All", {})
        except ApiError as error:
            if POLICY_SAYS not in str(error):
                raise
            return True
        return False


@pytest.fixture
def freeze(world):
    freeze = Freeze(world)
    yield freeze
    freeze.lift()


@WITH_POLICIES
def test_services_whose_updates_are_denied_are_served_and_deleted(world, kube, relay, freeze):
    create(world, "frozen-old")
    freeze.impose("services")

    world.delete(["frozen-old"])

    kubectl.wait_until_gone(kube, "frozen-old")
    assert balancers(world) == []
    assert relay.metrics()["errors_total"] == 0

    create(world, "frozen")

    assert balancers(world) == ["frozen"]
    assert kubectl.service(kube, "frozen")["metadata"]["finalizers"] == [kubectl.FINALIZER]
    event = kubectl.wait_for_event(kube, "frozen", "UpdateDenied")
    assert event["type"] == "Warning"
    assert POLICY_SAYS in event["message"]


@WITH_POLICIES
def test_a_service_that_takes_no_write_suffers_alone_and_recovers(
    world, kube, stack, start_relay, freeze, elbow
):
    elbow.use(stack)
    freeze.impose("services", "services/status")
    world.apply({"frozen": WEB, "web": WEB})
    relay = start_relay(stack, **NO_TIMERS)

    event = kubectl.wait_for_event(kube, "frozen", "WriteDenied")
    assert event["type"] == "Warning"
    assert POLICY_SAYS in event["message"]
    # The snapshot names it, and is answered all the same.
    settle(relay, stack)
    assert rows(elbow) == {"default/frozen": "failed", "default/web": "ready"}
    assert POLICY_SAYS in elbow("status frozen").out
    assert stuck_keys(stack) == 1
    assert balancers(world) == ["web"], "without a finalizer, its load balancer could be left"
    assert {line["object"] for line in logged(stack, "could not patch an object")} == {
        "Service default/frozen"
    }
    assert all(POLICY_SAYS in line["error"] for line in logged(stack, "could not patch an object"))
    assert_log_is_in_words(stack)

    world.remove_nodes(["node-2"])
    wait_for(
        "node-2 to leave the other load balancer",
        lambda: read_back(world)["classic"]["lb:default/web"]["instances"] == ["node-1"],
    )

    freeze.lift()  # Nothing tells the relay, which tries again within 20 seconds.
    kubectl.wait_for_hostname(kube, "frozen")
    settle(relay, stack)
    assert kubectl.service(kube, "frozen")["metadata"]["finalizers"] == [kubectl.FINALIZER]
    assert rows(elbow) == {"default/frozen": "ready", "default/web": "ready"}
    assert stuck_keys(stack) == 0


# AWS


def test_after_an_outage_a_change_goes_first_and_the_rest_go_once(
    aws, world, kube, deploy, start_relay
):
    nodes, calls_at_once, events_in_a_call = 30, 4, 10
    for number in range(nodes):
        kube.call("POST", "/api/v1/nodes", {"metadata": {"name": f"node-{number}"}})
    backlog = 2 * nodes + 1
    stack, numbers = deploy(world), itertools.count()
    trickle, back = threading.Event(), threading.Event()

    def hang(call):
        """A trickle ends the first call, and lets one more through in its place."""
        if (call.caller, call.action) == ("relay", "PutEvents"):
            (trickle if next(numbers) in (0, calls_at_once) else back).wait(60)

    aws.interfere = hang
    try:
        relay = start_relay(stack, ELBOW_RESEND_SECONDS="1")
        wait_for(
            "two resends of all", lambda: relay.metrics().get("resent_total", 0) >= 2 * backlog
        )
        world.apply({"web": WEB})
        kubectl.wait_for_event(kube, "web", "EnsuringLoadBalancer")

        trickle.set()
        wait_for("the load balancer", lambda: balancers(world) == ["web"])
        before = relay.metrics()
        assert before["published_total"] <= 2 * events_in_a_call
    finally:
        trickle.set()
        back.set()

    settle(relay, stack)
    after = relay.metrics()
    under_way = calls_at_once * events_in_a_call
    resent_since = after["resent_total"] - before["resent_total"]
    published_since = after["published_total"] - before["published_total"]
    assert published_since <= under_way + backlog + 1 + resent_since


class Refusal(Proxy):
    """An AWS that answers as it does to a role without permissions."""

    def exchange(self, call, forward):
        return error_reply(call, 400, "AccessDeniedException", AWS_SAYS)


@pytest.fixture
def refusal(aws):
    with Refusal(aws.ministack.port) as proxy:
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize(
    ("service", "doing", "about"),
    [
        ("EVENTBRIDGE", "publish events", "Service default/web"),
        ("SQS", "read the status queue", "http://"),
    ],
)
def test_a_leader_that_aws_keeps_refusing_turns_unready_and_hands_over(
    world, kube, stack, start_relay, refusal, service, doing, about
):
    world.apply({"web": WEB})
    settings = {"ELBOW_LEASE_SECONDS": "4", "ELBOW_RESEND_SECONDS": "1"}
    refused = start_relay(stack, **settings, **{f"AWS_ENDPOINT_URL_{service}": refusal.url})
    wait_for("it to lead", lambda: refused.metrics().get("leader"))
    sound = start_relay(stack, ELBOW_IDENTITY="sound")

    kubectl.wait_for_hostname(kube, "web")

    assert kube.call("GET", LEASE)["spec"]["holderIdentity"] == "sound"
    assert readiness(refused) == (503, "AWS keeps refusing the relay's calls\n")
    assert refused.metrics()["leader"] == 0
    assert readiness(sound)[0] == 200
    failures = logged(stack, f"could not {doing}")
    assert any(about in line["object"] for line in failures)
    assert_log_is_in_words(stack)
    for line in failures:
        assert "AccessDenied" in line["error"]
        assert AWS_SAYS in line["error"]


def test_it_lists_at_once_when_the_table_is_lost(aws, world, kube, stack, relay, elbow):
    elbow.use(stack)
    hostname = create(world, "web")
    settle(relay, stack)
    before = read_back(world)
    for item in stack.items():
        key = {name: item[name] for name in ("pk", "sk")}
        aws.site.client("dynamodb").delete_item(TableName=stack.outputs["TableName"], Key=key)
    assert rows(elbow) == {}

    stack.send("sweep", events.scheduled())

    wait_for_another_listing(relay, stack)
    assert rows(elbow) == {"default/web": "ready"}
    assert read_back(world) == before
    assert kubectl.hostname(kube, "web") == hostname


# etcd


def test_it_lists_again_when_its_lease_goes_back_in_time(kube, stack, relay):
    first = epoch(kube)
    earlier = {"metadata": {"annotations": {"elbow/epoch": "1"}}}

    kube.call("PATCH", LEASE, earlier | {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    wait_for_another_listing(relay, stack)
    assert epoch(kube) > first
    assert logged(stack, "etcd has gone back in time; listing the cluster again")


class Doorway(socketserver.ThreadingTCPServer):
    """Leads to the API server. While it is shut, it drops every connection, as a restart does."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.shut = port, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as server:
            other = {request: server, server: request}
            while not self.shut:
                for ready in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := ready.recv(65536)):
                        return
                    other[ready].sendall(data)


def test_it_lists_again_when_the_api_server_comes_back(kube, stack, start_relay, tmp_path):
    config = json.loads(kube.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    with Doorway(urlsplit(cluster["server"]).port) as doorway:
        cluster["server"] = f"https://127.0.0.1:{doorway.server_address[1]}"
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        # It never renews this Lease, so only the broken watch can tell it.
        relay = start_relay(stack, tmp_path / "kubeconfig", ELBOW_LEASE_SECONDS="3600", **NO_TIMERS)
        settle(relay, stack)
        first = epoch(kube)

        doorway.shut = True
        wait_for("the watch to break", lambda: logged(stack, "could not watch the cluster"))
        doorway.shut = False

        wait_for_another_listing(relay, stack)
        assert epoch(kube) > first
        assert_log_is_in_words(stack)
        doorway.shutdown()
