"""`elbow plan` makes no write, and lists exactly the writes that enforcing then makes."""

import copy
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import FUNCTIONS, events, kubectl
from harness.cli import assert_snapshot, kops_documents, planned_calls

NLB = {"type": "nlb"}


def nodes_of(cluster):
    return [events.node(m) for name, m in cluster.machines.items() if name.startswith("node")]


def unapplied(service):
    """As it is in a repository, without what the API server fills in."""
    manifest = copy.deepcopy(service)
    manifest["metadata"] = {k: service["metadata"][k] for k in ("name", "namespace", "annotations")}
    for port in manifest["spec"]["ports"]:
        del port["nodePort"]
    return manifest


def logged_writes(aws):
    logs = filter(Path.exists, map(aws.site.log, FUNCTIONS))
    lines = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    return Counter(line["action"] for line in lines if line.get("message") == "write")


def comparable(actions):
    """A plan has the name of what is yet to be made, where a log has its id."""
    actions = list(actions)
    groups = re.findall(r"create security group (\S+)", "\n".join(actions))
    unborn = "|".join([*(re.escape(f"(new {name})") for name in groups), "sg-[0-9a-f]+"])
    return sorted(re.sub(r"\(new ([^)]+)\)", r"\1", re.sub(unborn, "sg", each)) for each in actions)


@pytest.fixture
def plan_then(aws, elbow):
    """plan_then("-f FILE", enforce) holds the plan to what `enforce` writes, and gives its text."""

    def plan_then(arguments, enforce):
        aws.calls.clear()
        shown = elbow(f"plan {arguments}")
        plan = elbow(f"plan {arguments} -o json --detailed-exitcode", status=2).json()
        assert [call.action for call in aws.calls if call.caller == "cli" and call.mutating] == []
        earlier = logged_writes(aws)
        enforce()
        assert planned_calls(plan) == sorted(aws.writes())
        steps = [step["action"] for section in plan["sections"] for step in section["steps"]]
        assert comparable(steps) == comparable((logged_writes(aws) - earlier).elements())
        assert planned_calls(elbow(f"plan {arguments} -o json --detailed-exitcode").json()) == []
        return shown

    return plan_then


def test_a_plan_from_files_needs_no_stack(aws, cluster, elbow):
    elbow.use_no_stack(cluster)
    web = events.service("shop/web", {443: 30443}, NLB, loadBalancerSourceRanges=["192.0.2.0/24"])
    elbow.write("web.yaml", web)
    elbow.write("nodes.yaml", *nodes_of(cluster))
    elbow.write("new.yaml", unapplied(events.service("new")))
    runs = [
        elbow("plan -f web.yaml nodes.yaml"),
        elbow("plan -f new.yaml --detailed-exitcode", status=2),
        elbow("plan -f nodes.yaml -o json"),
    ]
    assert_snapshot("plan-files", *runs, vpc=cluster)
    assert {call.service for call in aws.calls} == {"ec2", "elb", "elbv2"}
    assert [call.action for call in aws.calls if call.mutating] == []


def test_services_are_created_edited_and_removed_as_planned(cluster, stack, elbow, plan_then):
    elbow.use(stack)
    nodes, tls = nodes_of(cluster), {"ssl-cert": cluster.resource("cert:demo"), "ssl-ports": "443"}
    stack.play(*events.listing([], nodes))

    def apply(*services):
        elbow.write("services.yaml", *services)
        return plan_then(
            "-f services.yaml", lambda: [stack.play(events.service_changed(s)) for s in services]
        )

    created = apply(
        events.service("shop/api", {443: 30443}, NLB, loadBalancerSourceRanges=["192.0.2.0/24"]),
        events.service("shop/web", {80: 30080}, {"additional-resource-tags": "team=a,tier=1"}),
    )
    edited = apply(
        events.service("shop/api", {443: 31443}, NLB, loadBalancerSourceRanges=["198.51.100.0/24"]),
        events.service(
            "shop/web",
            {80: 31080, 443: 32443},
            tls | {"additional-resource-tags": "team=b", "proxy-protocol": "*"},
        ),
    )
    removed = apply(*(events.service(name, type="ClusterIP") for name in ("shop/api", "shop/web")))
    assert_snapshot("plan-created", created, vpc=cluster)
    assert_snapshot("plan-edited", edited, vpc=cluster)
    assert_snapshot("plan-removed", removed, vpc=cluster)


def test_routes_and_targets_follow_nodes_as_planned(cluster, stack, elbow, plan_then):
    elbow.use(stack)
    services = [events.service("web"), events.service("api", {443: 30443}, NLB)]
    first, second = nodes_of(cluster)
    stack.play(*events.listing(services, [first, second]))

    # node-3 takes the range of node-2, which has left, and node-4 a new one.
    third = events.node(cluster.launch("node-3", pod_cidr=second["spec"]["podCIDR"]))
    nodes = [first, third, events.node(cluster.launch("node-4"))]
    elbow.write("nodes.yaml", *nodes)

    def enforce():
        stack.pause()
        for event in (events.node_changed, events.route_needed):
            stack.put(event(second, "DELETED"), *(event(node, "ADDED") for node in nodes[1:]))
        stack.pause(False)
        stack.rest()

    assert_snapshot("plan-nodes", plan_then("-f nodes.yaml", enforce), vpc=cluster)


