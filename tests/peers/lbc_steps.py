"""The steps of docs/migrating-from-lbc.md, each with what the page promises of it."""

import re

import pytest

from harness import chart, kubectl
from harness.peer import running_lbc
from harness.process import wait_for
from peers import node_rules
from peers.guide import Guide
from rig.kube import CLASS_PARAMS, INGRESS_CLASSES, ApiError, service_path

GUIDE = Guide("migrating-from-lbc.md")
CLASS = "service.k8s.aws/nlb"
FINALIZER = "service.k8s.aws/resources"
LBC_RULE = "elbv2.k8s.aws/targetGroupBinding=shared"
KEEPING, BACK = "Keeping LBC for Ingress", "The way back"
OWN_BINDINGS = "Your own TargetGroupBindings"
INGRESSES, UNINSTALLING = "Ingresses", "Uninstalling LBC"
_DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
_NAME = "aws-load-balancer-controller"


def to_pods(port, **annotations):
    """The fields of `World.apply` for a Service of `GatedPods`."""
    return {
        "annotations": {"nlb-target-type": "ip", **annotations},
        "ports": [{"name": "web", "port": 80, "targetPort": port}],
    }


class Steps:
    def __init__(self, world, installation, shell, running):
        self._world, self._kube, self._ec2 = world, world.kube, world.aws.ec2
        self._elbow, self._shell, self._running = installation, shell, running

    def start_lbc(self, *flags):
        """With its webhooks, and a Deployment for the page's commands to scale."""
        self._running.close()
        if not self._kube.exists(f"{_DEPLOYMENTS}/{_NAME}"):
            labels = {"app.kubernetes.io/name": _NAME}
            pod = {"containers": [{"name": "main", "image": "example.com/controller"}]}
            template = {"metadata": {"labels": labels}, "spec": pod}
            spec = {"selector": {"matchLabels": labels}, "template": template}
            self._kube.call("POST", _DEPLOYMENTS, {"metadata": {"name": _NAME}, "spec": spec})
        inject = {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}
        self._kube.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": inject}})
        self._kube.call("DELETE", "/api/v1/namespaces/default/events")
        self._running.enter_context(running_lbc(self._world.aws.site, self._world, *flags))

    def wait_for_lbc(self, names):
        """Until it has been through these Services or Ingresses, and through every binding."""

        def done():
            told = {
                event["involvedObject"]["name"]
                for event in self._kube.items("events")
                if event["reason"] == "SuccessfullyReconciled"
            }
            return told >= set(names) and all(
                "observedGeneration" in self._kube.call("GET", path).get("status", {})
                for path in self._kube.bindings()
            )

        wait_for(f"LBC to reconcile {', '.join(names)}", done, 180)

    def finalizers(self, name):
        return kubectl.service(self._kube, name)["metadata"].get("finalizers", [])

    def plan(self, status=0):
        self._elbow.cli.environment["ELBOW_EXTERNAL_SERVICES"] = "true"
        self._elbow.cli.environment.pop("ELBOW_POD_CIDRS", None)
        [plan] = GUIDE.commands("1. Plan")
        return self._elbow.run(plan, status)

    def observe(self, **parameters):
        """Gives the plan."""
        self._elbow.install(Mode="observe", ExternalServices=True, PodCidrs="", **parameters)
        plan, doctor = map(self._elbow.run, GUIDE.commands("2. Observe"))
        assert re.search(r"^warning .*finalizer is on", doctor, re.MULTILINE)
        return plan

    def stop_lbc(self):
        scale, wait, delete = GUIDE.script("3. Stop LBC").splitlines()
        self._shell(scale)
        self._running.close()
        self._shell(wait)
        with pytest.raises(ApiError, match="failed calling webhook"):
            self._world.apply({"blocked": {"type": "ClusterIP", "ports": [{"port": 80}]}})
        self._shell(delete)

    def enforce(self, names):
        self._elbow.update(Mode="enforce")
        for name in names:
            wait_for(
                f"elbow's finalizer alone on {name}",
                lambda name=name: self.finalizers(name) == [kubectl.FINALIZER],
            )
        assert "finalizer is on" not in self._elbow.run("doctor --stack elbow")

    def remove_bindings(self):
        self._shell(GUIDE.script("5. Remove the bindings"))

    def uninstall(self, meanwhile):
        """Deletes what Helm would, and then calls `meanwhile`. No binding may be left."""
        save, uninstall, restore = GUIDE.script(UNINSTALLING).splitlines()
        assert uninstall.startswith(f"helm uninstall {_NAME} ")
        self._shell(save)
        for path in (f"{_DEPLOYMENTS}/{_NAME}", INGRESS_CLASSES, CLASS_PARAMS):
            self._kube.call("DELETE", path)
        meanwhile()
        self._shell(restore)
        chart.remove_crd(self._kube)

    def protect_rules(self):
        """The first step of keeping LBC for Ingress. Gives the rules' new description."""
        description = node_rules.rename(self._ec2, GUIDE.script(KEEPING))
        assert node_rules.described(self._ec2, LBC_RULE) == []
        return description

    def give_rules_to_lbc(self, kept):
        rules = node_rules.described(self._ec2, kept, GUIDE.quotes(BACK, "elbow/shared"))
        node_rules.describe(self._ec2, rules, GUIDE.quotes(BACK, LBC_RULE))

    def release(self, bindings=False, ingresses=False):
        """The relay first, and then the stack."""
        settings, parameters = {"ELBOW_EXTERNAL_SERVICES": "false"}, {"ExternalServices": False}
        if bindings:
            settings["ELBOW_TARGET_GROUP_BINDINGS"] = "false"
            parameters["TargetGroupBindings"] = False
        if ingresses:
            settings["ELBOW_INGRESSES"] = "false"
            parameters["Ingresses"] = False
        self._elbow.restart_relay(**settings)
        self._elbow.update(**parameters)

    def forget(self, name):
        self._elbow.run(f"forget default/{name} --yes --stack elbow")
        left = [each for each in self.finalizers(name) if each != kubectl.FINALIZER]
        self._kube.call("PATCH", service_path(name), {"metadata": {"finalizers": left}})
