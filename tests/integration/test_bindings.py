"""TargetGroupBindings, which fill target groups that were made elsewhere."""

import re

import pytest

from harness import FUNCTIONS, chart, events, iam, kubectl, workload
from harness import deploy as deployment
from harness.foreign import Foreign
from harness.iam_caller import Caller
from harness.iam_targets import pairs
from harness.local_aws import read_back
from harness.process import wait_for
from harness.sample_cluster import CLUSTER, add_pod_address, silence_address
from harness.story import Story, ingress, texts
from harness.workload import GATE, PORT, Workload
from rig.kube import ApiError

CONSENT = f"elbow/cluster/{CLUSTER}"
FINALIZER = "elbv2.k8s.aws/resources"
NODES = ("node-1", "node-2")
UNKNOWN = "10.0.3.200"  # in the nodes' subnet, and on no interface
WEB = events.service("web", type="NodePort")

either_server = pytest.mark.parametrize("world", ["kube", "kube-current"], indirect=True)


@pytest.fixture
def stack(deploy, cluster):
    return deploy(cluster, TargetGroupBindings=True)


@pytest.fixture
def story(aws, cluster, stack):
    story = Story(aws, cluster, stack)
    story.nodes = {name: events.node(cluster.machines[name]) for name in NODES}
    story.play(*events.listing([], list(story.nodes.values()), bindings=[]))
    return story


@pytest.fixture
def pods(cluster):
    return [events.pod(add_pod_address(cluster, name), cluster.machines[name]) for name in NODES]


def binding_of(group, name="web", **spec):
    networking = events.networking(group.security_group)
    return events.binding(name, group.name, **{"networking": networking} | spec)


def bind(story, binding, pods=None):
    sets = [] if pods is None else [events.pod_targets(binding, events.subset(pods))]
    return story.play(events.binding_changed(binding, WEB), *sets)


def unbind(story, group):
    gone = binding_of(group)
    state = story.play(events.binding_changed(gone, WEB, "DELETED"))
    assert story.result(gone)["outcome"] == "deleted"
    return state


def keys(pods):
    return {f"{pod['address']}:{PORT}" for pod in pods}


@pytest.mark.parametrize(
    ("target_type", "kind", "by"),
    [
        ("ip", "network", "arn"),
        ("ip", "application", "name"),
        ("instance", "network", "name"),
        ("instance", "application", "arn"),
    ],
)
def test_a_group_is_filled_and_then_left_as_it_was(
    aws, cluster, story, pods, target_type, kind, by
):
    group, is_ip = Foreign(cluster, "web", target_type, kind), target_type == "ip"
    before, networking = read_back(cluster), events.networking(group.security_group)
    binding = events.binding("web", getattr(group, by), networking=networking)

    state = bind(story, binding, pods if is_ip else None)

    result = story.result(binding)
    assert (result["outcome"], result.get("messages", [])) == ("ready", [])
    wanted, port = (keys(pods), PORT) if is_ip else ({f"{n}:30080" for n in NODES}, 30080)
    assert group.targets() == dict.fromkeys(wanted, "healthy")
    assert ingress(state, "sg:nodes") == {f"tcp {port}-{port} sg:web"}
    assert set(aws.writes()) == {"elbv2:RegisterTargets", "ec2:AuthorizeSecurityGroupIngress"}
    story.expect_no_drift()

    assert unbind(story, group) == before
    assert set(aws.writes()) == {"elbv2:DeregisterTargets", "ec2:RevokeSecurityGroupIngress"}
    assert group.targets() == {}


def test_instances_follow_the_node_selector_and_the_node_port(cluster, story):
    def label(name):
        cluster.machines[name].node["metadata"]["labels"]["pool"] = "edge"
        story.tell_node(events.node(cluster.machines[name]))

    group, selector = Foreign(cluster, target_type="instance"), {"matchLabels": {"pool": "edge"}}
    label("node-1")
    bind(story, binding_of(group, nodeSelector=selector))
    assert list(group.targets()) == ["node-1:30080"]
    label("node-2")
    assert sorted(group.targets()) == ["node-1:30080", "node-2:30080"]

    moved = events.service("web", {80: 30081}, type="NodePort")
    story.stack.put(events.binding_changed(binding_of(group, nodeSelector=selector), moved))
    story.stack.hurry()
    assert group.targets() == {"node-1:30081": "healthy", "node-2:30081": "healthy"}
    assert ingress(read_back(cluster), "sg:nodes") == {"tcp 30081-30081 sg:web"}


