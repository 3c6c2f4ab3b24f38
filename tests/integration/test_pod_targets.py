"""The AWS Load Balancer Controller's Services, whose targets are pods."""

import hashlib
import re

import pytest

from harness import chart, events, kubectl, workload
from harness import deploy as deployment
from harness.cli import planned_calls
from harness.iam_targets import pairs
from harness.local_aws import read_back
from harness.process import wait_for
from harness.sample_cluster import CLUSTER, add_pod_address, silence_address
from harness.story import Story
from harness.workload import PORT, Workload
from rig.kube import service_path

RIVAL = "service.k8s.aws/resources"
DATABASE = "10.0.3.200"  # in the nodes' subnet, and on none of their interfaces


def targets(aws):
    """The state of each target of the one target group, by address."""
    [group] = aws.elbv2.describe_target_groups()["TargetGroups"]
    found = aws.elbv2.describe_target_health(TargetGroupArn=group["TargetGroupArn"])
    return {
        each["Target"]["Id"]: each["TargetHealth"]["State"]
        for each in found["TargetHealthDescriptions"]
        if each["Target"]["Port"] == PORT
    }


@pytest.fixture
def web(world):
    yield Workload(world, "web")
    workload.clear(world.kube)


@pytest.fixture
def relay(aws, world, deploy, start_relay, require, tmp_path):
    """It has only the permissions that the chart gives it, and must be refused nothing."""
    require("helm")
    world.add_nodes({"node-1": {}, "node-2": {}})
    stack, kubeconfig = deploy(world, ExternalServices=True), tmp_path / "kubeconfig"
    lease = chart.install(world.kube, "enforce", kubeconfig, external_services=True)
    yield start_relay(stack, kubeconfig, **lease)
    assert "is forbidden" not in aws.site.log("relay").read_text()


def test_a_gated_rollout_from_apply_to_delete(aws, world, web, relay):
    kube = world.kube

    def gate_shut_for(pod, reason):
        wait_for(f"{reason} on {pod}", lambda: web.gate(pod).get("reason") == reason)
        assert web.gate(pod)["status"] == "False"
        return web.gate(pod)["message"]

    def finalizers():
        return kubectl.service(kube, "web")["metadata"].get("finalizers", [])

    old = web.start("old", "node-1")
    world.apply({"web": workload.SERVICE})
    hostname = kubectl.wait_for_hostname(kube, "web")
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    assert (balancer["DNSName"], balancer["Scheme"]) == (hostname, "internal")
    assert re.fullmatch("k8s-default-web-[0-9a-f]{10}", balancer["LoadBalancerName"])
    web.wait_until_ready("old")
    assert targets(aws) == {old: "healthy"}

    # A new pod is a target before it is ready, and is ready only once AWS has found it healthy.
    new = add_pod_address(world, "node-2")
    silence_address(world, new, PORT)
    web.start("new", "node-2", new)
    assert "in k8s-default-web-" in gate_shut_for("new", "Target.FailedHealthChecks")
    assert targets(aws) == {old: "healthy", new: "unhealthy"}
    silence_address(world, new)
    web.wait_until_ready("new")
    web.terminate("old")
    wait_for("the old pod to leave", lambda: targets(aws) == {new: "healthy"})
    web.end("old")

    web.start("forged", "node-1", DATABASE)
    assert "PodCidrs" in gate_shut_for("forged", "NotRegistered")
    [warning, *_] = wait_for(
        "a warning",
        lambda: [e for e in kubectl.events(kube, "web") if f"left out {DATABASE}" in e["message"]],
    )
    assert warning["type"] == "Warning"
    assert targets(aws) == {new: "healthy"}
    web.end("forged")

    kube.call("PATCH", service_path("web"), {"metadata": {"finalizers": [*finalizers(), RIVAL]}})
    wait_for("the other finalizer to go", lambda: finalizers() == [kubectl.FINALIZER])

    world.delete(["web"])
    kubectl.wait_until_gone(kube, "web")
    left = read_back(world)
    assert (left["network"], left["unused_target_groups"]) == ({}, [])
    assert [name for name in left["security_groups"] if "k8s-default-web" in name] == []


def test_a_pod_on_a_labelled_control_plane_node_is_left_out(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster, ExternalServices=True, ControlPlaneTargets=False))
    machines = {name: cluster.machines[name] for name in ("node-1", "node-2")}
    machines["node-2"].node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = ""
    story.list_nodes(*machines)
    pods = [events.pod(add_pod_address(cluster, name), each) for name, each in machines.items()]
    ports = [{"name": "port-80", "protocol": "TCP", "port": 80, "targetPort": PORT}]
    service = events.service("web", ports, {"type": "nlb-ip"})

    story.play(events.service_changed(service), events.pod_targets(service, events.subset(pods)))

    assert list(targets(aws)) == [pods[0]["address"]]


