"""What the cluster's own tools see of a Service: its conditions, and the relay's metrics."""

import os
import shutil
import subprocess

import pytest

from harness import kubectl
from harness.process import wait_for

APPLIED = "LoadBalancerApplied"
WRONG = {"annotations": {"healthcheck-interval": "soon"}}


@pytest.mark.parametrize("world", ["kube", "kube-current"], indirect=True)
def test_a_condition_and_metrics_say_whether_the_latest_spec_is_applied(world, deploy, start_relay):
    def expect_metrics(result, healthy):
        def shown():
            labels = '{service_namespace="default",service_name="web"'
            own = {k.replace(labels, ""): v for k, v in relay.metrics().items() if labels in k}
            return own == {
                f'service_result,result="{result}"}}': 1,
                "service_healthy_targets}": healthy,
                "service_registered_targets}": 2,
            }

        wait_for(f"the metrics to say {result}", shown, 20)

    world.add_nodes({"node-1": {}, "node-2": {}})
    relay = start_relay(stack := deploy(world))
    # Kubernetes gives a Service no generation, but keeps one that it is created with.
    spec = {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]}
    web = {"metadata": {"name": "web", "generation": 7}, "spec": spec}
    world.kube.call("POST", "/api/v1/namespaces/default/services", web)

    applied = kubectl.wait_for_condition(world.kube, "web", APPLIED, "True")
    assert (applied["reason"], applied["observedGeneration"]) == ("Applied", 7)
    world.aws.silence(world.machines["node-2"], 30080)
    stack.rest()
    stack.watch()
    kubectl.wait_for_condition(world.kube, "web", "LoadBalancerHealthy", "True")
    expect_metrics(result="ready", healthy=1)

    world.apply({"web": WRONG})
    refused = kubectl.wait_for_condition(world.kube, "web", APPLIED, "False")
    assert refused["reason"] == "Refused"
    assert "healthcheck-interval" in refused["message"]
    expect_metrics(result="refused", healthy=1)

    world.delete(["web"])
    wait_for("its metrics to go", lambda: not any("web" in name for name in relay.metrics()))


@pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")
def test_kubectl_wait_sees_a_refusal_and_its_end(world, deploy, start_relay, tmp_path):
    def wait(condition):
        command = [
            "kubectl",
            "wait",
            "service/web",
            f"--for=condition={condition}",
            "--timeout=60s",
        ]
        places = {"HOME": str(tmp_path), "KUBECONFIG": str(world.kube.kubeconfig)}
        subprocess.run(command, check=True, env=os.environ | places)

    world.add_nodes({"node-1": {}})
    start_relay(deploy(world))
    world.apply({"web": {"ports": [{"port": 80}]} | WRONG})
    wait(f"{APPLIED}=False")

    world.apply({"web": {"annotations": {"healthcheck-interval": None}}})
    wait(APPLIED)
    assert kubectl.hostname(world.kube, "web")