@pytest.mark.parametrize(("tag", "asked"), [(None, "default"), ("shop", "default shop")])
def test_it_is_refused_with_the_tag_to_add_and_then_served(aws, cluster, story, pods, tag, asked):
    group = Foreign(cluster, consent=tag)
    binding = binding_of(group)

    bind(story, binding, pods)

    result = story.result(binding)
    assert (result["outcome"], aws.writes()) == ("refused", [])
    assert re.search(f"{group.arn} .*Key={CONSENT},Value={asked}", texts(result))

    group.consent(asked)
    story.sweep()
    assert story.result(binding)["outcome"] == "ready"
    assert set(group.targets()) == keys(pods)


@pytest.mark.parametrize("target_type", ["ip", "instance"])
def test_a_shared_group_keeps_the_others_targets_even_after_a_lost_table(
    aws, cluster, stack, story, pods, target_type
):
    group, is_ip = Foreign(cluster, target_type=target_type), target_type == "ip"
    others = [cluster.launch(name, group="other").instance_id for name in ("ecs-1", "ecs-2")]
    aws.ec2.delete_tags(Resources=others, Tags=[{"Key": cluster.cluster_tag}])
    if is_ip:
        theirs = {group.register(add_pod_address(cluster, "ecs-1")), group.register(UNKNOWN)}
        stays, goes = (keys([pod]) for pod in pods)
    else:
        theirs = {group.register(others[0], 30080), group.register(others[1], 32768)}
        stays, goes = ({f"{name}:30080"} for name in NODES)
    binding = binding_of(group)
    bind(story, binding, pods if is_ip else None)
    assert set(group.targets()) == theirs | stays | goes

    for item in stack.items():
        key = {name: item[name] for name in ("pk", "sk")}
        aws.site.client("dynamodb").delete_item(TableName=stack.outputs["TableName"], Key=key)
    sets = [events.pod_targets(binding, events.subset(pods[:1]))] if is_ip else []
    story.play(*events.listing([], [story.nodes["node-1"]], bindings=[(binding, WEB)]), *sets)
    story.sweep()
    assert set(group.targets()) == theirs | stays

    unbind(story, group)
    assert set(group.targets()) == theirs


def test_networking_opens_only_its_own_ports_and_only_to_the_vpc(cluster, stack, story, pods):
    group = Foreign(cluster, HealthCheckPort="9090")
    ports = [{}, {"port": 22}, {"port": 10250}]
    networking = events.networking("10.0.0.0/20", "0.0.0.0/0", "192.0.2.0/24", ports=ports)
    binding = binding_of(group, networking=networking)

    state = bind(story, binding, pods)

    inside = {f"tcp {port}-{port} 10.0.0.0/20" for port in (PORT, 9090)}
    assert ingress(state, "sg:nodes") == inside
    assert set(group.targets()) == keys(pods)
    refused = re.findall(r"from\[\d\]: (\S+) is neither inside", texts(story.result(binding)))
    assert refused == ["0.0.0.0/0", "192.0.2.0/24"]

    story.stack = deployment.update(stack, AllowedSourceRanges="192.0.2.0/24")
    listed = {f"tcp {port}-{port} 192.0.2.0/24" for port in (PORT, 9090)}
    assert ingress(story.sweep(), "sg:nodes") == inside | listed


def test_a_pod_that_claims_the_kubelets_port_gets_no_rule(cluster, story, pods):
    binding = binding_of(Foreign(cluster))
    claim = events.pod_targets(binding, events.subset(pods, {"port-80": 10250}))

    assert ingress(story.play(events.binding_changed(binding, WEB), claim), "sg:nodes") == set()
    assert "10250" in str(story.results)


