"""The files in events/, as shipped."""

import json
import re

import pytest

from harness import chart, events
from harness.local_aws import read_back
from harness.process import wait_for
from harness.story import Story, texts
from rig.kube import CLASS_PARAMS, INGRESS_CLASSES, ingress_path

NAMES = sorted(path.stem for path in events.SAMPLES.glob("*.json"))
# On a new stack, only this one needs another event.
WAITS = {"sweep.snapshot": ["2 objects in the snapshot are not recorded yet"]}
INGRESS = [f"ingress-changed.{what}" for what in ("added", "changed", "deleted")]


@pytest.fixture
def whole_cluster(cluster):
    cluster.add_node()
    cluster.add_control_plane()
    return cluster


def test_the_local_aws_holds_all_that_they_name(whole_cluster):
    text = "".join(path.read_text() for path in events.SAMPLES.glob("*.json"))
    named = set(re.findall(r'\b(?:i|vpc|subnet|rtb)-[0-9a-f]{8,}|arn:aws:acm:[^"]+', text))
    assert named
    assert named <= whole_cluster.names.keys()


@pytest.mark.parametrize("name", NAMES)
def test_each_is_answered_on_its_own(deploy, whole_cluster, name):
    answer = deploy(whole_cluster).invoke(name.partition(".")[0], events.sample(name))
    assert answer["waiting"] == WAITS.get(name, [])
    assert answer["outcome"] == ("waiting" if name in WAITS else "done")
    assert "failed" not in [result["outcome"] for result in answer["results"]]


def test_the_digest_matches_the_snapshot(deploy, whole_cluster):
    """Its hashes were made from the description in docs/events.md, and not by elbow."""
    stack = deploy(whole_cluster)
    for name in ("instance-launched.node-1", "instance-launched.node-2", "sweep.snapshot"):
        stack.invoke(name.partition(".")[0], events.sample(name))

    [result] = stack.invoke("sweep", events.sample("sweep.digest"))["results"]

    assert (result["outcome"], result.get("differing")) == ("ready", None)


def test_an_ingress_is_added_changed_and_deleted(aws, cluster, deploy):
    def play(name, outcome):
        stack.put(events.sample(name))
        stack.hurry()
        results = sorted(stack.results(), key=lambda result: result["time"])
        assert results[-1]["outcome"] == outcome
        assert {texts(result, "warning") + texts(result) for result in results} == {""}
        balancers = read_back(cluster).get("application", {}).values()
        rules = (rule for each in balancers for rule in each["listeners"]["443"]["rules"].values())
        return [name for rule in rules for name in rule["forward"]["weights"]]

    stack = deploy(cluster, Ingresses=True)
    Story(aws, cluster, stack).list_nodes("node-1", "node-2")
    added, changed, deleted = INGRESS
    storefront, checkout = "shop/storefront-storefront:http", "shop/storefront-checkout:http"
    assert play(added, "ready") == [storefront]
    assert play(changed, "ready") == [checkout, storefront]
    assert play(deleted, "deleted") == []
    assert aws.elbv2.describe_load_balancers()["LoadBalancers"] == []


def test_the_ingress_is_as_the_relay_sends_it(require, world, deploy, start_relay, tmp_path):
    """The relay has only the rights that the chart gives it."""

    def lasting(detail):
        varying = r'"(uid|resourceVersion|\w+Timestamp|epoch)": [^,}]+'
        return re.sub(varying, r"\1", json.dumps(detail, sort_keys=True))

    def assert_sent(sample):
        [body] = wait_for("an event", lambda: stack.take(stack.queue_url("ingress-changed")))
        assert lasting(json.loads(body)["detail"]) == lasting(sample)

    require("helm")
    kube, stack = world.kube, deploy(world, Ingresses=True)
    stack.pause(queues=["ingress-changed"])
    added, changed, deleted = (events.sample(name)["detail"] for name in INGRESS)
    if not kube.exists("/api/v1/namespaces/shop"):
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
    for service in changed["object"]["services"]:
        metadata = {k: v for k, v in service["metadata"].items() if k in ("name", "annotations")}
        manifest = {"metadata": metadata, "spec": service["spec"] | {"type": "NodePort"}}
        kube.call("POST", "/api/v1/namespaces/shop/services", manifest)
    chart.install_params_crd(kube)
    named, kind = {"metadata": {"name": "alb"}}, {"kind": "IngressClassParams"}
    params = {"apiVersion": "elbv2.k8s.aws/v1beta1", "spec": {"scheme": "internet-facing"}}
    kube.call("POST", CLASS_PARAMS, named | kind | params)
    reference = kind | {"apiGroup": "elbv2.k8s.aws", "name": "alb"}
    spec = {"controller": "ingress.k8s.aws/alb", "parameters": reference}
    kube.call("POST", INGRESS_CLASSES, named | {"spec": spec})
    kubeconfig = tmp_path / "kubeconfig"
    lease = chart.install(kube, "enforce", kubeconfig, ingresses=True)
    start_relay(stack, kubeconfig, **lease).wait_until_answered()

    path, first = ingress_path("shop/storefront"), added["object"]
    metadata = {key: first["metadata"][key] for key in ("name", "annotations")}
    kube.call("POST", path.rpartition("/")[0], {"metadata": metadata, "spec": first["spec"]})
    assert_sent(added)
    kube.call("PATCH", path, {"spec": changed["object"]["spec"]})
    assert_sent(changed)
    kube.call("DELETE", path)
    assert_sent(deleted)
