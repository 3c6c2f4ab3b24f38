"""Ingresses, on Application Load Balancers."""

import json

import pytest

from harness import chart, events, iam, kubectl, trail, workload
from harness.local_aws import read_back
from harness.process import wait_for
from harness.sample_cluster import add_pod_address, silence_address
from harness.story import Story, ingress, targets, texts
from harness.workload import PORT, Workload
from rig.kube import ingress_path

NODES = ("node-1", "node-2")
SERVICES = [
    events.service("web", {80: 30080}, type="NodePort"),
    events.service("api", {80: 30081}, type="NodePort"),
]
NO_DRAINING = {"target-group-attributes": "deregistration_delay.timeout_seconds=0"}
SITE = {"group.name": "site"} | NO_DRAINING
OIDC = {"auth-type": "oidc", "auth-idp-oidc": '{"secretName": "login"}'}
RELABEL = "UpdateSecurityGroupRuleDescriptionsIngress"


@pytest.fixture
def stack(deploy, cluster):
    return deploy(cluster, Ingresses=True)


@pytest.fixture
def story(aws, cluster, stack):
    story = Story(aws, cluster, stack)
    story.nodes = {name: events.node(cluster.machines[name]) for name in NODES}
    story.play(*listing(story))
    return story


def listing(story, *ingresses):
    pairs = [(each, SERVICES) for each in ingresses]
    return events.listing([], list(story.nodes.values()), ingresses=pairs)


def changed(subject, kind="MODIFIED"):
    return events.ingress_changed(subject, SERVICES, kind)


def apply(story, subject):
    """Gives the only load balancer, once it is ready and a sweep has found it right."""
    return only(story.settle(subject, changed(subject)))


def only(state):
    [balancer] = state["application"].values()
    return balancer


def routes(balancer, port=80):
    """Each rule in order, as `host first-path -> target group`."""
    return [
        " ".join([*(line.split()[1] for line in rule["when"]), "->", *rule["forward"]["weights"]])
        for rule in balancer["listeners"][str(port)].get("rules", {}).values()
    ]


def the_listener(aws):
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    found = aws.elbv2.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])
    [listener] = found["Listeners"]
    return listener


def is_write(action):
    """Of those that a function makes itself in EC2, ELB or WAF."""
    service, _, operation = action.partition(":")
    is_read = operation.startswith(("Describe", "Get"))
    return service in ("ec2", "elasticloadbalancing", "wafv2") and not is_read


