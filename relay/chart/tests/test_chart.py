"""What `helm template` makes of the chart. scripts/lint-packaging runs this, with helm on PATH."""

# ruff: noqa: ANN001, ANN003, ANN201

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

HERE = Path(__file__).parent
CHART = HERE.parent
VERSION = tomllib.loads((CHART / "../../Cargo.toml").read_text())["workspace"]["package"]["version"]


def helm_template(values, release="elbow-relay"):
    command = ["helm", "template", release, CHART, "--namespace", "networking"]
    command += ["--values", HERE / "values.yaml", "--values", "-"]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )


def render(release="elbow-relay", **values):
    """The chart's objects, by kind."""
    result = helm_template(values, release)
    assert result.returncode == 0, result.stderr
    objects = list(yaml.safe_load_all(result.stdout))
    by_kind = {each["kind"]: each for each in objects}
    assert len(by_kind) == len(objects)
    return by_kind


def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def container(objects):
    (only,) = pod(objects)["containers"]
    return only


def environment(objects):
    return {variable["name"]: variable.get("value") for variable in container(objects)["env"]}


def permissions(role):
    return {
        (group, resource, verb, name)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [None])
    }


@pytest.fixture(scope="module")
def default():
    return render()


OBSERVING = {
    ("", "services", "list", None),
    ("", "services", "watch", None),
    ("", "nodes", "list", None),
    ("", "nodes", "watch", None),
    ("", "events", "create", None),
}


def test_enforcing_may_patch_only_what_the_relay_writes(default):
    assert permissions(default["ClusterRole"]) == OBSERVING | {
        ("", "services", "patch", None),
        ("", "services/status", "patch", None),
        ("", "nodes/status", "patch", None),
    }


def test_the_mode_has_no_default():
    values = yaml.safe_load((HERE / "values.yaml").read_text())
    del values["mode"]
    command = ["helm", "template", CHART, "--values", "-"]
    result = subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )
    assert result.returncode != 0
    assert "mode is required: pass --set mode=enforce or --set mode=observe" in result.stderr


def test_observing_may_patch_nothing():
    objects = render(mode="observe")
    assert permissions(objects["ClusterRole"]) == OBSERVING
    assert environment(objects)["ELBOW_MODE"] == "observe"


@pytest.mark.parametrize(
    ("mode", "writes"), [("enforce", {("", "pods/status", "patch", None)}), ("observe", set())]
)
def test_external_services_add_only_what_following_pods_needs(mode, writes):
    off, on = render(mode=mode), render(mode=mode, externalServices=True)
    reads = {
        (group, resource, verb, None)
        for group, resource in (("", "pods"), ("discovery.k8s.io", "endpointslices"))
        for verb in ("list", "watch")
    }
    assert permissions(on["ClusterRole"]) == permissions(off["ClusterRole"]) | reads | writes
    assert environment(on) == environment(off) | {"ELBOW_EXTERNAL_SERVICES": "true"}


@pytest.mark.parametrize(
    ("mode", "patched"),
    [("enforce", ["targetgroupbindings", "targetgroupbindings/status"]), ("observe", [])],
)
def test_bindings_add_only_their_own_kind_to_what_following_pods_needs(mode, patched):
    on = render(mode=mode, targetGroupBindings=True)
    pods = permissions(render(mode=mode, externalServices=True)["ClusterRole"])
    own = {("elbv2.k8s.aws", "targetgroupbindings", verb, None) for verb in ("list", "watch")}
    own |= {("elbv2.k8s.aws", resource, "patch", None) for resource in patched}
    assert permissions(on["ClusterRole"]) == pods | own
    added = {"ELBOW_TARGET_GROUP_BINDINGS": "true"}
    assert environment(on) == environment(render(mode=mode)) | added


