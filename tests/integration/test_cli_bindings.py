"""What the command says of TargetGroupBindings, and does to them."""

import re

import pytest

from harness import chart, events, kubectl, trail
from harness.cli import assert_snapshot, planned_calls
from harness.foreign import Foreign
from harness.local_aws import read_back
from harness.sample_cluster import add_pod_address
from harness.workload import PORT

NODES = ("node-1", "node-2")
WEB = events.service("web", type="NodePort")


def manifest(document):
    """As a person writes one."""
    return document | {"metadata": {k: document["metadata"][k] for k in ("namespace", "name")}}


def binding_of(group, name="web", **spec):
    networking = events.networking(group.security_group)
    return events.binding(name, group.name, **{"networking": networking} | spec)


@pytest.fixture
def serve(cluster, deploy, elbow):
    """A stack that has had a listing with a binding for each group, and a pod on each node."""

    def serve(*groups, **parameters):
        elbow.use(stack := deploy(cluster, TargetGroupBindings=True, **parameters))
        machines = {name: cluster.machines[name] for name in NODES}
        pods = [events.pod(add_pod_address(cluster, name), m) for name, m in machines.items()]
        service = {"serviceRef": {"name": "web", "port": 80}}
        bindings = [binding_of(group, group.name, **service) for group in groups]
        nodes = [events.node(each) for each in machines.values()]
        sets = [
            events.pod_targets(binding, events.subset(pods))
            for binding, group in zip(bindings, groups, strict=True)
            if group.target_type == "ip"
        ]
        stack.play(*events.listing([], nodes, bindings=[(each, WEB) for each in bindings]), *sets)
        return stack

    return serve


def test_check_finds_the_slips_offline(offline_elbow):
    documents = [
        WEB,
        events.binding("web"),
        events.binding("role", iamRoleArnToAssume="arn:aws:iam::210987654321:role/other"),
        events.binding("open", networking=events.networking("0.0.0.0/0")),
        events.binding("port", serviceRef={"name": "web", "port": 443}),
        events.binding("labels", nodeSelector={"pool": "edge"}),
        events.binding("typo", "", targetGroupArn="arn:aws:elasticloadbalancing:::targetgroup/a/1"),
    ]
    offline_elbow.write("good.yaml", *map(manifest, documents[:2]))
    offline_elbow.write("bad.yaml", *map(manifest, documents))
    on = {"ELBOW_TARGET_GROUP_BINDINGS": "true"}

    runs = [offline_elbow("check -f good.yaml"), offline_elbow("check -f good.yaml", **on)]
    runs += [offline_elbow("check -f bad.yaml", status=1, **on)]

    assert_snapshot("binding-check", *runs)


def test_plan_lists_the_tags_to_add_first(aws, cluster, serve, elbow):
    serve()
    nodes, pods = Foreign(cluster, "edge", "instance", consent=None), Foreign(cluster, "pods")
    pods.consent("shop")
    service = {"serviceRef": {"name": "web", "port": 80}}
    bindings = [binding_of(group, group.name, **service) for group in (nodes, pods)]
    elbow.write("web.yaml", *map(manifest, [WEB, *bindings]))

    aws.calls.clear()
    runs = [elbow("plan -f web.yaml", status=1)]
    nodes.consent("default")
    pods.consent("default shop")
    runs += [elbow("plan -f web.yaml --detailed-exitcode", status=2)]

    assert_snapshot("binding-plan", *runs, vpc=cluster)
    assert aws.writes() == []


def test_status_doctor_sync_and_history(aws, cluster, serve, elbow):
    nodes, pods = Foreign(cluster, "edge", "instance"), Foreign(cluster, "pods")
    stack = serve(nodes, pods, Foreign(cluster, "untagged", consent=None))
    stack.sweep()
    before = read_back(cluster)
    runs = [elbow(f"status {name}".strip()) for name in ("", "edge", "default/pods", "untagged")]
    assert_snapshot("binding-status", *runs, vpc=cluster)
    found = elbow("doctor", status=1).out
    assert "binding/default/untagged" in found

    pod = min(pods.targets()).partition(":")[0]
    node = cluster.machines["node-1"].instance_id
    for group, target in ((pods, {"Id": pod, "Port": PORT}), (nodes, {"Id": node, "Port": 30080})):
        request = {"TargetGroupArn": group.arn, "Targets": [target]}
        trail.by_hand(aws, "admin", "elbv2.deregister_targets", **request)  # its event is lost
    overview = elbow("status --live").out
    runs = [elbow("status edge --live"), elbow("status pods --live")]
    runs += [elbow("sync edge"), elbow("sync binding/default/pods")]
    stack.rest()

    assert read_back(cluster) == before
    assert_snapshot("binding-sync", *runs, vpc=cluster)
    assert re.findall(r"(?m)^binding/default/(\w+) +drifted", overview) == ["edge", "pods"]
    for name, act in (("edge", "write"), ("pods", "write"), ("untagged", "refusal")):
        assert act in {each["act"] for each in elbow(f"history {name} -o json").json()["entries"]}


def test_a_protected_binding_keeps_its_targets_until_approved(cluster, serve, elbow):
    group = Foreign(cluster)
    stack = serve(group, ProtectedServices="default/web")
    stack.play(events.binding_changed(binding_of(group), WEB, "DELETED"))
    assert len(group.targets()) == 2

    runs = [elbow("status"), elbow("approve web", "approve\n")]
    stack.play()

    assert group.targets() == {}
    assert_snapshot("binding-approve", *runs, vpc=cluster)


def test_teardown_takes_out_only_the_clusters_targets(cluster, serve, elbow):
    nodes, pods = Foreign(cluster, "edge", "instance"), Foreign(cluster, "pods")
    theirs = pods.register("10.0.3.200")
    before = read_back(cluster)
    serve(nodes, pods, PodCidrs="")
    assert (len(nodes.targets()), len(pods.targets())) == (2, 3)

    run = elbow("teardown --force --yes")

    assert (list(nodes.targets()), list(pods.targets())) == ([], [theirs])
    assert read_back(cluster) == before
    assert_snapshot("binding-teardown", run, vpc=cluster, unordered="  - stop allowing")


def test_plan_and_guardrails_read_the_live_clusters_bindings(aws, world, deploy, elbow):
    chart.install_crd(world.kube)
    world.add_nodes({name: {} for name in NODES})
    world.apply({"web": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}})
    group = Foreign(world, target_type="instance")
    networking = events.networking(group.security_group, "192.0.2.0/24")
    kubectl.create_binding(world.kube, binding_of(group, networking=networking))
    elbow.use(deploy(world, TargetGroupBindings=True, AllowedSourceRanges="192.0.0.0/8"))
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)

    assert any("RegisterTargets" in call for call in planned_calls(elbow("plan -o json").json()))
    assert_snapshot("binding-guardrails", elbow("guardrails"), vpc=world)
    assert aws.writes() == []
