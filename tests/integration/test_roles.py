"""Each role grants what its function needs, and nothing more.

A need is shown by a call: in the strict model of AWS, or here. Besides, IAM judges the calls of
every test, with their resources and conditions.
"""

from harness import FUNCTIONS, ROOT, events, iam
from harness import deploy as deployment
from harness.faults import Fault
from harness.sample_cluster import add_branch_address, add_pod_address
from harness.story import Story, texts

TO_READ_AN_INGRESS = {
    "acm:ListCertificates",
    "elasticloadbalancing:DescribeRules",
    "elasticloadbalancing:GetLoadBalancerWebACL",
    "wafv2:GetWebACL",
    "wafv2:GetWebACLForResource",
}

# Grants that no call shows, and why each is needed all the same.
TO_RUN = {
    # Lambda polls the queue, and writes the log, with the function's role.
    "sqs:DeleteMessage",
    "sqs:GetQueueAttributes",
    "sqs:ReceiveMessage",
    "logs:CreateLogStream",
    "logs:PutLogEvents",
    # Every function defers messages with it, but the model takes the verdict in its place.
    "sqs:ChangeMessageVisibility",
}
TO_REGISTER = {
    # ELB checks the request with its caller's permissions.
    "ec2:DescribeAccountAttributes",
    "ec2:DescribeClassicLinkInstances",
    "ec2:DescribeInternetGateways",
    "ec2:DescribeSubnets",
    "ec2:DescribeVpcClassicLink",
    "ec2:DescribeVpcPeeringConnections",
    "ec2:DescribeVpcs",
}
TO_CREATE_A_LOAD_BALANCER = {
    # The same.
    "ec2:DescribeAddresses",
    "ec2:DescribeAvailabilityZones",
    "ec2:GetSecurityGroupsForVpc",
    # ELB makes its own role along with an account's first load balancer.
    "iam:CreateServiceLinkedRole",
}
TO_SERVE_AN_INGRESS = {
    # ELB checks a login's client with its caller's permissions.
    "cognito-idp:DescribeUserPoolClient",
    # Whichever function writes the nodes' rules writes them all, and so hands over a Service's.
    "ec2:UpdateSecurityGroupRuleDescriptionsIngress",
}
# Undoing a failed swap of a Classic listener gives it the policies that it had.
TO_UNDO = {("api-load-balancer", "elasticloadbalancing:SetLoadBalancerPoliciesOfListener")}


def calls_in_the_model():
    lines = (ROOT / "tests/sim/calls.txt").read_text().splitlines()
    return {(function, iam.permission(call)) for function, call in map(str.split, lines)}


def edit_and_repair_the_api_load_balancer(aws, cluster, story, kind):
    def apply(spec, **balancer):
        event = events.sample_manifest(kind, ["0.0.0.0/0", "::/0"], **balancer)
        event["detail"]["cluster"]["spec"] |= spec
        return story.settle(event["detail"]["cluster"], event)

    subnets = events.sample_manifest(kind)["detail"]["cluster"]["spec"]["subnets"]
    edits = {
        "cloudLabels": {"team": "platform"},
        "subnets": [subnet | {"ipv6CIDR": "/64#0"} for subnet in subnets],
    }
    apply({})
    right = apply(edits, additionalSecurityGroups=[cluster.resource("sg:vpn")])

    for balancer in aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]:
        named = {"LoadBalancerName": balancer["LoadBalancerName"]}
        wrong = {"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 6443}
        aws.elb.delete_load_balancer_listeners(**named, LoadBalancerPorts=[443])
        aws.elb.create_load_balancer_listeners(**named, Listeners=[wrong])
    for group in aws.elbv2.describe_target_groups()["TargetGroups"]:
        named = {"TargetGroupArn": group["TargetGroupArn"]}
        proxy = {"Key": "proxy_protocol_v2.enabled", "Value": "true"}
        aws.elbv2.modify_target_group(**named, HealthyThresholdCount=9)
        aws.elbv2.modify_target_group_attributes(**named, Attributes=[proxy])
    assert story.sweep() == right
    story.play(events.sample_manifest(kind, change="DELETED"))


def correct_a_mistyped_cluster_name(cluster, story):
    story.list_nodes("node-1")
    story.stack = deployment.update(story.stack, ClusterName=cluster.cluster)
    story.sweep()
    assert story.stack.metrics("sweep")["StuckKeys"] == 0


def refuse_a_replacement_that_would_lose_a_certificate(aws, cluster, story):
    tls = {"sslCertificate": cluster.resource("cert:demo")}
    story.play(events.sample_manifest("Network", **tls))
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    found = aws.elbv2.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])["Listeners"]
    [listener] = (each["ListenerArn"] for each in found if each["Protocol"] == "TLS")
    by_hand = [{"CertificateArn": cluster.resource("cert:by-hand")}]
    aws.elbv2.add_listener_certificates(ListenerArn=listener, Certificates=by_hand)

    event = events.sample_manifest("Network", type="Internal", **tls)
    event["detail"]["consent"] = {"replace": True}
    story.play(event)
    assert "someone added by hand" in texts(story.result(event["detail"]["cluster"]))
    story.play(events.sample_manifest("Network", change="DELETED"))


