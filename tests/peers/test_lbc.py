"""docs/migrating-from-lbc.md, with the real controller and its webhooks: there and back."""

import pytest

from harness import kubectl
from harness.local_aws import read_back
from harness.peer import LBC
from harness.process import wait_for
from harness.sample_cluster import silence_address
from peers.gated_pods import GatedPods
from peers.lbc_steps import CLASS, FINALIZER, to_pods
from peers.watch import disruptive
from rig.pods import GATE

pytestmark = pytest.mark.skipif(bool(LBC.obstacle()), reason=LBC.obstacle() or "")

# It is older than the webhook, so it has no class.
ANNOTATED = {"old": to_pods(9090, type="external")}
GIVEN_A_CLASS = {
    "web": to_pods(8080, scheme="internet-facing"),
    "plain": {"ports": [{"port": 80, "nodePort": 30080}]},
    "tls": {
        "annotations": {"ssl-cert": "$(cert:one)", "scheme": "internet-facing"},
        "externalTrafficPolicy": "Local",
        "healthCheckNodePort": 30444,
        "ports": [{"port": 443, "nodePort": 30443}],
    },
    "dns": {"ports": [{"port": 53, "protocol": "UDP", "nodePort": 30053}]},
    "bare": {"annotations": {"disable-nlb-sg": "true"}, "ports": [{"port": 80, "nodePort": 30081}]},
}
MADE_BY_LBC = [*ANNOTATED, *GIVEN_A_CLASS]
MADE_BY_ELBOW = {"new": to_pods(7070) | {"loadBalancerClass": CLASS}}


def test_there_and_back(world, steps, installation, watch):
    kube = world.kube
    old, web = GatedPods(world, "old", 9090), GatedPods(world, "web", 8080)
    old.start("old-1")
    world.apply(ANNOTATED)
    steps.start_lbc()
    world.apply(GIVEN_A_CLASS)
    steps.wait_for_lbc(MADE_BY_LBC)
    assert kubectl.service(kube, "plain")["spec"]["loadBalancerClass"] == CLASS
    first = web.start("web-1")
    [gate] = web.gates("web-1")
    assert gate.startswith("target-health.elbv2.k8s.aws/")
    web.wait_until_ready("web-1")
    # This pod's gate is still shut when LBC stops.
    slow = world.add_pod_addresses("node-2")["IPv4"]
    silence_address(world, slow, 8080)
    web.start("web-2", "node-2", slow)
    wait_for("LBC to shut the gate", lambda: web.gates("web-2") == {gate: "False"})
    watch.wait_until_serving(10)
    built = read_back(world)
    watch.start()

    plan = steps.plan()
    assert "No changes." in plan
    assert "No changes." in steps.observe()
    steps.stop_lbc()
    assert watch.check() == []

    silence_address(world, slow)
    steps.enforce(MADE_BY_LBC)
    web.wait_until_ready("web-2")
    steps.remove_bindings()
    assert kube.bindings() == []
    installation.sweep()
    assert watch.check() == []
    assert read_back(world) == built

    # elbow follows a rollout, and makes a load balancer of its own.
    second = web.start("web-3", gate=GATE)
    web.wait_until_ready("web-3")
    watch.may_leave(first)
    web.end("web-1")
    GatedPods(world, "new", 7070).start("new-1")
    world.apply(MADE_BY_ELBOW)
    watch.wait_until_serving(12)
    installation.settle()
    watch.check()

    # The way back.
    names = [*MADE_BY_LBC, *MADE_BY_ELBOW]
    web.start("web-4")
    watch.may_leave(second)
    web.end("web-3")
    wait_for("the pod to leave", lambda: second not in {each[2] for each in watch.healthy()})
    watch.wait_until_serving(12)
    installation.settle()
    watch.check()
    steps.release()
    assert installation.run("status --stack elbow").count(" refused ") == len(names)
    kept = steps.protect_rules()
    assert watch.check() == []
    steps.start_lbc()
    steps.wait_for_lbc(names)
    for name in names:
        steps.forget(name)
    installation.restart_relay()
    installation.sweep()
    assert [steps.finalizers(name) for name in names] == [[FINALIZER]] * len(names)
    writes = watch.check()
    assert {write.partition(":")[0] for write in writes} == {"lbc"}
    assert disruptive(writes) == []

    steps.give_rules_to_lbc(kept)
    steps.start_lbc()
    steps.wait_for_lbc(names)
    web.start("web-5")
    web.wait_until_ready("web-5")
    assert disruptive(watch.check()) == []

    # LBC can delete all of it.
    watch.stop()
    world.delete(names)
    for name in names:
        kubectl.wait_until_gone(kube, name)
    left = read_back(world)
    assert (left["network"], left["unused_target_groups"]) == ({}, [])
    assert {name: group["ingress"] for name, group in left["security_groups"].items()} == {
        "sg:nodes": {}
    }