def build_as_the_controller_does(cluster, service, addresses):
    """What it makes of `shop/web`, with port 80 to pods on `PORT`. Gives the hostname."""
    ec2, elbv2, uid = cluster.aws.ec2, cluster.aws.elbv2, service["metadata"]["uid"]

    def hashed(*parts):
        return hashlib.sha256("".join(map(str, (CLUSTER, *parts))).encode()).hexdigest()[:10]

    def tags(resource):
        own = {"service.k8s.aws/stack": "shop/web", "service.k8s.aws/resource": resource}
        return pairs({"elbv2.k8s.aws/cluster": CLUSTER} | own)

    def group(name, kind, tags):
        return ec2.create_security_group(
            GroupName=name,
            Description=f"[k8s] {kind} SecurityGroup for LoadBalancer",
            VpcId=cluster.vpc_id,
            TagSpecifications=[{"ResourceType": "security-group", "Tags": tags}],
        )["GroupId"]

    def admit(group, port, **source):
        rule = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, **source}
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])

    own = group(
        f"k8s-shop-web-{hashed('web', 'shop', uid)}", "Managed", tags("ManagedLBSecurityGroup")
    )
    backend = group(
        f"k8s-traffic-{CLUSTER.replace('.', '')}-{hashed()}",
        "Shared Backend",
        pairs({"elbv2.k8s.aws/cluster": CLUSTER, "elbv2.k8s.aws/resource": "backend-sg"}),
    )
    admit(own, 80, IpRanges=[{"CidrIp": "0.0.0.0/0"}])
    shared = {"GroupId": backend, "Description": "elbv2.k8s.aws/targetGroupBinding=shared"}
    admit(cluster.resource("sg:nodes"), PORT, UserIdGroupPairs=[shared])

    [pool] = elbv2.create_target_group(
        Name=f"k8s-shop-web-{hashed(uid, PORT, 80, 'ip', 'TCP', 'TCP', 10)}",
        VpcId=cluster.vpc_id,
        TargetType="ip",
        IpAddressType="ipv4",
        Protocol="TCP",
        Port=PORT,
        HealthCheckProtocol="TCP",
        HealthCheckPort="traffic-port",
        HealthCheckIntervalSeconds=10,
        HealthCheckTimeoutSeconds=10,
        HealthyThresholdCount=3,
        UnhealthyThresholdCount=3,
        Tags=tags("shop/web:80"),
    )["TargetGroups"]
    named = {"TargetGroupArn": pool["TargetGroupArn"]}
    no_proxy = [{"Key": "proxy_protocol_v2.enabled", "Value": "false"}]
    elbv2.modify_target_group_attributes(**named, Attributes=no_proxy)
    [balancer] = elbv2.create_load_balancer(
        Name=f"k8s-shop-web-{hashed(uid, 'internal')}",
        Type="network",
        Scheme="internal",
        IpAddressType="ipv4",
        Subnets=sorted(cluster.resource(f"subnet:private-{zone}") for zone in "abc"),
        SecurityGroups=[own, backend],
        Tags=tags("LoadBalancer"),
    )["LoadBalancers"]
    elbv2.create_listener(
        LoadBalancerArn=balancer["LoadBalancerArn"],
        Protocol="TCP",
        Port=80,
        DefaultActions=[{"Type": "forward", "ForwardConfig": {"TargetGroups": [named]}}],
        Tags=tags("80"),
    )
    elbv2.register_targets(**named, Targets=[{"Id": each, "Port": PORT} for each in addresses])
    return balancer["DNSName"]


def test_what_the_controller_built_is_adopted_with_no_write(aws, cluster, deploy, elbow):
    ports = [
        {"name": "port-80", "protocol": "TCP", "port": 80, "targetPort": PORT, "nodePort": 30080}
    ]

    def listing(finalizers, epoch):
        service = events.service("shop/web", ports, {"type": "external", "nlb-target-type": "ip"})
        service["metadata"]["finalizers"] = finalizers
        nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
        pod_set = events.pod_targets(service, events.subset(pods), epoch=epoch)
        return service, [pod_set, *events.listing([service], nodes, epoch)]

    def writes():
        return [call.action for call in aws.history if call.cloud and call.mutating]

    def rivals(run):
        checks = run.json()["checks"]
        return [c["level"] for c in checks if "finalizer is on shop/web" in str(c)]

    pods = [
        events.pod(add_pod_address(cluster, name), cluster.machines[name])
        for name in ("node-1", "node-2")
    ]
    addresses = [pod["address"] for pod in pods]
    service, sent = listing([RIVAL], events.EPOCH)
    hostname = build_as_the_controller_does(cluster, service, addresses)
    before = read_back(cluster)

    parameters = {"ExternalServices": True, "PodCidrs": "", "LegacyClusterTag": True}
    stack = deploy(cluster, Mode="observe", **parameters)
    story = Story(aws, cluster, stack)
    story.play(*sent)
    assert story.result(service)["outcome"] == "planned"
    elbow.use(stack)
    elbow.write("web.yaml", service)
    assert planned_calls(elbow("plan -f web.yaml -o json").json()) == []
    assert rivals(elbow("doctor -o json")) == ["warning"]

    story = Story(aws, cluster, deployment.update(stack, Mode="enforce"))
    service, sent = listing([kubectl.FINALIZER], events.EPOCH + 1)
    story.play(*sent)
    result = story.result(service)
    assert (result["outcome"], result["hostname"]) == ("ready", hostname)
    assert story.sweep() == before
    assert writes() == []
    assert rivals(elbow("doctor -o json")) == []

    # It is elbow's now, and IAM allows that.
    story.play(events.pod_targets(service, events.subset(pods[:1]), epoch=events.EPOCH + 1))
    assert targets(aws) == {addresses[0]: "healthy"}