def hand_over_a_node_rule_and_edit_groups(aws, cluster, story):
    """Two Services without groups need one rule, and the one that it names loses its only node."""
    nlb = {"type": "nlb", "healthcheck-port": "10256"}
    labels = cluster.machines["node-1"].node["metadata"]["labels"]
    labels["pool"] = "web"
    story.list_nodes("node-1")
    story.apply(events.service("first", {80: 30080}, nlb | {"target-node-labels": "pool"}))
    story.apply(events.service("second", {80: 30081}, nlb))
    vpn = {"extra-security-groups": cluster.resource("sg:vpn")}
    story.apply(events.service("third", {80: 30082}, {"type": "nlb"} | vpn))
    other = {"extra-security-groups": cluster.resource("sg:edge")}
    story.apply(events.service("third", {80: 30082}, {"type": "nlb"} | other))

    aws.silence(cluster.machines["node-1"], 10256)  # A last target that serves would stay.
    del labels["pool"]
    state = story.tell_node(events.node(cluster.machines["node-1"]))
    rules = state["security_groups"]["sg:nodes"]["ingress"]
    assert rules["tcp 10256-10256 10.0.0.0/24"] == "kubernetes.io/rule/nlb/health=second"


def watch_a_new_load_balancer(aws, cluster, story):
    """The first watch inspects it as its own function would. One target group is yet to go."""
    entries = [{"Cidr": "203.0.113.0/24"}]
    office = aws.ec2.create_managed_prefix_list(
        PrefixListName="office", AddressFamily="IPv4", MaxEntries=1, Entries=entries
    )
    annotations = {
        "type": "external",
        "nlb-target-type": "instance",
        "ssl-cert": f"{cluster.resource('cert:demo')},{cluster.resource('cert:other')}",
        "ssl-ports": "443",
        "listener-attributes.TCP-80": "tcp.idle_timeout.seconds=600",
        "minimum-load-balancer-capacity": "CapacityUnits=3000",
        "security-group-prefix-lists": office["PrefixList"]["PrefixListId"],
    }
    ports = {80: 31080, 443: 31443}
    story.play(events.service_changed(events.service("watched", ports | {81: 31081}, annotations)))
    story.play(events.service_changed(events.service("classic", {80: 30090})))
    aws.interfere = lambda c: Fault.SERVER_ERROR if c.action == "DeleteTargetGroup" else None
    edit = events.service_changed(events.service("watched", ports, annotations))
    story.stack.invoke("service-changed", edit)
    story.stack.watch()


