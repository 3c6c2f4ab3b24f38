"""The relay against a real API server. Each has only the permissions that the chart gives it."""

import threading
import urllib.error
import urllib.request

import pytest

from harness import chart, events, iam, kubectl
from harness.faults import Fault
from harness.local_aws import read_back
from harness.process import wait_for
from rig.kube import service_path

LEASE = (
    f"/apis/coordination.k8s.io/v1/namespaces/{chart.NAMESPACE}"
    f"/leases/{chart.release_name('enforce')}"
)
WEB = {"ports": [{"port": 80}]}
# Longer than any test waits, so that what a test sees cannot be owed to this timer.
NEVER = "3600"


@pytest.fixture
def kube(world):
    return world.kube


@pytest.fixture
def stack(deploy, world):
    world.add_nodes({"node-1": {}, "node-2": {}})
    return deploy(world)


@pytest.fixture
def start_relay(start_relay, require, aws, kube, tmp_path):
    """As the common fixture, but as the chart's service account, which must be refused nothing."""

    def start(stack, chart_mode="enforce", **settings):
        kubeconfig = tmp_path / f"kubeconfig-{chart_mode}"
        if chart_mode not in installed:
            installed[chart_mode] = chart.install(kube, chart_mode, kubeconfig)
        return start_relay(stack, kubeconfig, **installed[chart_mode] | settings)

    require("helm")
    installed = {}
    yield start
    assert "is forbidden" not in aws.site.log("relay").read_text()


@pytest.fixture
def relay(start_relay, stack):
    """A leader whose first listing has been dealt with."""
    relay = start_relay(stack, ELBOW_RESEND_SECONDS=NEVER)
    settle(relay, stack)
    return relay


def settle(relay, stack):
    relay.wait_until_answered()
    stack.rest()


def create(world, name="web", **fields):
    """Apply a Service, and give its hostname once it has one."""
    world.apply({name: WEB | fields})
    return kubectl.wait_for_hostname(world.kube, name)


def owned(world):
    """The names of the load balancers and of their security groups."""
    found = read_back(world)
    groups = [name for name in found["security_groups"] if "lb:" in name]
    return sorted([*found["classic"], *found["network"], *found["unused_target_groups"], *groups])


def classic(*services):
    """What `owned` gives when these Services have a Classic load balancer each."""
    return sorted(f"{kind}lb:default/{name}" for name in services for kind in ("", "sg:k8s-elb-"))


def live_hostnames(aws):
    return [
        found["DNSName"] for found in aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    ]


def status_of(relay, path):
    try:
        with urllib.request.urlopen(f"http://{relay.address}{path}") as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def hold(aws, action):
    """Keep calls of `action` waiting. Gives two events: one has arrived, and they may go on."""
    arrived, released = threading.Event(), threading.Event()

    def interfere(call):
        if call.action == action:
            arrived.set()
            released.wait(60)

    aws.interfere = interfere
    return arrived, released


# A Service's life


@pytest.mark.parametrize("world", ["kube", "kube-current"], indirect=True)
def test_a_service_from_apply_to_delete(aws, world, kube, stack, relay):
    kubectl.wait_for_network(world, "node-1", unavailable=False)
    assert [create(world)] == live_hostnames(aws)
    assert kubectl.service(kube, "web")["metadata"]["finalizers"] == [kubectl.FINALIZER]
    assert read_back(world)["classic"]["lb:default/web"]["instances"] == ["node-1", "node-2"]
    assert owned(world) == classic("web")

    world.delete(["web"])
    kubectl.wait_until_gone(kube, "web")
    assert owned(world) == []
    for reason in ("Ensuring", "Ensured", "Deleting", "Deleted"):
        assert kubectl.wait_for_event(kube, "web", f"{reason}LoadBalancer")["type"] == "Normal"
    assert relay.metrics()["errors_total"] == 0
    policy = iam.policy_statements(stack, stack.outputs["RelayPolicyArn"])
    used = {iam.action(call).removesuffix("Batch") for call in aws.calls if call.caller == "relay"}
    assert used <= iam.allowed(policy)


