"""What the relay sends, and what it makes of results. The test stands in for the functions."""

import itertools
import json

import pytest

from harness import events, kubectl
from harness.faults import Fault
from harness.process import wait_for
from rig.kube import service_path
from rig.world import ANNOTATION_PREFIX

WEB = {"ports": [{"port": 80}]}
_times = itertools.count(1000)


@pytest.fixture
def stack(deploy, world):
    stack = deploy(world)
    stack.pause()
    return stack


@pytest.fixture
def start_relay(start_relay, stack):
    return lambda **settings: start_relay(stack, **{"ELBOW_RESEND_SECONDS": "3600"} | settings)


@pytest.fixture
def sent(stack):
    """sent("sweep", 2) gives the details of the next two events on that function's queue."""

    def sent(function, count=1):
        wait_for(f"{count} for {function}", lambda: len(take(function)) >= count)
        found, taken[function] = taken[function][:count], taken[function][count:]
        return found

    def take(function):
        bodies = stack.take(stack.queue_url(function))
        taken.setdefault(function, []).extend(json.loads(body)["detail"] for body in bodies)
        return taken[function]

    taken = {}
    return sent


def answer(stack, watched, outcome, **fields):
    """Put the result for a Service's watch event, stamped later than any before it."""
    metadata = watched["object"]["metadata"]
    detail = {key: metadata[key] for key in ("uid", "name", "resourceVersion")}
    detail |= {"kind": "Service", "epoch": watched["epoch"], "time": next(_times)}
    stack.put(events.envelope("elbow", "Reconcile Result", detail | {"outcome": outcome} | fields))


def test_events_hold_only_what_elbow_reads(world, start_relay, sent):
    world.add_nodes({"node-1": {}})
    unrelated = {"example.com/note": "private"}
    world.kube.call(
        "PATCH", world.machines["node-1"].path, {"metadata": {"annotations": unrelated}}
    )
    world.apply({"plain": WEB | {"type": "ClusterIP"}})
    world.apply({"web": WEB | {"annotations": unrelated | {"internal": "true"}}})
    start_relay()

    [service], [node], [snapshot] = map(sent, ("service-changed", "instance-launched", "sweep"))
    assert sent("route-needed") == [node]
    assert service["object"]["metadata"]["annotations"] == {f"{ANNOTATION_PREFIX}internal": "true"}
    assert node["object"]["spec"]["podCIDR"] == "10.244.1.0/24"
    for left_out in ("private", "managedFields", "selector", "conditions", "addresses"):
        assert left_out not in json.dumps([service, node])
    for kind, watched in (("services", service), ("nodes", node)):
        assert (watched["type"], watched["epoch"]) == ("ADDED", snapshot["epoch"])
        assert [entry["uid"] for entry in snapshot[kind]] == [watched["object"]["metadata"]["uid"]]


def test_a_service_is_not_published_until_its_finalizer_is_on(world, start_relay, sent):
    kube = world.kube
    world.apply({"web": WEB})
    created = kubectl.service(kube, "web")["metadata"]
    start_relay()
    [watched] = sent("service-changed")
    live = kubectl.service(kube, "web")["metadata"]
    assert live["finalizers"] == watched["object"]["metadata"]["finalizers"] == [kubectl.FINALIZER]
    published = watched["object"]["metadata"]["resourceVersion"]
    assert created["resourceVersion"] != published == live["resourceVersion"]


def test_a_listing_is_batched_and_outlasts_a_server_error(aws, world, start_relay, sent):
    for number in range(30):
        world.kube.call("POST", "/api/v1/nodes", {"metadata": {"name": f"node-{number}"}})
    faults = [Fault.SERVER_ERROR]
    aws.interfere = lambda call: faults.pop() if faults and call.action == "PutEvents" else None
    start_relay()
    for function in ("instance-launched", "route-needed"):
        assert len({watched["object"]["metadata"]["uid"] for watched in sent(function, 30)}) == 30
    assert not faults
    assert sum(call.action == "PutEvents" for call in aws.calls) <= 20


def test_it_lists_again_under_an_epoch_above_the_stored_one(world, start_relay, sent):
    """The last leader's clock ran a minute ahead."""
    first = start_relay()
    [snapshot] = sent("sweep")
    assert first.stop() == 0
    ahead = snapshot["epoch"] + 60_000
    lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/elbow-relay"
    world.kube.call("PATCH", lease, {"metadata": {"annotations": {"elbow/epoch": str(ahead)}}})

    world.add_nodes({"node-1": {}})
    start_relay(ELBOW_SNAPSHOT_SECONDS="1")
    epochs = sorted(snapshot["epoch"] for snapshot in sent("sweep", 2))
    assert ahead < epochs[0] < epochs[1]
    assert set(epochs) <= {watched["epoch"] for watched in sent("instance-launched", 4)}


def test_a_late_or_repeated_result_undoes_nothing(world, stack, start_relay, sent):
    kube, relay = world.kube, start_relay()
    versions = []
    for fields in (WEB, {"type": "ClusterIP"}, {"type": "LoadBalancer"}):
        world.apply({"web": fields})
        versions += sent("service-changed")
    first, unwanted, current = versions
    answer(stack, current, "ready", hostname="current.example.com")
    assert kubectl.wait_for_hostname(kube, "web") == "current.example.com"
    kubectl.wait_for_condition(kube, "web", "LoadBalancerApplied", "True")
    before = kubectl.service(kube, "web")

    answer(stack, unwanted, "deleted")
    answer(stack, first, "ready", hostname="older-version.example.com")
    answer(stack, current, "ready", hostname="older-result.example.com", time=1)
    answer(stack, current, "ready", hostname="older-epoch.example.com", epoch=1)
    answer(stack, current, "ready", hostname="namesake.example.com", uid="another")
    answer(stack, current, "ready", hostname="current.example.com")
    wait_for("the results to be read", lambda: relay.metrics()["results_total"] >= 7)
    # Any write that they led to would have begun before this Service's two.
    world.apply({"last": WEB})
    answer(stack, *sent("service-changed"), "ready", hostname="last.example.com")
    kubectl.wait_for_hostname(kube, "last")
    assert kubectl.service(kube, "web") == before


def test_only_its_own_finalizer_goes_and_only_once_aws_is_clean(world, stack, start_relay, sent):
    kube, theirs = world.kube, "example.com/backup"
    world.apply({"web": WEB})
    kube.call("PATCH", service_path("web"), {"metadata": {"finalizers": [theirs]}})
    start_relay()
    sent("service-changed")
    world.delete(["web"])
    [deleting] = sent("service-changed")

    def finalizers():
        return kubectl.service(kube, "web")["metadata"]["finalizers"]

    answer(stack, deleting, "failed", messages=[{"severity": "error", "text": "it is protected"}])
    event = kubectl.wait_for_event(kube, "web", "DeleteLoadBalancerFailed")
    assert (event["type"], event["message"]) == ("Warning", "it is protected")
    assert finalizers() == [theirs, kubectl.FINALIZER]
    answer(stack, deleting, "deleted")
    wait_for("its finalizer to go", lambda: finalizers() == [theirs])