@pytest.mark.parametrize(
    ("mode", "patched"), [("enforce", ["ingresses", "ingresses/status"]), ("observe", [])]
)
def test_ingresses_add_only_their_kind_and_its_classes_to_what_following_pods_needs(mode, patched):
    on, off = render(mode=mode, ingresses=True), render(mode=mode)
    pods = permissions(render(mode=mode, externalServices=True)["ClusterRole"])
    read = (
        ("networking.k8s.io", "ingresses"),
        ("networking.k8s.io", "ingressclasses"),
        ("elbv2.k8s.aws", "ingressclassparams"),
        ("", "namespaces"),
    )
    own = {(*kind, verb, None) for kind in read for verb in ("list", "watch")}
    own |= {("networking.k8s.io", resource, "patch", None) for resource in patched}
    assert permissions(on["ClusterRole"]) == pods | own
    assert environment(on) == environment(off) | {"ELBOW_INGRESSES": "true"}
    assert on.keys() == off.keys()  # so no IngressClass, which the cluster may have already


def test_the_crds_are_no_templates_so_helm_leaves_installed_ones_alone():
    assert "CustomResourceDefinition" not in render(targetGroupBindings=True, ingresses=True)
    crds = yaml.safe_load_all(subprocess.check_output(["helm", "show", "crds", CHART]))
    assert {crd["metadata"]["name"]: crd["spec"]["scope"] for crd in crds} == {
        "ingressclassparams.elbv2.k8s.aws": "Cluster",
        "targetgroupbindings.elbv2.k8s.aws": "Namespaced",
    }


@pytest.mark.parametrize("release", ["elbow-relay", "prod", "r" * 53])
def test_the_relay_may_hold_only_its_own_lease(release):
    objects = render(release)
    lease = environment(objects)["ELBOW_LEASE_NAME"]
    assert permissions(objects["Role"]) == {
        ("coordination.k8s.io", "leases", "create", None),
        ("coordination.k8s.io", "leases", "get", lease),
        ("coordination.k8s.io", "leases", "update", lease),
    }
    assert objects["Role"]["metadata"]["namespace"] == environment(objects)["ELBOW_LEASE_NAMESPACE"]


@pytest.mark.parametrize("kind", ["Role", "ClusterRole"])
def test_roles_are_bound_to_the_pods_account(default, kind):
    account = default["ServiceAccount"]["metadata"]
    binding = default[f"{kind}Binding"]
    assert pod(default)["serviceAccountName"] == account["name"]
    assert binding["roleRef"]["kind"] == kind
    assert binding["roleRef"]["name"] == default[kind]["metadata"]["name"]
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": account["name"], "namespace": account["namespace"]}
    ]


def test_settings_reach_the_relay(default):
    assert environment(default) == {
        "KUBERNETES_SERVICE_HOST": "api.internal.example.com",
        "KUBERNETES_SERVICE_PORT": "443",
        "AWS_REGION": "us-east-1",
        "ELBOW_EVENT_BUS": "elbow",
        "ELBOW_STATUS_QUEUE_URL": "https://sqs.us-east-1.amazonaws.com/123456789012/elbow-status",
        "ELBOW_MODE": "enforce",
        "ELBOW_LISTEN": "127.0.0.1:10270",
        "ELBOW_LEASE_NAMESPACE": "networking",
        "ELBOW_LEASE_NAME": "elbow-relay",
    }
    classed = environment(render(loadBalancerClass="example.com/elbow"))
    assert classed["ELBOW_LOAD_BALANCER_CLASS"] == "example.com/elbow"


def test_it_starts_before_pod_routes_exist(default):
    spec = pod(default)
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "Default")
    tolerated = {each["key"] for each in spec["tolerations"] if each["operator"] == "Exists"}
    assert tolerated >= {
        "node.kubernetes.io/network-unavailable",
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node-role.kubernetes.io/control-plane",
    }
    assert "node.kubernetes.io/unreachable" not in tolerated


def test_two_replicas_keep_apart_and_are_replaced_one_at_a_time(default):
    spec = default["Deployment"]["spec"]
    assert spec["replicas"] == 2
    assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    apart = pod(default)["affinity"]["podAntiAffinity"]
    assert apart["requiredDuringSchedulingIgnoredDuringExecution"] == [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": spec["selector"]}
    ]
    budget = default["PodDisruptionBudget"]["spec"]
    assert budget == {"maxUnavailable": 1, "selector": spec["selector"]}


def test_pod_labels_cannot_break_the_selector():
    labels = {"team": "network", "app.kubernetes.io/name": "other"}
    spec = render(podLabels=labels)["Deployment"]["spec"]
    expected = spec["selector"]["matchLabels"] | {"team": "network"}
    assert spec["template"]["metadata"]["labels"].items() >= expected.items()