@pytest.mark.parametrize("when", ["creating", "deleting"])
def test_a_quick_return_to_load_balancer_ends_with_one(aws, world, kube, stack, relay, when):
    if when == "deleting":
        create(world)
        arrived, released = hold(aws, "DeleteLoadBalancer")
        world.apply({"web": {"type": "ClusterIP"}})
        assert arrived.wait(60)
    else:
        arrived, released = hold(aws, "CreateLoadBalancer")
        world.apply({"web": WEB})
        assert arrived.wait(60)
        world.apply({"web": {"type": "ClusterIP"}})
    published = relay.metrics()["published_total"]
    world.apply({"web": {"type": "LoadBalancer", "ports": [{"port": 81}]}})
    wait_for("the edit to be sent", lambda: relay.metrics()["published_total"] > published)
    released.set()

    def listeners():
        found = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
        return [d["Listener"]["LoadBalancerPort"] for f in found for d in f["ListenerDescriptions"]]

    wait_for("the last edit to arrive", lambda: listeners() == [81])
    settle(relay, stack)
    wait_for("the live hostname", lambda: [kubectl.hostname(kube, "web")] == live_hostnames(aws))
    service = kubectl.service(kube, "web")
    assert service["metadata"]["finalizers"] == [kubectl.FINALIZER]
    assert owned(world) == classic("web")
    balancer = read_back(world)["classic"]["lb:default/web"]
    assert (
        balancer["listeners"]["81"]["backend"] == f"TCP:{service['spec']['ports'][0]['nodePort']}"
    )
    assert balancer["instances"] == ["node-1", "node-2"]


def test_heartbeats_and_its_own_writes_publish_nothing(world, kube, stack, relay):
    for node in world.machines:
        kubectl.wait_for_network(world, node, unavailable=False)
    create(world)
    path = world.machines["node-1"].path
    for second in range(10):
        ready = {"type": "Ready", "status": "True"}
        ready["lastHeartbeatTime"] = f"2026-01-01T00:00:{second:02}Z"
        kube.call("PATCH", f"{path}/status", {"status": {"conditions": [ready]}})
    # Watches keep their order, so once these are answered it has seen all that came before.
    world.add_nodes({"node-3": {}})
    kubectl.wait_for_network(world, "node-3", unavailable=False)
    create(world, "last")
    settle(relay, stack)
    nodes, services, snapshots = 3, 2, 1
    assert relay.metrics()["published_total"] == 2 * nodes + services + snapshots


# Crashes and replicas


def test_the_successor_of_a_relay_killed_in_mid_work_finishes_it(
    aws, world, kube, stack, start_relay
):
    first = start_relay(stack, ELBOW_LEASE_SECONDS="3")
    settle(first, stack)
    arrived, released = hold(aws, "CreateLoadBalancer")
    world.apply({"web": WEB})
    assert arrived.wait(60)
    first.process.kill()
    first.process.wait()
    released.set()
    stack.rest()
    stack.results()  # as if it had taken them off the queue just before it died
    assert kubectl.hostname(kube, "web") is None

    start_relay(stack)
    assert [kubectl.wait_for_hostname(kube, "web")] == live_hostnames(aws)
    assert aws.writes().count("elb:CreateLoadBalancer") == 1
    assert owned(world) == classic("web")


def test_services_deleted_while_it_is_down_are_cleaned_up(world, kube, stack, relay, start_relay):
    for name in ("kept", "deleted", "forced"):
        create(world, name)
    assert relay.stop() == 0
    world.delete(["deleted", "forced"])
    kube.call("PATCH", service_path("forced"), {"metadata": {"finalizers": None}})
    assert sorted(kube.services()) == ["default/deleted", "default/kept"]
    assert owned(world) == classic("kept", "deleted", "forced")

    successor = start_relay(stack)
    kubectl.wait_until_gone(kube, "deleted")
    settle(successor, stack)
    assert owned(world) == classic("kept")