def test_one_ingress_needs_every_write_that_its_role_allows(aws, cluster, stack, story):
    cluster.add_ipv6()
    one, two, three = (cluster.resource(f"cert:{name}") for name in ("one", "two", "three"))
    acl, edge = cluster.resource("acl:one"), cluster.resource("sg:edge")
    annotations = NO_DRAINING | {
        "scheme": "internet-facing",
        "listen-ports": json.dumps([{"HTTP": 80}, {"HTTPS": 443}]),
        "certificate-arn": f"{one},{two}",
        "wafv2-acl-arn": acl,
        "subnets": "public-a,public-b",
        "tags": "team=shop,stage=test",
    }
    paths = {"a.com/": "web:80", "b.com/": "web:80", "c.com/": "api:80"}

    first = apply(story, events.ingress("shop", paths, annotations))
    assert (first["web_acl"], first["tags"]["stage"]) == ("acl:one", "test")
    own = trail.of_own_writes(aws, stack)
    assert {event["source"] for event in own} >= {"aws.elasticloadbalancing", "aws.wafv2"}
    story.play(*own)
    assert [call.action for call in aws.calls if call.cloud] == []

    annotations |= {
        "listen-ports": json.dumps([{"HTTPS": 443}]),
        "certificate-arn": f"{one},{three}",
        "ssl-policy": "ELBSecurityPolicy-TLS13-1-3-2021-06",
        "listener-attributes.HTTPS-443": "routing.http.response.server.enabled=false",
        "load-balancer-attributes": "idle_timeout.timeout_seconds=120",
        "healthcheck-path": "/healthz",
        "ip-address-type": "dualstack",
        "subnets": "public-a,public-b,public-c",
        "inbound-cidrs": "192.0.2.0/24",
        "wafv2-acl-arn": "none",
        "tags": "team=web",
    }
    paths = {"b.com/": "web:80", "a.com/": "web:80", "c.com/": "api:80"}
    second = apply(story, events.ingress("shop", paths, annotations))
    [(port, listener)] = second["listeners"].items()
    assert (port, listener["more_certificates"]) == ("443", ["cert:three"])
    assert (second.get("web_acl"), second["address_type"]) == (None, "dualstack")
    assert "stage" not in second["tags"]
    assert [route.split()[0] for route in routes(second, 443)] == ["b.com", "a.com", "c.com"]

    del annotations["inbound-cidrs"]
    annotations |= {"security-groups": edge, "manage-backend-security-group-rules": "true"}
    last = events.ingress("shop", {"b.com/": "web:80", "c.com/": "web:80"}, annotations)
    third = apply(story, last)
    assert routes(third, 443) == [
        f"{host} /* -> default/shop-web:80" for host in ("b.com", "c.com")
    ]
    [named, shared] = third["security_groups"]
    assert (named, shared.startswith("sg:k8s-traffic-")) == ("sg:edge", True)

    [group] = aws.elbv2.describe_target_groups()["TargetGroups"]
    stranger = {"Id": cluster.machines["control-plane-1"].instance_id, "Port": 30080}
    aws.elbv2.register_targets(TargetGroupArn=group["TargetGroupArn"], Targets=[stranger])
    assert only(story.sweep()) == third

    state = story.play(changed(last, "DELETED"))
    assert story.result(last)["outcome"] == "deleted"
    assert (state.get("application"), state["unused_target_groups"]) == (None, [])
    assert (set(state["security_groups"]), ingress(state, "sg:nodes")) == (
        {"sg:nodes", "sg:masters", "sg:edge", shared},
        set(),
    )

    granted = iam.allowed(iam.role_statements(stack, "ingress-changed"))
    used = {action for function, action in iam.used(aws.history) if function == "ingress-changed"}
    assert set(filter(is_write, granted)) - used == {f"ec2:{RELABEL}"}  # see the next test


def test_the_function_keeps_the_node_rules_of_services_too(aws, cluster, deploy):
    """All the rules of a node group are planned together, by whichever function comes."""
    story = Story(aws, cluster, deploy(cluster, Ingresses=True, NlbSecurityGroups=False))
    story.list_nodes(*NODES)
    for name, port in (("first", 30090), ("second", 30091)):
        story.apply(events.service(name, {80: port}, {"type": "nlb"}))
    nodes = cluster.resource("sg:nodes")
    [group] = aws.ec2.describe_security_groups(GroupIds=[nodes])["SecurityGroups"]
    rules = {rule["FromPort"]: rule for rule in group["IpPermissions"]}
    mislabelled = rules[30091] | {"IpRanges": rules[30090]["IpRanges"]}
    aws.ec2.update_security_group_rule_descriptions_ingress(
        GroupId=nodes, IpPermissions=[mislabelled]
    )

    state = story.play(changed(events.ingress("web")))

    assert ("ingress-changed", f"ec2:{RELABEL}") in iam.used(aws.calls)
    assert state["security_groups"]["sg:nodes"]["ingress"]["tcp 30091-30091 0.0.0.0/0"].endswith(
        "=second"
    )