def test_it_runs_without_privileges(default):
    context = pod(default)["securityContext"]
    assert context["runAsNonRoot"] is True
    assert context["seccompProfile"] == {"type": "RuntimeDefault"}
    user = f"USER {context['runAsUser']}:{context['runAsGroup']}"
    assert user in (CHART.parent / "Dockerfile").read_text().splitlines()
    assert container(default)["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


@pytest.mark.parametrize(
    ("address", "listens", "host"),
    [
        ("127.0.0.1", "127.0.0.1:9000", {"host": "127.0.0.1"}),
        ("0.0.0.0", "0.0.0.0:9000", {}),
        ("::", "[::]:9000", {}),
    ],
)
def test_probes_go_where_the_relay_listens(address, listens, host):
    objects = render(listen={"address": address, "port": 9000})
    relay = container(objects)
    assert environment(objects)["ELBOW_LISTEN"] == listens
    assert relay["ports"] == [{"name": "http", "containerPort": 9000, "hostPort": 9000}]
    assert relay["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http", **host}
    assert relay["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http", **host}


def test_a_pod_monitor_is_made_only_if_asked_for(default):
    assert "PodMonitor" not in default
    assert "PodMonitor" not in render(podMonitor=None)
    wanted = {"enabled": True, "labels": {"release": "prometheus"}, "interval": "30s"}
    objects = render(podMonitor=wanted, listen={"address": "0.0.0.0"})
    monitor, deployment = objects["PodMonitor"], objects["Deployment"]
    labels = deployment["metadata"]["labels"] | wanted["labels"]
    assert monitor["metadata"] == deployment["metadata"] | {"labels": labels}
    [port] = container(objects)["ports"]
    assert monitor["spec"] == {
        "selector": deployment["spec"]["selector"],
        "podMetricsEndpoints": [{"port": port["name"], "path": "/metrics", "interval": "30s"}],
    }


def test_credentials_can_be_supplied():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/relay"}
    variable = {"name": "AWS_WEB_IDENTITY_TOKEN_FILE", "value": "/aws/token"}
    secret = {"secretRef": {"name": "aws"}}
    volume = {"name": "aws", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    mount = {"name": "aws", "mountPath": "/aws"}
    objects = render(
        serviceAccount={"annotations": role},
        extraEnv=[variable],
        extraEnvFrom=[secret],
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
    )
    assert objects["ServiceAccount"]["metadata"]["annotations"] == role
    assert variable in container(objects)["env"]
    assert container(objects)["envFrom"] == [secret]
    assert container(objects)["volumeMounts"] == [mount]
    assert pod(objects)["volumes"] == [volume]


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        ({}, f":{VERSION}"),
        ({"tag": "canary"}, ":canary"),
        ({"tag": "canary", "digest": "sha256:" + "a" * 64}, "@sha256:" + "a" * 64),
    ],
)
def test_image(image, suffix):
    assert container(render(image=image))["image"] == "registry.example.com/elbow-relay" + suffix


def test_the_chart_has_the_workspaces_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == VERSION


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"repository": ""}}, "/image/repository"),
        ({"region": ""}, "/region"),
        ({"eventBusName": ""}, "/eventBusName"),
        ({"statusQueueUrl": "elbow-status"}, "/statusQueueUrl"),
        ({"apiServer": {"host": ""}}, "/apiServer/host"),
        ({"apiServer": {"host": "https://api.example.com"}}, "/apiServer/host"),
        ({"apiServer": {"host": "10.0.0.1:6443"}}, "/apiServer/host"),
        ({"mode": "dry-run"}, "/mode"),
        ({"mode": ""}, "/mode"),
        ({"externalServices": "false"}, "/externalServices"),
        ({"targetGroupBindings": "false"}, "/targetGroupBindings"),
        ({"ingresses": "false"}, "/ingresses"),
        ({"listen": {"port": 80}}, "/listen/port"),
        ({"podMonitor": {"enabled": True}}, "needs listen.address"),
        ({"podMonitor": {"interval": "30"}}, "/podMonitor/interval"),
        ({"replicaCount": 3}, "replicaCount"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    result = helm_template(values)
    assert result.returncode != 0
    assert named in result.stderr