def test_one_of_two_replicas_leads_and_a_clean_stop_hands_over(
    aws, world, kube, stack, start_relay
):
    replicas = {
        name: start_relay(stack, ELBOW_IDENTITY=name, ELBOW_LEASE_SECONDS=NEVER) for name in "ab"
    }
    for replica in replicas.values():
        wait_for("a replica to listen", replica.metrics)
        wait_for("it to be ready", lambda replica=replica: status_of(replica, "/readyz") == 200)
    create(world, "first")
    before = kube.call("GET", LEASE)
    leader = replicas.pop(before["spec"]["holderIdentity"])
    [(standby_name, standby)] = replicas.items()
    assert leader.metrics()["leader"] == 1
    assert not any(
        standby.metrics()[name] for name in ("leader", "published_total", "results_total")
    )

    assert leader.stop() == 0
    wait_for("the standby to lead", lambda: standby.metrics()["leader"])
    create(world, "second")
    after = kube.call("GET", LEASE)
    assert after["spec"]["holderIdentity"] == standby_name
    epochs = [int(lease["metadata"]["annotations"]["elbow/epoch"]) for lease in (before, after)]
    assert epochs[0] < epochs[1]
    assert aws.writes().count("elb:CreateLoadBalancer") == 2
    assert owned(world) == classic("first", "second")


# What users are told


def test_events_explain_a_refusal_a_warning_and_a_wait(aws, world, kube, relay):
    world.apply({"refused": WEB | {"annotations": {"connection-idle-timeout": "soon"}}})
    refusal = kubectl.wait_for_event(kube, "refused", "SyncLoadBalancerFailed")
    assert refusal["type"] == "Warning"
    assert "connection-idle-timeout" in refusal["message"]
    assert "soon" in refusal["message"]
    assert kubectl.hostname(kube, "refused") is None

    create(world, "misspelt", annotations={"conection-idle-timeout": "30"})
    warning = kubectl.wait_for_event(kube, "misspelt", "LoadBalancerWarning")
    assert warning["type"] == "Warning"
    assert "connection-idle-timeout" in warning["message"]

    aws.interfere = lambda call: Fault.THROTTLE if call.action == "CreateLoadBalancer" else None
    world.apply({"throttled": WEB})
    wait = kubectl.wait_for_event(kube, "throttled", "WaitingForLoadBalancer")
    assert "Throttling" in wait["message"]
    assert kubectl.hostname(kube, "throttled") is None
    aws.interfere = lambda _call: None
    aws.ministack.hurry()
    kubectl.wait_for_hostname(kube, "throttled")
    assert owned(world) == classic("misspelt", "throttled")


def test_the_node_condition_follows_the_route_both_ways(aws, world, kube, stack, relay):
    route = {"RouteTableId": world.resource("rtb:private"), "DestinationCidrBlock": "10.244.1.0/24"}
    assert kubectl.wait_for_network(world, "node-1", unavailable=False)["reason"] == "RouteCreated"

    aws.ec2.delete_route(**route)
    aws.ec2.create_route(**route, GatewayId=world.resource("igw"))
    stack.send("sweep", events.scheduled())
    condition = kubectl.wait_for_network(world, "node-1", unavailable=True)
    assert condition["reason"] == "NoRouteCreated"
    assert "10.244.1.0/24" in condition["message"]
    node = kube.call("GET", world.machines["node-1"].path)
    assert "Ready" in [condition["type"] for condition in node["status"]["conditions"]]
    event = kubectl.wait_for_event(kube, node["metadata"]["name"], "FailedToCreateRoute")
    assert condition["message"] in event["message"]

    aws.ec2.delete_route(**route)
    stack.send("sweep", events.scheduled())
    kubectl.wait_for_network(world, "node-1", unavailable=False)
    assert "node-1" in read_back(world)["routes"]["rtb:private"]["10.244.1.0/24"]


# Trouble with the bus