def test_a_bad_member_keeps_its_rules_holds_up_nobody_and_can_be_deleted(aws, story):
    web = events.ingress("web", {"a.com/": "web:80"}, SITE)
    api = events.ingress("api", {"b.com/": "api:80"}, SITE)
    story.play(changed(web), changed(api))

    bad = events.ingress("api", {"c.com/": "api:80"}, SITE | OIDC)
    web = events.ingress("web", {"a.com/": "web:80", "d.com/": "web:80"}, SITE)
    balancer = only(story.play(changed(bad), changed(web)))

    assert [story.result(each)["outcome"] for each in (bad, web)] == ["refused", "ready"]
    assert "OIDC" in texts(story.result(bad))
    assert story.result(bad)["hostname"] == story.result(web)["hostname"]
    of_web = [f"{host} /* -> default/web-web:80" for host in ("a.com", "d.com")]
    assert routes(balancer) == ["b.com /* -> default/api-api:80", *of_web]
    assert aws.writes() == ["elbv2:CreateRule"]

    # Its targets still follow the nodes.
    balancer = only(story.tell_node(events.node(story.cluster.add_node()), "ADDED"))
    assert [len(group["targets"]) for group in balancer["target_groups"].values()] == [3, 3]

    state = story.play(changed(bad, "DELETED"))
    assert story.result(bad)["outcome"] == "deleted"
    assert (routes(only(state)), state["unused_target_groups"]) == (of_web, [])
    assert [rule.split()[1] for rule in ingress(state, "sg:nodes")] == ["30080-30080"]


def test_what_is_changed_by_hand_is_put_back(aws, cluster, story):
    web = events.ingress("web", {"a.com/": "web:80"}, {"wafv2-acl-arn": cluster.resource("acl:a")})
    apply(story, web)
    before, listener = read_back(cluster), the_listener(aws)
    named = {"ListenerArn": listener["ListenerArn"]}
    rule = aws.elbv2.describe_rules(**named)["Rules"][0]["RuleArn"]

    assert story.play(trail.by_hand(aws, "admin", "elbv2.delete_rule", RuleArn=rule)) == before
    assert aws.writes() == ["elbv2:CreateRule"]
    assert story.play(trail.close_port(aws, "admin", cluster.resource("sg:nodes"), 30080)) == before
    assert aws.writes() == ["ec2:AuthorizeSecurityGroupIngress"]
    aws.wafv2.disassociate_web_acl(ResourceArn=listener["LoadBalancerArn"])
    assert (story.sweep(), aws.writes()) == (before, ["wafv2:AssociateWebACL"])

    # Until a listing, a strange rule could be that of an Ingress which the table has lost.
    reply = {"Type": "fixed-response", "FixedResponseConfig": {"StatusCode": "403"}}
    path = {"Field": "path-pattern", "PathPatternConfig": {"Values": ["/x"]}}
    strange = named | {"Priority": 1, "Conditions": [path], "Actions": [reply]}
    made = trail.by_hand(aws, "admin", "elbv2.create_rule", **strange)
    aws.calls.clear()
    story.stack.put(made)
    wait_for("a listing", lambda: any("listingWantedAt" in r for r in story.stack.results()))
    assert aws.writes() == []
    assert (story.play(*listing(story, web)), aws.writes()) == (before, ["elbv2:DeleteRule"])

    assert story.play(trail.by_hand(aws, "admin", "elbv2.delete_listener", **named)) == before


def test_a_stack_without_ingresses_refuses_one_and_serves_its_services(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster))
    story.list_nodes(*NODES)
    web = events.ingress("web")

    state = story.play(changed(web), events.service_changed(events.service("plain", {80: 30090})))

    assert "Ingresses is false" in texts(story.result(web))
    assert list(targets(state).values()) == [list(NODES)]
    story.sweep()
    assert [
        call.action for call in aws.history if call.cloud and call.caller == "ingress-changed"
    ] == []
    assert not any(map(is_write, iam.allowed(iam.role_statements(story.stack, "ingress-changed"))))


# With a real API server, the real relay, and the chart's role and CRD


@pytest.fixture
def kube(world):
    chart.install_params_crd(world.kube)
    world.add_nodes({name: {} for name in NODES})
    world.apply({"web": {"type": "ClusterIP", "ports": workload.SERVICE["ports"]}})
    world.class_params({"alb": {"targetType": "ip", "group": {"name": "site"}}})
    world.ingress_classes({"alb": {"params": "alb"}})
    yield world.kube
    workload.clear(world.kube)