# IAM


def callers(aws, stack):
    found = {name: Caller.function(aws, stack, name) for name in FUNCTIONS}
    return found | {"cli": Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")}


def who_may(callers, operation, **request):
    return {name for name, each in callers.items() if each.may(f"elbv2.{operation}", **request)}


@pytest.mark.parametrize("name", ["web", "tcp-web"])
def test_iam_lets_targets_be_written_with_consent_and_nothing_else(aws, cluster, stack, name):
    def writers():
        request = {"TargetGroupArn": group.arn, "Targets": [{"Id": "10.0.3.9", "Port": PORT}]}
        adding, removing = who_may(roles, "register_targets", **request), set()
        for role, caller in roles.items():
            group.register("10.0.3.9")
            removing |= who_may({role: caller}, "deregister_targets", **request)
        return adding, removing

    def expect_no_editor():
        named, tagged = {"TargetGroupArn": group.arn}, {"ResourceArns": [group.arn]}
        delay = [{"Key": "deregistration_delay.timeout_seconds", "Value": "1"}]
        for tags in ({CONSENT: "shop"}, {cluster.cluster_tag: "owned"}, {}):
            assert who_may(roles, "add_tags", **tagged, Tags=pairs(tags)) == set()
        assert who_may(roles, "remove_tags", **tagged, TagKeys=[CONSENT]) == set()
        assert who_may(roles, "modify_target_group", **named, HealthCheckPort="22") == set()
        assert who_may(roles, "modify_target_group_attributes", **named, Attributes=delay) == set()
        assert who_may(roles, "delete_target_group", **named) == set()

    group, roles = Foreign(cluster, name, consent=None), callers(aws, stack)
    another = pairs({"elbow/cluster/other": "default"})
    aws.elbv2.add_tags(ResourceArns=[group.arn], Tags=another)
    assert writers() == (set(), set())
    expect_no_editor()

    group.consent("default")
    functions = {"service-changed", "instance-launched"}
    assert writers() == (functions, functions | {"cli"})
    expect_no_editor()


def test_iam_keeps_a_consent_tag_off_even_the_clusters_own_groups(aws, cluster, deploy):
    roles = callers(aws, deploy(cluster, TargetGroupBindings=True, ExternalServices=True))
    ours = {cluster.cluster_tag: "owned"}
    controllers = {"elbv2.k8s.aws/cluster": CLUSTER, "service.k8s.aws/stack": "shop/web"}
    new = {"Name": "k8s-new", "Protocol": "TCP", "Port": 80, "VpcId": cluster.vpc_id}
    for index, own in enumerate((ours, controllers)):
        tagged = {"ResourceArns": [Foreign(cluster, f"k8s-{index}", Tags=pairs(own)).arn]}
        assert "service-changed" in who_may(roles, "add_tags", **tagged, Tags=pairs({}))
        for key in (CONSENT, CONSENT.upper(), "elbow/cluster/other"):
            assert who_may(roles, "add_tags", **tagged, Tags=pairs({key: "a"})) == set()
            assert who_may(roles, "remove_tags", **tagged, TagKeys=["Name", key]) == set()
            tags = pairs(own | {key: "a"})
            assert who_may(roles, "create_target_group", **new, Tags=tags) == set()


def test_iam_keeps_the_api_servers_groups_from_the_services_functions(aws, cluster, stack):
    group = Foreign(cluster, "tcp-demo", consent=None, Tags=pairs({cluster.cluster_tag: "owned"}))
    request = {"TargetGroupArn": group.arn, "Targets": [{"Id": "10.0.3.9", "Port": 443}]}
    assert who_may(callers(aws, stack), "register_targets", **request) == {"api-load-balancer"}


def test_with_the_setting_off_consent_gives_nobody_anything(aws, cluster, deploy, pods):
    stack, group = deploy(cluster, ExternalServices=True), Foreign(cluster)
    policies = iam.read_policies(aws.site.client("iam")).values()
    statements = [s for each in policies for s in each]
    statements += [s for name in FUNCTIONS for s in iam.role_statements(stack, name)]
    assert [s for s in statements if s["Effect"] == "Allow" and "elbow/cluster" in str(s)] == []
    request = {"TargetGroupArn": group.arn, "Targets": [{"Id": "10.0.3.9", "Port": PORT}]}
    for operation in ("register_targets", "deregister_targets"):
        assert who_may(callers(aws, stack), operation, **request) == set()

    story, binding = Story(aws, cluster, stack), binding_of(group)
    bind(story, binding, pods)
    assert "TargetGroupBindings is false" in texts(story.result(binding))
    assert aws.writes() == []


# With a real API server, the real relay, and the chart's role and CRD


@pytest.fixture
def kube(world):
    chart.install_crd(world.kube)
    yield world.kube
    workload.clear(world.kube)


@pytest.fixture
def serve(aws, world, kube, deploy, start_relay, require, tmp_path):
    """The relay has only the permissions that the chart gives it, and must be refused nothing."""

    def serve(mode="enforce", **settings):
        stack = deploy(world, TargetGroupBindings=True, Mode=mode)
        lease = chart.install(kube, mode, tmp_path / "kubeconfig", bindings=True)
        return stack, start_relay(stack, tmp_path / "kubeconfig", **lease, **settings)

    require("helm")
    world.add_nodes({name: {} for name in NODES})
    yield serve
    assert "is forbidden" not in aws.site.log("relay").read_text()


SERVICE = {"type": "ClusterIP", "ports": workload.SERVICE["ports"]}


@pytest.mark.parametrize("gate", [GATE, "target-health.elbv2.k8s.aws/front"])
def test_a_gated_rollout_from_the_tag_to_the_deletion(world, kube, serve, gate):
    group, web = Foreign(world, kind="application", consent=None), Workload(world, "web", gate)
    stack, _ = serve()
    world.apply({"web": SERVICE})
    old, reference = web.start("old", "node-1"), {"name": "web", "port": "web"}
    path = kubectl.create_binding(kube, binding_of(group, "front", serviceRef=reference))

    refusal = kubectl.wait_for_condition(kube, path, "LoadBalancerApplied", "False")
    assert CONSENT in refusal["message"]
    event = kubectl.wait_for_event(kube, "front", "BindingFailed")
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", "TargetGroupBinding")
    assert web.gate("old").get("status") != "True"

    group.consent("default")
    for node in NODES:  # or their routes may come after this reading
        kubectl.wait_for_network(world, node, unavailable=False)
    before = read_back(world)
    stack.send("sweep", events.scheduled())
    kubectl.wait_for_condition(kube, path, "LoadBalancerApplied", "True")
    web.wait_until_ready("old")
    assert group.targets() == {f"{old}:{PORT}": "healthy"}
    stack.site.ministack.watch()
    kubectl.wait_for_condition(kube, path, "LoadBalancerHealthy", "True")
    live = kube.call("GET", path)
    assert live["metadata"]["finalizers"] == [FINALIZER]
    assert live["status"]["observedGeneration"] == live["metadata"]["generation"]

    new = add_pod_address(world, "node-2")
    silence_address(world, new, PORT)
    web.start("new", "node-2", new)
    wait_for("the reason", lambda: web.gate("new").get("reason") == "Target.FailedHealthChecks")
    assert web.gate("new")["status"] == "False"
    silence_address(world, new)
    web.wait_until_ready("new")
    web.terminate("old")
    wait_for("the old pod to leave", lambda: group.targets() == {f"{new}:{PORT}": "healthy"})
    web.end("old")

    kube.call("DELETE", path)
    wait_for("the binding to go", lambda: not kube.exists(path))
    assert read_back(world) == before
    assert "finalizers" not in kubectl.service(kube, "web")["metadata"]


@pytest.mark.parametrize("missing", ["Service", "port"])
def test_a_missing_service_or_port_is_reported_and_cuts_no_traffic(world, kube, serve, missing):
    def pod_set():
        return [item for item in stack.items() if item["pk"]["S"].startswith("endpoints")]

    group, (stack, _) = Foreign(world), serve()
    world.apply({"web": SERVICE})
    web = Workload(world, "web")
    healthy = {f"{web.start('pod', 'node-1', gated=False)}:{PORT}": "healthy"}
    kubectl.create_binding(kube, binding_of(group))
    wait_for("the pod", lambda: group.targets() == healthy)
    stack.rest()
    before = pod_set()

    if missing == "Service":
        world.delete(["web"])
        kube.call("DELETE", f"{workload.SLICES}/web")
    else:
        world.apply({"web": {"ports": [{"name": "admin", "port": 81, "targetPort": 9090}]}})
        kube.call("PATCH", f"{workload.SLICES}/web", {"ports": [{"name": "admin", "port": 9090}]})

    wait_for("a warning", lambda: f"no {missing} " in str(kubectl.events(kube, "web")))
    wait_for("the next set of pods", lambda: pod_set() != before)
    stack.rest()
    assert group.targets() == healthy


def test_the_relay_tells_a_binding_of_its_services_node_port(world, kube, serve):
    group = Foreign(world, target_type="instance")
    serve()
    kubectl.create_binding(kube, binding_of(group))
    wait_for("a warning", lambda: "there is no Service" in str(kubectl.events(kube, "web")))

    world.apply({"web": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}})

    wanted = {f"{name}:30080": "healthy" for name in NODES}
    wait_for("the nodes", lambda: group.targets() == wanted)