def make_edit_and_delete_an_ingress(aws, cluster, story):
    """Every part of its load balancer is made, changed and removed. Pods are behind one path."""

    def apply(routes, annotations, kind="MODIFIED"):
        ingress = events.ingress("web", routes, annotations)
        pods = events.ingress_pods(ingress, {"pods": events.subset([pod])})
        stack.put(events.ingress_changed(ingress, services, kind), pods)
        stack.hurry()
        story.results = stack.results()
        result = story.result(ingress)
        assert result["outcome"] == ("deleted" if kind == "DELETED" else "ready"), str(result)

    stack, by_pod = story.stack, {f"{events.INGRESS_PREFIX}target-type": "ip"}
    services = [
        events.service("web", {80: 30080}, type="NodePort"),
        events.service("api", {80: 30081}, type="NodePort"),
        events.service("pods", {80: 30082}, by_pod, type="NodePort"),
    ]
    pod = events.pod(add_branch_address(cluster, "node-1", "pods"), cluster.machines["node-1"])
    control_plane = cluster.machines["control-plane-1"]
    for name in ("one", "two"):
        cluster.resource(f"cert:{name}")
    entries = [{"Cidr": "203.0.113.0/24"}]
    office = aws.ec2.create_managed_prefix_list(
        PrefixListName="office", AddressFamily="IPv4", MaxEntries=1, Entries=entries
    )
    first = {
        "scheme": "internet-facing",
        "listen-ports": '[{"HTTP": 80}, {"HTTP": 81}, {"HTTPS": 443}]',
        "wafv2-acl-arn": cluster.resource("acl:one"),
        "tags": "team=shop",
        "target-group-attributes": "deregistration_delay.timeout_seconds=0",
    }
    second = first | {
        "listen-ports": '[{"HTTP": 80}, {"HTTPS": 443}]',
        "wafv2-acl-arn": "none",
        "tags": "owner=shop",
        "ssl-policy": "ELBSecurityPolicy-2016-08",
        "subnets": ",".join(cluster.resource(f"subnet:public-{zone}") for zone in "ab"),
        "ip-address-type": "dualstack",
        "security-group-prefix-lists": office["PrefixList"]["PrefixListId"],
        "load-balancer-attributes": "idle_timeout.timeout_seconds=120",
        "listener-attributes.HTTPS-443": "routing.http.response.server.enabled=false",
        "healthcheck-path": "/healthz",
    }
    one, two = "one.example.com", "two.example.com"
    apply({f"{one}/": "web:80", f"{one}/api": "api:80", f"{two}/": "pods:80"}, first)
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    aws.elbv2.set_security_groups(
        LoadBalancerArn=balancer["LoadBalancerArn"], SecurityGroups=[cluster.resource("sg:vpn")]
    )
    for group in aws.elbv2.describe_target_groups()["TargetGroups"]:
        stray = {"ip": add_pod_address(cluster, "node-2"), "instance": control_plane.instance_id}
        targets = [{"Id": stray[group["TargetType"]]}]
        aws.elbv2.register_targets(TargetGroupArn=group["TargetGroupArn"], Targets=targets)
    stack.watch()
    stack.send("sweep", events.scheduled())
    stack.hurry()
    apply({f"{two}/": "pods:80", f"{one}/": "web:80", f"{one}/api": "api:80"}, first)
    apply({f"{two}/": "web:80", f"{one}/": "api:80", f"{one}/api": "api:80"}, second)
    stack.watch()
    apply({f"{one}/": "web:80"}, second)
    apply({f"{one}/": "web:80"}, second, "DELETED")


def test_what_ingresses_add_to_the_roles_is_all_used(aws, cluster, deploy):
    stack = deploy(cluster, ExternalServices=True, LifecycleHook="drain")
    before = {pair for pair in iam.granted(stack) if pair[0] != "ingress-changed"}
    story = Story(aws, cluster, deployment.update(stack, Ingresses=True))
    cluster.add_ipv6()
    story.list_nodes("node-1", "node-2")
    make_edit_and_delete_an_ingress(aws, cluster, story)

    unshown = TO_RUN | TO_REGISTER | TO_CREATE_A_LOAD_BALANCER | TO_SERVE_AN_INGRESS
    needed = calls_in_the_model() | iam.used(aws.history)
    needed |= {("ingress-changed", action) for action in unshown}
    granted = iam.granted(story.stack)
    assert sorted(needed - granted) == [], "missing"
    assert sorted(granted - before - needed) == [], "never used"


def test_each_role_allows_all_that_its_function_does_and_nothing_else(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster, LifecycleHook="drain", ClusterName="demo"))
    cluster.add_ipv6()
    # Calls that the model's stories may lack.
    correct_a_mistyped_cluster_name(cluster, story)
    edit_and_repair_the_api_load_balancer(aws, cluster, story, "Classic")
    edit_and_repair_the_api_load_balancer(aws, cluster, story, "Network")
    refuse_a_replacement_that_would_lose_a_certificate(aws, cluster, story)
    story.stack = deployment.update(story.stack, NlbSecurityGroups=False)
    hand_over_a_node_rule_and_edit_groups(aws, cluster, story)

    needed = calls_in_the_model() | iam.used(aws.history) | TO_UNDO
    creators = {f for f, action in needed if action == "elasticloadbalancing:CreateLoadBalancer"}
    needed |= {(function, action) for function in FUNCTIONS for action in TO_RUN}
    needed |= {(function, action) for function in creators for action in TO_CREATE_A_LOAD_BALANCER}
    registrars = {f for f, action in needed if action == "elasticloadbalancing:RegisterTargets"}
    needed |= {(function, action) for function in registrars for action in TO_REGISTER}
    granted = iam.granted(story.stack)
    # Only an external Service reserves capacity. What the others then may do is not judged here.
    story.stack = deployment.update(story.stack, ExternalServices=True)
    watch_a_new_load_balancer(aws, cluster, story)
    needed |= iam.used(call for call in aws.history if call.caller == "sweep")
    # The test above judges what is only for Ingresses.
    missing = {(f, action) for f, action in needed - granted if f != "ingress-changed"}
    assert {pair for pair in missing if pair[1] not in TO_READ_AN_INGRESS} == set(), "missing"
    unused = {(f, action) for f, action in granted - needed if f != "ingress-changed"}
    assert unused == set(), "never used"