@pytest.fixture
def serve(aws, world, kube, deploy, start_relay, require, tmp_path):
    """The relay has only the permissions that the chart gives it, and must be refused nothing."""

    def serve(mode="enforce", ingresses=True):
        stack = deploy(world, Ingresses=ingresses, Mode=mode)
        lease = chart.install(kube, mode, tmp_path / "kubeconfig", ingresses=ingresses)
        return stack, start_relay(stack, tmp_path / "kubeconfig", **lease)

    require("helm")
    yield serve
    assert "is forbidden" not in aws.site.log("relay").read_text()


@pytest.mark.parametrize("world", ["kube", "kube-current"], indirect=True)
def test_a_gated_rollout_from_the_creation_to_the_deletion(world, kube, serve):
    def pods():
        [group] = only(read_back(world))["target_groups"].values()
        return {target.split()[0]: health for target, health in group["targets"].items()}

    web, path = Workload(world, "web"), ingress_path("shop")
    serve()
    old = web.start("old", "node-1")
    world.ingresses(
        {
            "shop": {"rules": {"a.com": {"/": "web:80"}}},
            "bad": {"rules": {"b.com": {"/": "web:80"}}, "annotations": OIDC},
            "theirs": {"rules": {"c.com": {"/": "web:80"}}, "ingressClassName": "nginx"},
        }
    )

    web.wait_until_ready("old")
    kubectl.wait_for_event(kube, "shop", "SuccessfullyReconciled")
    assert pods() == {old: "healthy"}
    assert routes(only(read_back(world))) == ["a.com /* -> default/shop-web:80"]
    assert "OIDC" in kubectl.wait_for_event(kube, "bad", "FailedBuildModel")["message"]
    [balancer] = world.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    shown = wait_for("the hostname", lambda: kube.call("GET", path)["status"]["loadBalancer"])
    assert shown == {"ingress": [{"hostname": balancer["DNSName"]}]}
    assert kube.call("GET", path)["metadata"]["finalizers"] == ["group.ingress.k8s.aws/site"]

    new = add_pod_address(world, "node-2")
    silence_address(world, new, PORT)
    web.start("new", "node-2", new)
    wait_for("the reason", lambda: web.gate("new").get("reason") == "Target.FailedHealthChecks")
    assert web.gate("new")["status"] == "False"
    silence_address(world, new)
    web.wait_until_ready("new")
    web.terminate("old")
    wait_for("the old pod to leave", lambda: pods() == {new: "healthy"})
    web.end("old")

    world.ingresses({"bad": None})
    wait_for("the bad one to go", lambda: not kube.exists(ingress_path("bad")))
    world.ingresses({"shop": None})
    wait_for("the Ingress to go", lambda: not kube.exists(path))
    left = read_back(world)
    assert (left.get("application"), left["unused_target_groups"]) == (None, [])
    assert ingress(left, "sg:nodes") == set()
    assert "finalizers" not in kube.ingresses()["default/theirs"]["metadata"]
    assert kubectl.events(kube, "theirs") == []


@pytest.mark.parametrize("how", [{"mode": "observe"}, {"ingresses": False}], ids=["observe", "off"])
def test_neither_aws_nor_the_ingress_is_written_to(aws, world, kube, serve, how):
    Workload(world, "web").start("pod", "node-1", gated=False)
    world.ingresses({"shop": {"rules": {"a.com": {"/": "web:80"}}}})
    before = kube.ingresses()

    stack, relay = serve(**how)
    relay.wait_until_answered()
    stack.rest()

    assert kube.ingresses() == before
    assert [
        c.action for c in aws.calls if c.cloud and c.mutating and c.caller != "route-needed"
    ] == []
    assert ("ingress/default/shop" in json.dumps(stack.items())) == how.get("ingresses", True)
