"""Each role grants what its function needs, and nothing more.

A need is shown by a call: in the strict model of AWS, or here. Besides, IAM judges the calls of
every test, with their resources and conditions.
"""

from harness import FUNCTIONS, ROOT, events, iam
from harness.story import Story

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


def hand_over_a_node_rule_and_edit_groups(cluster, story):
    """Two Services need one rule, and the one whose name it bears then loses its only node."""
    nlb = {"type": "nlb", "healthcheck-port": "10256"}
    labels = cluster.machines["node-1"].node["metadata"]["labels"]
    labels["pool"] = "web"
    story.list_nodes("node-1")
    story.apply(events.service("first", {80: 30080}, nlb | {"target-node-labels": "pool"}))
    story.apply(events.service("second", {80: 30081}, nlb))
    vpn = {"extra-security-groups": cluster.resource("sg:vpn")}
    story.apply(events.service("second", {80: 30081}, nlb | vpn))

    del labels["pool"]
    state = story.tell_node(events.node(cluster.machines["node-1"]))
    rules = state["security_groups"]["sg:nodes"]["ingress"]
    assert rules["tcp 10256-10256 10.0.0.0/24"] == "kubernetes.io/rule/nlb/health=second"


def test_each_role_allows_all_that_its_function_does_and_nothing_else(aws, cluster, deploy):
    stack = deploy(cluster, LifecycleHook="drain", NlbSecurityGroups=True)
    story = Story(aws, cluster, stack)
    cluster.add_ipv6()
    # Calls that the model's stories may lack.
    edit_and_repair_the_api_load_balancer(aws, cluster, story, "Classic")
    edit_and_repair_the_api_load_balancer(aws, cluster, story, "Network")
    hand_over_a_node_rule_and_edit_groups(cluster, story)

    needed = calls_in_the_model() | iam.used(aws.history) | TO_UNDO
    creators = {f for f, action in needed if action == "elasticloadbalancing:CreateLoadBalancer"}
    needed |= {(function, action) for function in FUNCTIONS for action in TO_RUN}
    needed |= {(function, action) for function in creators for action in TO_CREATE_A_LOAD_BALANCER}
    registrars = {f for f, action in needed if action == "elasticloadbalancing:RegisterTargets"}
    needed |= {(function, action) for function in registrars for action in TO_REGISTER}
    granted = iam.granted(stack)
    assert needed - granted == set(), "missing"
    assert granted - needed == set(), "never used"
