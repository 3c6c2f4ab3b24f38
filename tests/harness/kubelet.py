"""Plays the Deployment controller, the scheduler and the kubelet for a relay that Helm installs."""

import urllib.request
from contextlib import suppress
from pathlib import Path

from harness import binary, iam_identity
from harness.local_aws import LocalAws
from rig import Json, RigError
from rig.host import Child, free_port
from rig.world import World

_NAMESPACE = "kube-system"
DEPLOYMENT = f"/apis/apps/v1/namespaces/{_NAMESPACE}/deployments/elbow-relay"


class Kubelet:
    """The relay has the Deployment's variables, its service account, and its node's IAM role."""

    def __init__(self, world: World, aws: LocalAws, scratch: Path) -> None:
        self._world, self._kube, self._aws = world, world.kube, aws
        self._kubeconfig = scratch / "relay.kubeconfig"
        self._relay: Child | None = None
        self._address = ""
        self._generation = 0

    def sync(self) -> None:
        """Run the Deployment's newest pod, and report it once its readiness probe passes."""
        if not self._kube.exists(DEPLOYMENT):
            return
        deployment = self._kube.call("GET", DEPLOYMENT)
        generation, spec = deployment["metadata"]["generation"], deployment["spec"]
        if generation != self._generation:
            self.stop()
            self._start(spec["template"]["spec"], spec["replicas"])
            self._generation = generation
        if deployment["status"].get("observedGeneration") != generation and self._is_ready():
            counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
            conditions = [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ]
            status = {"observedGeneration": generation, "conditions": conditions}
            status |= dict.fromkeys(counts, spec["replicas"])
            self._kube.call("PATCH", f"{DEPLOYMENT}/status", {"status": status})

    def stop(self) -> None:
        if self._relay:
            self._relay.stop()
            self._relay = None

    def _start(self, pod: Json, replicas: int) -> None:
        """One process stands for all the replicas, each of which must find a node of its own."""
        fitting = [
            machine
            for machine in self._world.machines.values()
            if pod["nodeSelector"].items() <= machine.node["metadata"]["labels"].items()
        ]
        if len(fitting) < replicas:
            raise RigError(f"{replicas} replicas do not fit the nodes with {pod['nodeSelector']}")
        [container] = pod["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}

        # A pod's token is at a fixed path, so a kubeconfig says the same.
        host, port = (variables.pop(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
        account = f"/api/v1/namespaces/{_NAMESPACE}/serviceaccounts/{pod['serviceAccountName']}"
        issued = self._kube.call("POST", f"{account}/token", {"spec": {}})
        self._kube.write_kubeconfig(self._kubeconfig, issued["status"]["token"])
        if f'"https://{host}:{port}"' not in self._kubeconfig.read_text():
            raise RigError(f"the API server is not at {host}:{port}")

        self._address = f"127.0.0.1:{free_port()}"
        self._aws.iam.forget_policies()
        local = {
            "AWS_SESSION_TOKEN": iam_identity.of_role(self._role(fitting[0].instance_id)),
            "ELBOW_LISTEN": self._address,
            "KUBECONFIG": str(self._kubeconfig),
        }
        environment = self._aws.site.environment("relay") | variables | local
        self._relay = Child([str(binary("elbow-relay"))], self._aws.site.log("relay"), environment)

    def _role(self, instance_id: str) -> str:
        [found] = self._aws.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"]
        return str(found["Instances"][0]["IamInstanceProfile"]["Arn"].rpartition("/")[2])

    def _is_ready(self) -> bool:
        if self._relay and self._relay.exit_code() is not None:
            raise RigError("\n".join(["the relay ended:", *self._relay.log_tail()]))
        with suppress(OSError), urllib.request.urlopen(f"http://{self._address}/readyz"):
            return True
        return False