def test_lbc_cuts_services_off_if_it_returns_to_its_own_rules(world, steps, watch):
    """Why the way back renames them first. It also shows that the watch sees a passing loss."""
    services = {f"web-{n}": {"ports": [{"port": 80, "nodePort": 30080 + n}]} for n in range(4)}
    steps.start_lbc()
    world.apply(services)
    steps.wait_for_lbc(services)
    watch.wait_until_serving(8)
    steps.stop_lbc()
    steps.remove_bindings()
    watch.start()

    # As with more Services than workers, the first binding is served before the last is made.
    world.aws.delay(0.2)
    steps.start_lbc("--service-max-concurrent-reconciles=1")
    steps.wait_for_lbc(services)

    watch.wait_until_serving(8)
    faults = watch.faults()
    assert faults
    assert all("after lbc:RevokeSecurityGroupIngress" in fault for fault in faults)


def test_lbc_resets_what_the_way_back_says_and_keeps_what_is_prepared(world, steps, installation):
    tls = {"ssl-cert": "$(cert:one)"}
    policy = "ELBSecurityPolicy-TLS13-1-2-2021-06"
    check = {
        "healthcheck-protocol": "HTTP",
        "healthcheck-port": "10256",
        "healthcheck-path": "/healthz",
    }
    https, udp = [{"port": 443}], [{"port": 53, "protocol": "UDP"}]
    services = {
        "tls": (tls | {"backend-protocol": "https"}, https),
        "udp": ({}, udp),
        "tls-ready": (tls | {"backend-protocol": "ssl", "ssl-negotiation-policy": policy}, https),
        "udp-ready": (check, udp),
        "proxy": ({"proxy-protocol": "*"}, https),
    }

    def listeners():
        return {
            balancer["tags"]["service.k8s.aws/stack"].removeprefix("default/"): {
                "groups": balancer["security_groups"],
                "policy": listener.get("security_policy"),
                "tagged": "KubernetesCluster" in balancer["tags"],
                "protocol": listener["target_group"]["backend"].split()[1].partition(":")[0],
                "proxy": listener["target_group"]["proxy_protocol_v2"],
                "check": listener["target_group"]["health_check"]["protocol"],
            }
            for balancer in read_back(world)["network"].values()
            for listener in balancer["listeners"].values()
        }

    installation.install(ExternalServices=True, PodCidrs="", LegacyClusterTag=True)
    world.apply(
        {
            name: {"loadBalancerClass": CLASS, "annotations": annotations, "ports": ports}
            for name, (annotations, ports) in services.items()
        }
    )
    hostnames = {name: kubectl.wait_for_hostname(world.kube, name) for name in services}
    steps.release()
    expected = listeners()
    assert (expected["tls"]["policy"], expected["tls"]["protocol"]) == (policy, "TLS")
    assert (expected["udp"]["check"], expected["proxy"]["proxy"]) == ("HTTP", True)

    steps.start_lbc()
    steps.wait_for_lbc(services)

    expected["tls"] |= {"policy": "ELBSecurityPolicy-2016-08", "protocol": "TCP"}
    expected["udp"]["check"] = "TCP"
    for each in expected.values():
        assert each["tagged"]
        each["tagged"] = False
    assert listeners() == expected
    assert {name: kubectl.hostname(world.kube, name) for name in services} == hostnames