@pytest.mark.parametrize("role", [{}, {"AWS_SESSION_TOKEN": ""}], ids=["relay", "administrator"])
def test_a_missing_bus_leads_to_loud_resends(aws, world, kube, stack, start_relay, role):
    """The relay's policy denies another bus. With a wider one, the events are lost silently."""
    world.apply({"web": WEB})
    relay = start_relay(stack, ELBOW_EVENT_BUS="misspelt", ELBOW_RESEND_SECONDS="1", **role)
    assert kubectl.wait_for_event(kube, "web", "NoResult")["type"] == "Warning"
    resent = relay.metrics()["resent_total"]
    wait_for("another round", lambda: relay.metrics()["resent_total"] > resent)
    assert relay.metrics()["unanswered"] == 2 * len(world.machines) + 2
    errors = [line for line in stack.logs("relay") if line["level"] == "ERROR"]
    assert {line["bus"] for line in errors} == {"misspelt"}
    assert kubectl.service(kube, "web")["metadata"]["finalizers"] == [kubectl.FINALIZER]
    relay.stop()
    wait_for("its last call", lambda: all(c.end for c in aws.history if c.action == "PutEvents"))
    denials = aws.iam.take_denials()
    assert bool(denials) == (not role)
    assert all("event-bus/misspelt" in denial for denial in denials)


def test_a_failed_entry_is_sent_again(aws, world, relay):
    faults = [Fault.FAILED_ENTRY] * 2

    def interfere(call):
        return (
            faults.pop()
            if faults and (call.caller, call.action) == ("relay", "PutEvents")
            else None
        )

    published = relay.metrics()["published_total"]
    aws.interfere = interfere
    assert [create(world)] == live_hostnames(aws)
    metrics = relay.metrics()
    assert (metrics["errors_total"], metrics["resent_total"]) == (2, 0)
    assert metrics["published_total"] == published + 1


# Settings


@pytest.mark.parametrize("configured", ["", "example.com/elbow"])
def test_it_serves_no_class_or_the_configured_one(deploy, world, kube, start_relay, configured):
    stack = deploy(world, LoadBalancerClass=configured)
    relay = start_relay(stack)
    classes = {"theirs": "example.com/other", "named": "example.com/elbow", "plain": None}
    world.apply({name: WEB | {"loadBalancerClass": value} for name, value in classes.items()})
    served = {"plain", "named"} if configured else {"plain"}
    for name in served:
        kubectl.wait_for_hostname(kube, name)
    settle(relay, stack)
    assert owned(world) == classic(*served)
    for name in classes.keys() - served:
        assert "finalizers" not in kubectl.service(kube, name)["metadata"]
        assert kubectl.hostname(kube, name) is None
        assert kubectl.events(kube, name) == []


@pytest.mark.parametrize("chart_mode", ["observe", "enforce"])
def test_observe_mode_patches_nothing(aws, deploy, world, kube, start_relay, chart_mode):
    """Neither with the permissions meant for it, nor with those that would let it."""
    world.add_nodes({"node-1": {}})
    world.apply({"web": WEB})
    before = kube.services(), kube.items("nodes")
    stack = deploy(world, Mode="observe")
    relay = start_relay(stack, chart_mode)
    settle(relay, stack)
    assert relay.metrics()["results_total"] >= 4
    assert relay.stop() == 0
    assert (kube.services(), kube.items("nodes")) == before
    assert aws.writes() == []


# Endpoints


def test_health_readiness_and_metrics(stack, relay):
    assert (status_of(relay, "/healthz"), status_of(relay, "/readyz")) == (200, 200)
    metrics = relay.metrics()
    assert metrics.pop("results_total") >= metrics["published_total"]
    assert metrics == {
        "leader": 1,
        "listings_total": 1,
        "published_total": 5,
        "unanswered": 0,
        "resent_total": 0,
        "errors_total": 0,
    }


def test_it_is_healthy_but_not_ready_while_the_api_server_rejects_it(
    kube, stack, start_relay, tmp_path
):
    kubeconfig = tmp_path / "expired"
    kube.write_kubeconfig(kubeconfig, "expired")
    relay = start_relay(stack, KUBECONFIG=str(kubeconfig))
    wait_for("a failure", lambda: relay.metrics().get("errors_total"))
    assert (status_of(relay, "/healthz"), status_of(relay, "/readyz")) == (200, 503)
    assert relay.metrics()["published_total"] == 0
