"""Gives a relay the identity and the permissions that the Helm chart would, and no others."""

import subprocess
from pathlib import Path

import yaml

from harness import ROOT, tool
from harness.process import wait_for
from rig import Json
from rig.kube import Kube

NAMESPACE = "kube-system"
_CHART = ROOT / "relay/chart"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_BINDINGS_CRD = f"{_CRDS}/targetgroupbindings.elbv2.k8s.aws"
_COLLECTIONS = {
    "ServiceAccount": f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts",
    "Role": f"{_RBAC}/namespaces/{NAMESPACE}/roles",
    "RoleBinding": f"{_RBAC}/namespaces/{NAMESPACE}/rolebindings",
    "ClusterRole": f"{_RBAC}/clusterroles",
    "ClusterRoleBinding": f"{_RBAC}/clusterrolebindings",
}


def release_name(
    mode: str, external_services: bool = False, bindings: bool = False, ingresses: bool = False
) -> str:
    """Also the name of the release's service account and Lease."""
    kinds = "-external" * external_services + "-bindings" * bindings + "-ingresses" * ingresses
    return f"elbow-relay-{mode}{kinds}"


def install(
    kube: Kube,
    mode: str,
    kubeconfig: Path,
    external_services: bool = False,
    bindings: bool = False,
    ingresses: bool = False,
) -> dict[str, str]:
    """Install the chart's RBAC, write `kubeconfig`, and give the relay's settings for its Lease."""
    name = release_name(mode, external_services, bindings, ingresses)
    command = [str(tool("helm", "helm")), "template", name, str(_CHART), f"--namespace={NAMESPACE}"]
    command += [f"--values={_CHART / 'tests/values.yaml'}", f"--set=mode={mode}"]
    command += ["--set=externalServices=true"] if external_services else []
    command += ["--set=targetGroupBindings=true"] if bindings else []
    command += ["--set=ingresses=true"] if ingresses else []
    objects = {each["kind"]: each for each in yaml.safe_load_all(subprocess.check_output(command))}
    for kind, collection in _COLLECTIONS.items():
        if not kube.exists(f"{collection}/{name}"):
            kube.call("POST", collection, objects[kind])
    for needed in (
        {"verb": "list", "resource": "nodes"},
        {"verb": "create", "resource": "leases", "group": "coordination.k8s.io"},
    ):
        _wait_until_allowed(kube, name, needed)
    issued = kube.call("POST", f"{_COLLECTIONS['ServiceAccount']}/{name}/token", {"spec": {}})
    kube.write_kubeconfig(kubeconfig, issued["status"]["token"])
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    return {v["name"]: v["value"] for v in container["env"] if v["name"].startswith("ELBOW_LEASE_")}


def install_crd(kube: Kube) -> None:
    """Define TargetGroupBindings. As Helm does, this leaves an installed definition alone."""
    if not kube.exists(_BINDINGS_CRD):
        crd = yaml.safe_load((_CHART / "crds/targetgroupbindings.yaml").read_text())
        kube.call("POST", _CRDS, crd)
    served = "/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings"
    wait_for("bindings to be served", lambda: kube.exists(served))


def install_params_crd(kube: Kube) -> None:
    """The same for IngressClassParams."""
    if not kube.exists(f"{_CRDS}/ingressclassparams.elbv2.k8s.aws"):
        crd = yaml.safe_load((_CHART / "crds/ingressclassparams.yaml").read_text())
        kube.call("POST", _CRDS, crd)
    served = "/apis/elbv2.k8s.aws/v1beta1/ingressclassparams"
    wait_for("the parameters of classes to be served", lambda: kube.exists(served))


def remove_crd(kube: Kube) -> None:
    """No binding may have a finalizer."""
    if kube.exists(_BINDINGS_CRD):
        kube.call("DELETE", _BINDINGS_CRD)
    wait_for("the definition to go", lambda: not kube.exists(_BINDINGS_CRD))


def _wait_until_allowed(kube: Kube, account: str, request: Json) -> None:
    """The authorizer learns of a binding a moment after it is made."""
    user = f"system:serviceaccount:{NAMESPACE}:{account}"
    review = {"spec": {"user": user, "resourceAttributes": {"namespace": NAMESPACE, **request}}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(f"leave to {request}", lambda: kube.call("POST", path, review)["status"]["allowed"])