def test_observe_mode_writes_neither_to_aws_nor_to_the_binding(aws, world, kube, serve):
    world.apply({"web": SERVICE})
    Workload(world, "web").start("pod", "node-1", gated=False)
    path = kubectl.create_binding(kube, binding_of(Foreign(world)))
    before = kube.call("GET", path)

    stack, relay = serve("observe")
    relay.wait_until_answered()
    stack.rest()

    assert (kube.call("GET", path), aws.writes()) == (before, [])


def test_a_missing_crd_does_not_stall_services_and_is_picked_up_later(aws, world, kube, serve):
    chart.remove_crd(kube)
    group = Foreign(world, target_type="instance")
    serve(ELBOW_SNAPSHOT_SECONDS="2")
    world.apply({"web": {"ports": [{"port": 80}]}})
    kubectl.wait_for_hostname(kube, "web")
    assert "until the chart's CRD and role are installed" in aws.site.log("relay").read_text()

    chart.install_crd(kube)
    kubectl.create_binding(kube, binding_of(group))
    wait_for("the nodes", lambda: len(group.targets()) == len(NODES))


@either_server
def test_the_crd_prunes_no_field_and_holds_a_binding_to_its_group(kube):
    spec = {
        "targetGroupARN": "arn:aws:elasticloadbalancing:us-east-1:1:targetgroup/web/1",
        "targetType": "instance",
        "ipAddressType": "ipv4",
        "targetGroupProtocol": "HTTP",
        "vpcID": "vpc-1",
        "nodeSelector": {
            "matchLabels": {"pool": "edge"},
            "matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}],
        },
        "networking": events.networking(
            "sg-1", "10.0.0.0/16", ports=[{"port": "http"}, {"port": 53, "protocol": "UDP"}]
        ),
        "multiClusterTargetGroup": True,
        "iamRoleArnToAssume": "arn:aws:iam::2:role/other",
        "assumeRoleExternalId": "secret",
    }
    whole = events.binding(**spec)
    path = kubectl.create_binding(kube, whole)
    assert kube.call("GET", path)["spec"] == whole["spec"]

    kube.call("PATCH", path, {"spec": {"serviceRef": {"name": "other"}}})
    for field in ("targetGroupARN", "targetGroupName"):
        for value in ("other", None):
            with pytest.raises(ApiError, match=f"{field} cannot change"):
                kube.call("PATCH", path, {"spec": {field: value}})
    with pytest.raises(ApiError, match="names no target group"):
        kubectl.create_binding(kube, events.binding("empty", ""))