@pytest.mark.parametrize("kind", ["Classic", "Network"])
def test_the_api_load_balancer_changes_as_planned(cluster, stack, elbow, plan_then, kind):
    elbow.use(stack)
    certificate = {"sslCertificate": cluster.resource("cert:demo")}
    edit = certificate if kind == "Network" else {"idleTimeoutSeconds": 900}

    def apply(documents):
        elbow.write("cluster.yaml", *documents)
        return plan_then("-f cluster.yaml", lambda: elbow("apply -f cluster.yaml --wait"))

    created = apply(kops_documents(**{"class": kind}))
    edited = kops_documents(**{"class": kind}, **edit)
    edited[0]["spec"]["kubernetesApiAccess"].pop()
    assert_snapshot(f"plan-api-{kind.lower()}", created, apply(edited), vpc=cluster)


def test_a_manifest_without_a_uid_is_compared_with_its_namesake(cluster, stack, elbow):
    stack.play(*events.listing([events.service("web")], nodes_of(cluster)))
    elbow.write("same.yaml", unapplied(events.service("web")))
    elbow.write(
        "idle.yaml", unapplied(events.service("web", None, {"connection-idle-timeout": "9"}))
    )
    same = elbow("plan -f same.yaml --stack elbow --detailed-exitcode").out
    assert re.fullmatch(r"= default/web \(\S+\) matches\n\nNo changes.\n", same)
    # As with kubectl, the last manifest of a name is the one that counts.
    plan = elbow("plan -f idle.yaml same.yaml idle.yaml --stack elbow -o json").json()
    assert planned_calls(plan) == ["elb:ModifyLoadBalancerAttributes"]

    elbow.use_no_stack(cluster)
    [section] = elbow("plan -f idle.yaml -o json").json()["sections"]
    assert section["hostname"] == plan["sections"][0]["hostname"]
    assert "elb:CreateLoadBalancer" not in [step["call"] for step in section["steps"]]


def test_a_lost_rule_is_marked_even_without_a_load_balancer(aws, cluster, stack, elbow):
    stack.play(*events.listing([events.service("api", {443: 30443}, NLB)], nodes_of(cluster)))
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    aws.elbv2.delete_load_balancer(LoadBalancerArn=balancer["LoadBalancerArn"])
    elbow.write("api.yaml", events.service("api", {443: 31443}, NLB))
    [section] = elbow("plan -f api.yaml --stack elbow -o json").json()["sections"]
    marked = {step["call"] for step in section["steps"] if step["mayDisturbTraffic"]}
    assert (section["hostname"], marked) == (None, {"ec2:RevokeSecurityGroupIngress"})


def test_a_refusal_is_an_error_and_the_rest_is_still_planned(cluster, elbow):
    elbow.use_no_stack(cluster)
    elbow.write(
        "services.yaml",
        events.service("dns", [{"port": 53, "protocol": "UDP", "nodePort": 30053}]),
        events.service("lost", annotations={"subnets": "no-such-subnet"}),
        events.service("theirs", loadBalancerClass="service.k8s.aws/nlb"),
        events.service("web"),
    )
    elbow.write("other.yaml", {"apiVersion": "v1", "kind": "ConfigMap"})
    runs = [
        elbow("plan -f services.yaml --detailed-exitcode", status=1),
        elbow("plan -f other.yaml", status=1),
        elbow("plan -f -", "kind: Service\nspec: [\n", status=1),
    ]
    assert_snapshot("plan-refused", *runs, vpc=cluster)


def test_the_live_cluster_changes_as_planned(world, deploy, elbow, plan_then):
    elbow.use_no_stack(world)
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)
    world.add_nodes({"node-1": {}})
    world.apply({"web": {"ports": [{"port": 80, "nodePort": 30080}]}})
    world.apply({"plain": {"type": "ClusterIP", "ports": [{"port": 80}]}})
    stack = deploy(world)

    def list_the_cluster(services, epoch):
        """Nodes first: a load balancer made before they are known gets its targets in parts."""
        nodes = world.kube.items("nodes")
        stack.play(*(e(n) for n in nodes for e in (events.node_changed, events.route_needed)))
        stack.play(*events.listing(services, nodes, epoch))

    web = kubectl.service(world.kube, "web")
    created = plan_then("--context rig", lambda: list_the_cluster([web], events.EPOCH))

    # Only the stack knows of a Service that went while the relay was down.
    world.delete(["web"])
    gone = plan_then("--stack elbow", lambda: list_the_cluster([], events.EPOCH + 1))
    assert_snapshot("plan-live", created, gone, vpc=world)


def test_it_lists_what_matches_and_includes_the_api_load_balancer(aws, world, deploy, elbow):
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)
    world.add_nodes({"node-1": {}})
    world.apply({"web": {"ports": [{"port": 80}]}})
    world.add_group("masters", f"masters.{world.cluster}", {world.cluster_tag: "owned"})
    elbow.use(stack := deploy(world))
    stack.play(*events.listing([kubectl.service(world.kube, "web")], world.kube.items("nodes")))
    [web] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    matches = f"= default/web ({web['DNSName']}) matches"
    assert matches in elbow("plan --detailed-exitcode").out

    elbow.write("cluster.yaml", *kops_documents())
    elbow("apply -f cluster.yaml --wait")
    [api] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    assert api["DNSName"] in elbow("plan --detailed-exitcode").out
    [listener] = aws.elbv2.describe_listeners(LoadBalancerArn=api["LoadBalancerArn"])["Listeners"]
    aws.elbv2.delete_listener(ListenerArn=listener["ListenerArn"])
    drifted = elbow("plan --detailed-exitcode", status=2).out
    assert matches in drifted
    assert "create listener 443" in drifted
