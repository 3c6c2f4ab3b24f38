"""docs/migrating-from-lbc.md for Ingresses, with the real controller: there, without it, back."""

import pytest

from harness import kubectl
from harness.local_aws import read_back
from harness.peer import LBC
from harness.process import wait_for
from harness.sample_cluster import silence_address
from peers.gated_pods import GatedPods
from peers.lbc_steps import BACK, GUIDE, INGRESSES
from peers.watch import disruptive
from rig.bindings import SERVICE
from rig.pods import GATE

pytestmark = pytest.mark.skipif(bool(LBC.obstacle()), reason=LBC.obstacle() or "")

WAF = "--enable-wafv2=true"
BACKENDS = {
    "web": SERVICE,
    "blog": SERVICE,
    "api": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]},
}
SERVICES = {"plain": {"ports": [{"port": 80, "nodePort": 30090}]}}
SITE = {"group.name": "site", "listen-ports": [{"HTTP": 80}, {"HTTPS": 443}]}
MOVED = {"type": "redirect", "redirectConfig": {"path": "/", "statusCode": "HTTP_301"}}
PODS = {"target-type": "ip"}
SHOP = {"/": "web:80", "Exact /old": "moved"}
MADE_BY_LBC = {
    "shop": {
        "annotations": SITE
        | PODS
        | {"ssl-redirect": "443", "wafv2-acl-arn": "$(acl:one)", "actions.moved": MOVED},
        "rules": {"shop.example.com": SHOP},
    },
    "api": {
        "annotations": SITE | {"group.order": "-1", "healthcheck-path": "/healthz"},
        "rules": {"shop.example.com": {"/api": "api:80"}, "api.example.com": {"/": "api:80"}},
    },
    "alone": {"annotations": {"inbound-cidrs": "192.0.2.0/24"}, "defaultBackend": "api:80"},
}
MADE_BY_ELBOW = {
    "blog": {"annotations": SITE | PODS, "rules": {"shop.example.com": {"Exact /b": "blog:80"}}},
    "own": {"annotations": PODS, "rules": {"": {"/": "blog:80"}}},
}


def hostnames(kube):
    statuses = {name: each["status"]["loadBalancer"] for name, each in kube.ingresses().items()}
    return {name: s["ingress"][0]["hostname"] for name, s in statuses.items() if s.get("ingress")}


def wait_until_gone(watch, address):
    wait_for("the pod to leave", lambda: address not in {each[2] for each in watch.healthy()})


def test_there_and_back(world, steps, installation, shell, watch):
    kube = world.kube
    world.certificates({"shop": ["shop.example.com"], "api": ["api.example.com"]})
    world.apply(BACKENDS)
    steps.start_lbc(WAF)
    world.class_params({"alb": {"scheme": "internet-facing", "tags": [{"key": "a", "value": "b"}]}})
    world.ingress_classes({"alb": {"params": "alb"}})
    world.apply(SERVICES)
    world.ingresses(MADE_BY_LBC)
    steps.wait_for_lbc([*SERVICES, *MADE_BY_LBC])
    web = GatedPods(world, "web", 8080)
    first = web.start("web-1")
    [gate] = web.gates("web-1")
    web.wait_until_ready("web-1")
    # This pod's gate is still shut when LBC stops.
    slow = world.add_pod_addresses("node-2")["IPv4"]
    silence_address(world, slow, 8080)
    web.start("web-2", "node-2", slow)
    wait_for("LBC to shut the gate", lambda: web.gates("web-2") == {gate: "False"})
    watch.wait_until_serving(7)
    addresses = hostnames(kube)
    watch.start()

    name, value = GUIDE.quotes(INGRESSES, "ELBOW_INGRESSES=true").split("=")
    installation.cli.environment[name] = value
    assert "No changes." in steps.plan()
    assert "No changes." in steps.observe(Ingresses=True)
    steps.stop_lbc()
    assert watch.check() == []

    silence_address(world, slow)
    built = read_back(world)
    steps.enforce(SERVICES)
    web.wait_until_ready("web-2")
    steps.remove_bindings()
    shell(GUIDE.script(INGRESSES))
    assert kube.bindings() == []
    installation.sweep()
    assert watch.check() == []

    def while_the_class_is_missing():
        for name in MADE_BY_LBC:
            kubectl.wait_for_event(kube, name, "FailedBuildModel")
        installation.sweep()

    steps.uninstall(while_the_class_is_missing)
    wait_for("every Ingress", lambda: " refused " not in installation.run("status --stack elbow"))
    installation.restart_relay()
    installation.sweep()
    assert watch.check() == []
    assert (read_back(world), hostnames(kube)) == (built, addresses)
    installation.run("doctor --stack elbow")

    # elbow follows a rollout, adds a member to the group, and makes a load balancer of its own.
    second = web.start("web-3", gate=GATE)
    web.wait_until_ready("web-3")
    watch.may_leave(first)
    web.end("web-1")
    wait_until_gone(watch, first)
    GatedPods(world, "blog", 8080).start("blog-1")
    world.ingresses(MADE_BY_ELBOW)
    watch.wait_until_serving(10)
    installation.settle()
    watch.check()
    addresses = hostnames(kube)
    assert addresses["default/blog"] == addresses["default/shop"]

    # The way back.
    ingresses = [*MADE_BY_LBC, *MADE_BY_ELBOW]
    names = [*SERVICES, *ingresses]
    web.start("web-4")
    watch.may_leave(second)
    web.end("web-3")
    wait_until_gone(watch, second)
    watch.wait_until_serving(10)
    installation.settle()
    watch.check()
    served = read_back(world)["application"]
    steps.release(ingresses=True)
    kept = steps.protect_rules()
    assert watch.check() == []
    steps.start_lbc(WAF)
    steps.wait_for_lbc(names)
    steps.forget("plain")
    GUIDE.quotes(BACK, "elbow forget NAME")
    for name in ingresses:
        installation.run(f"forget ingress/default/{name} --yes --stack elbow")
    installation.restart_relay()
    installation.sweep()
    assert "ingress/" not in installation.run("status --stack elbow")
    writes = watch.check()
    assert {write.partition(":")[0] for write in writes} == {"lbc"}
    assert disruptive(writes) == []
    assert (read_back(world)["application"], hostnames(kube)) == (served, addresses)

    steps.give_rules_to_lbc(kept)
    steps.start_lbc(WAF)
    steps.wait_for_lbc(names)
    web.start("web-5")
    web.wait_until_ready("web-5")
    assert disruptive(watch.check()) == []

    # LBC can delete all of it.
    watch.stop()
    world.delete(SERVICES)
    world.ingresses(dict.fromkeys(ingresses))
    kubectl.wait_until_gone(kube, "plain")
    wait_for("the Ingresses to go", lambda: not kube.ingresses(), 180)
    left = read_back(world)
    assert (left.get("application"), left["unused_target_groups"]) == (None, [])
    assert {name: group["ingress"] for name, group in left["security_groups"].items()} == {
        "sg:nodes": {}
    }
