"""Clusters as kops and kubeadm leave them: what `elbow init` and `elbow helm-values` go by."""

from collections.abc import Mapping, Sequence

import yaml

from harness.iam_caller import document
from harness.local_aws import LocalAws
from rig import Json, clients
from rig.kube import Kube
from rig.vpc import POD_CIDR
from rig.world import World

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_NO_TARGET = "node.kubernetes.io/exclude-from-external-load-balancers"
_PODS = "/api/v1/namespaces/kube-system/pods"
_APPS = "/apis/apps/v1/namespaces/kube-system"
_CONFIG_MAPS = "/api/v1/namespaces/kube-public/configmaps"
_TRUST = {
    "Effect": "Allow",
    "Action": "sts:AssumeRole",
    "Principal": {"Service": "ec2.amazonaws.com"},
}


def kops(world: World, aws: LocalAws) -> None:
    """With kubenet, so cloud-provider-aws has made a route for each node."""
    name = world.cluster
    _add_nodes(world, aws, {"KubernetesCluster": name}, f"masters.{name}", f"nodes.{name}")
    add_pod_routes(world, *world.machines)
    routing = ["--allocate-node-cidrs=true", f"--cluster-cidr={POD_CIDR}", f"--cluster-name={name}"]
    _add_static_pod(world, "control-plane-1", "kube-controller-manager", routing, logged=True)
    for machine in world.machines:
        server = "127.0.0.1" if machine == "control-plane-1" else f"api.internal.{name}"
        _add_static_pod(world, machine, "kube-proxy", [f"--master=https://{server}"], logged=True)
    config = "--cloud-config=/etc/kubernetes/cloud.config"
    add_cloud_controller(world.kube, *routing, "--configure-cloud-routes=true", config)


def kubeadm(world: World, aws: LocalAws, api_server: str) -> None:
    """It has no route to a pod, and no controller for AWS."""
    _add_nodes(world, aws, {}, "control-plane", "workers")
    routing = ["--allocate-node-cidrs=true", f"--cluster-cidr={POD_CIDR}"]
    _add_static_pod(world, "control-plane-1", "kube-controller-manager", routing)
    proxy = ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf"]
    _add_app(world.kube, "daemonsets", "kube-proxy", "registry.k8s.io/kube-proxy:v1.33.0", proxy)
    published = {"kind": "Config", "clusters": [{"name": "", "cluster": {"server": api_server}}]}
    info = {"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": yaml.safe_dump(published)}}
    world.kube.call("POST", _CONFIG_MAPS, info)


def add_pod_routes(world: World, *machines: str) -> None:
    world.add_routes({world.machines[name].node["spec"]["podCIDR"]: name for name in machines})


def add_cloud_controller(kube: Kube, *flags: str) -> None:
    image = "registry.k8s.io/provider-aws/cloud-controller-manager:v1.33.0"
    _add_app(kube, "daemonsets", "aws-cloud-controller-manager", image, flags)


def add_balancer_controller(kube: Kube, *flags: str) -> None:
    image = "public.ecr.aws/eks/aws-load-balancer-controller:v2.13.0"
    _add_app(kube, "deployments", "aws-load-balancer-controller", image, flags)


def clear(kube: Kube) -> None:
    """Remove what this module has made, which `Kube.clear` leaves."""
    for collection in (f"{_APPS}/daemonsets", f"{_APPS}/deployments", _CONFIG_MAPS):
        kube.call("DELETE", collection)
    kube.call("DELETE", f"{_PODS}?gracePeriodSeconds=0")


def _add_nodes(
    world: World, aws: LocalAws, tags: Mapping[str, str], control_role: str, worker_role: str
) -> None:
    roles = {"node-1": worker_role, "node-2": worker_role, "control-plane-1": control_role}
    # EC2 is moto's, and knows only moto's instance profiles. Policies go on ministack's roles.
    profiles = clients.client("iam", aws.ec2.meta.endpoint_url)
    for role in (control_role, worker_role):
        profiles.create_instance_profile(InstanceProfileName=role)
        aws.site.client("iam").create_role(
            RoleName=role, AssumeRolePolicyDocument=document([_TRUST])
        )
    for name, role in roles.items():
        labels, group = {"kubernetes.io/os": "linux"}, "nodes"
        if role == control_role:
            labels, group = labels | dict.fromkeys((CONTROL_PLANE, _NO_TARGET), ""), "masters"
            world.add_group(group, group, {world.cluster_tag: "owned"})
        world.add_nodes({name: {"labels": labels, "group": group, "tags": tags}})
        aws.ec2.associate_iam_instance_profile(
            InstanceId=world.machines[name].instance_id, IamInstanceProfile={"Name": role}
        )


def _add_static_pod(
    world: World, machine: str, program: str, flags: Sequence[str], logged: bool = False
) -> None:
    """kops has a wrapper copy the log to a file, so its program is not the first word."""
    wrapper = ["/go-runner", f"--log-file=/var/log/{program}.log", "--also-stdout"] * logged
    node = world.machines[machine].node["metadata"]["name"]
    container = {
        "name": program,
        "image": f"registry.k8s.io/{program}:v1.33.0",
        "command": [*wrapper, f"/usr/local/bin/{program}", *flags],
    }
    metadata = {"name": f"{program}-{node}", "annotations": {"kubernetes.io/config.mirror": "0"}}
    spec = {"nodeName": node, "containers": [container]}
    world.kube.call("POST", _PODS, {"metadata": metadata, "spec": spec})


def _add_app(kube: Kube, plural: str, name: str, image: str, arguments: Sequence[str]) -> None:
    labels = {"app": name}
    container: Json = {"name": name, "image": image, "args": list(arguments)}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    kube.call("POST", f"{_APPS}/{plural}", {"metadata": {"name": name}, "spec": spec})
