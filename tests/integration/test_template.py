"""template.yaml as deployed: its settings, its routing and its policies."""

import json
import re

import pytest

from harness import ACCOUNT, FUNCTIONS, ROOT, events, iam, iam_requests, iam_targets, template
from harness.iam_caller import Caller, document
from harness.iam_targets import pairs
from harness.process import wait_for
from harness.sample_cluster import CLUSTER
from integration.test_permissions import BACKEND, EXTERNAL, OURS, making, may_make_group
from rig.host import REGION

CLOUD_WRITE = re.compile(
    r"(ec2|elasticloadbalancing|autoscaling|iam|acm|wafv2|cognito-idp):(?!Describe|Get|List)"
)
EC2_WATCHERS = {"instance-launched", "route-needed", "api-load-balancer"}
LONGEST_NAME = "c" * 100
LEAST = {"SharedHealthProbePort": 1, "DrainDeadlineSeconds": 0, "SettleSeconds": 0}
MOST = {"SharedHealthProbePort": 65535, "DrainDeadlineSeconds": 7200, "SettleSeconds": 30}
DRAINERS = {"instance-launched", "api-load-balancer"}
NOT_THE_BACKEND_GROUP = '"Null": {"aws:ResourceTag/elbv2.k8s.aws/resource": "true"}'
KOPS = {"KubernetesCluster": CLUSTER}
# What adds to the policies, but for `PublicServices=none`.
EVERYTHING = {
    "LifecycleHook": "drain",
    "ExternalServices": True,
    "TargetGroupBindings": True,
    "Ingresses": True,
}
UNSCOPED = {
    # IAM shows no tag to these.
    "elasticloadbalancing:SetRulePriorities",
    "elasticloadbalancing:SetWebAcl",
    "elasticloadbalancing:CreateWebACLAssociation",
    "elasticloadbalancing:DeleteWebACLAssociation",
    "wafv2:AssociateWebACL",
    "wafv2:DisassociateWebACL",
    # A listener or a rule that was made by hand has no tag, so these go by the prefix `k8s-`.
    "elasticloadbalancing:DeleteListener",
    "elasticloadbalancing:DeleteRule",
    "elasticloadbalancing:ModifyRule",
}
GUARDRAILS = (
    "PublicServices",
    "AllowedSourceRanges",
    "AllowedResources",
    "NodePortRange",
    "ControlPlaneTargets",
    "MaxLoadBalancers",
    "ProtectedServices",
    "IngressGroups",
    "IngressHosts",
)

either_way = pytest.mark.parametrize("external", [False, True])


def writes(stack, function):
    return {
        action
        for statement in iam.role_statements(stack, function)
        for action in statement["Action"]
        if statement["Effect"] == "Allow" and CLOUD_WRITE.match(action)
    }


def compact(document):
    return json.dumps(document, separators=(",", ":"))


def destinations(stack, event):
    stack.put(event)
    queues = {queue: stack.queue_url(queue) for queue in stack.queues}
    queues["status"] = stack.outputs["StatusQueueUrl"]
    return sorted(name for name, url in queues.items() for _body in stack.take(url))


def test_each_setting_comes_from_the_parameter_of_its_name():
    for function in FUNCTIONS:
        resource = template.expanded()["Resources"][template.logical_id(function, "Function")]
        variables = dict(resource["Properties"]["Environment"]["Variables"])
        assert variables.pop("ELBOW_TABLE") == {"Ref": "Table"}
        assert variables.pop("ELBOW_EVENT_BUS") == {"Ref": "EventBus"}
        assert variables.pop("ELBOW_QUEUE_URL") == {"Ref": template.logical_id(function, "Queue")}
        if function == "instance-launched":
            only_if_on = {"Fn::If": ["FollowingPods", {"Ref": "PodQueue"}, ""]}
            assert variables.pop("ELBOW_POD_QUEUE_URL") == only_if_on
        if function == "sweep":
            writers = (template.logical_id(f, "Role") for f in FUNCTIONS if f != "sweep")
            ids = ",".join(f"${{{role}.RoleId}}" for role in writers)
            assert variables.pop("ELBOW_ROLE_IDS") == {"Fn::Sub": ids}
        assert variables == {name: {"Ref": template.parameter_name(name)} for name in variables}


@pytest.mark.parametrize(("bound", "settings"), [("MinValue", LEAST), ("MaxValue", MOST)])
def test_a_function_starts_with_the_extremes_that_the_template_allows(
    deploy, cluster, bound, settings
):
    parameters = template.expanded()["Parameters"]
    extremes = {name: rules[bound] for name, rules in parameters.items() if bound in rules}
    extremes |= {name: 1 for name in parameters if name.startswith("Quota")} | settings
    pattern = parameters["ClusterName"]["AllowedPattern"]
    assert re.fullmatch(pattern, LONGEST_NAME)
    assert not re.fullmatch(pattern, LONGEST_NAME + "c")
    stack = deploy(cluster, ClusterName=LONGEST_NAME, **extremes)
    assert stack.invoke_batch("sweep") == []


@either_way
def test_each_event_reaches_the_queues_of_its_functions(deploy, cluster, external):
    stack = deploy(cluster, ExternalServices=external)
    call = events.sample("sweep.route-deleted")
    routes = [
        (events.pod_targets(events.service()), {"pod"} if external else set()),
        (events.pod_targets(events.service()) | {"source": "elbow.admin"}, set()),
        (events.envelope("elbow", "Reconcile Result", {"kind": "Pods"}), {"status"}),
        (events.sample("service-changed.added"), {"service-changed"}),
        (events.sample("ingress-changed.added"), {"ingress-changed"}),
        (events.sample("ingress-changed.added") | {"source": "elbow.admin"}, set()),
        (events.sample("instance-launched.node-1"), {"instance-launched"}),
        (events.sample("route-needed.node-1"), {"route-needed"}),
        (events.sample("api-load-balancer.applied"), {"api-load-balancer"}),
        (events.sample("sweep.snapshot"), {"sweep"}),
        (events.sample("sweep.removal-approved"), {"sweep"}),
        (events.sample("sweep.heartbeat"), {"sweep"}),
        (call, {"sweep"}),
        (call | {"source": "aws.elasticloadbalancing"}, {"sweep"}),
        (call | {"source": "elbow.relay"}, set()),
        (call | {"detail": call["detail"] | {"errorCode": "Client.UnauthorizedOperation"}}, set()),
        (call | {"detail": call["detail"] | {"eventName": "RunInstances"}}, set()),
        (events.sample("instance-launched.ec2-running"), EC2_WATCHERS),
        (events.sample("instance-launched.spot-notice"), DRAINERS),
        (events.sample("instance-launched.lifecycle-action"), DRAINERS),
        (events.envelope("elbow", "Reconcile Result", {}), {"status"}),
        *(
            (events.envelope("elbow", "Reconcile Requested", {"function": f}), {f})
            for f in FUNCTIONS
        ),
    ]
    stack.pause()
    for event, queues in routes:
        assert destinations(stack, event) == sorted(queues), event["detail-type"]


@pytest.mark.parametrize(
    "detail_type",
    [
        "API Load Balancer Changed",
        "Removal Approved",
        "Reconcile Requested",
        "Reconcile Result",
        "Watch Requested",
        "EC2 Spot Instance Interruption Warning",
    ],
)
def test_an_event_forged_by_the_relay_goes_nowhere(stack, detail_type):
    stack.pause()
    forged = events.envelope("elbow.relay", detail_type, {"function": "sweep"})
    assert destinations(stack, forged) == []


def test_pods_have_a_queue_and_a_mapping_that_never_waits(deploy, cluster):
    stack = deploy(cluster, ExternalServices=True, BatchWindowSeconds=5, MaximumConcurrency=3)
    functions, name = stack.site.client("lambda"), stack.resources["InstanceLaunchedFunction"]
    mapping = functions.get_event_source_mapping(UUID=stack.resources["PodQueueMapping"])
    assert mapping["FunctionArn"].endswith(name)
    assert mapping["EventSourceArn"] == iam_requests.queue_arn(stack.queue_url("pod"))
    assert mapping["MaximumBatchingWindowInSeconds"] == 0
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert mapping["ScalingConfig"] == {"MaximumConcurrency": 3}
    variables = functions.get_function_configuration(FunctionName=name)["Environment"]["Variables"]
    assert variables["ELBOW_POD_QUEUE_URL"] == stack.queue_url("pod")
    resources = template.expanded()["Resources"]
    assert resources["PodQueue"]["Properties"] == resources["InstanceLaunchedQueue"]["Properties"]


def test_by_default_nothing_is_deployed_for_external_services(shared):
    stack = shared()
    assert [name for name in stack.resources if re.search("Pod|External|Backend", name)] == []
    statements = [s for function in FUNCTIONS for s in iam.role_statements(stack, function)]
    for arn in (arn for arn in stack.resources.values() if ":policy/" in arn):
        statements += iam.policy_statements(stack, arn)
    text = json.dumps(statements).replace(NOT_THE_BACKEND_GROUP, "")
    assert not re.search(r"k8s\.aws|DescribeNetworkInterfaces|DescribeRules|acm:|wafv2:", text)


def test_by_default_ingress_changed_can_only_read(shared):
    stack = shared()
    assert writes(stack, "ingress-changed") == set()
    assert [name for name in stack.resources if re.search("Ingress(?!Changed)", name)] == []


def test_the_schedule_feeds_the_sweep(shared):
    stack = shared()
    bridge, rule = stack.site.client("events"), stack.resources["ScheduleRule"]
    assert bridge.describe_rule(Name=rule)["ScheduleExpression"] == "rate(10 minutes)"
    [target] = bridge.list_targets_by_rule(Rule=rule)["Targets"]
    assert target["Arn"].rpartition(":")[2] == stack.queue_url("sweep").rpartition("/")[2]


def test_every_rule_may_send_to_its_queues():
    # ministack delivers without a queue policy, so no other test would notice one missing.
    resources = template.expanded()["Resources"]
    rules = {n: r["Properties"] for n, r in resources.items() if r["Type"] == "AWS::Events::Rule"}
    for name in ("QueuePolicy", "IngressChangedQueuePolicy", "PodQueuePolicy"):
        policy = resources[name]["Properties"]
        [allow] = (s for s in policy["PolicyDocument"]["Statement"] if s.get("Effect") == "Allow")
        senders = [arn["Fn::GetAtt"][0] for arn in allow["Condition"]["ArnEquals"]["aws:SourceArn"]]
        targets = {
            t["Arn"]["Fn::GetAtt"][0] for rule in senders for t in rules.pop(rule)["Targets"]
        }
        assert targets == {queue["Ref"] for queue in policy["Queues"]}
    assert rules == {}


def test_observe_mode_may_change_nothing(deploy, cluster):
    stack = deploy(cluster, Mode="observe", **EVERYTHING)
    assert {f: writes(stack, f) for f in FUNCTIONS} == {f: set() for f in FUNCTIONS}


@pytest.mark.parametrize("off", ["none", ""])
def test_a_feature_that_is_off_has_no_permission(deploy, cluster, off):
    stack = deploy(cluster, PodCidrs=off)
    assert writes(stack, "route-needed") == writes(stack, "sweep") == set()
    assert "autoscaling:CompleteLifecycleAction" not in writes(stack, "instance-launched")


@pytest.mark.parametrize("name", ["LegacyClusterTag", "NlbSecurityGroups"])
def test_no_permission_depends_on_a_setting_for_new_resources(name):
    """What was made under one value is still elbow's to keep under another."""
    whole = template.expanded()
    others = [r for r in whole["Resources"].values() if r["Type"] != "AWS::Lambda::Function"]
    assert name not in json.dumps([whole["Conditions"], others])


@pytest.mark.parametrize(
    ("function", "name"),
    [("service-changed", "a" + "0" * 31), ("api-load-balancer", "api-prod")],
)
def test_by_default_a_network_load_balancer_can_have_its_own_group(
    aws, cluster, stack, function, name
):
    caller, tags = Caller.function(aws, stack, function), OURS | KOPS
    assert making(caller, cluster, name, tags) == {True}
    assert may_make_group(caller, cluster, "own", tags)
    [own] = aws.ec2.describe_security_groups(Filters=[{"Name": "group-name", "Values": ["own"]}])[
        "SecurityGroups"
    ]
    group, subnets = own["GroupId"], [cluster.resource("subnet:public-a")]
    new = {"Name": name[:-1] + "1", "Type": "network", "Subnets": subnets, "Tags": pairs(tags)}
    assert caller.may("elbv2.create_load_balancer", **new, SecurityGroups=[group])
    [made] = aws.elbv2.describe_load_balancers(Names=[new["Name"]])["LoadBalancers"]
    balancer = {"LoadBalancerArn": made["LoadBalancerArn"]}
    both = [group, cluster.resource("sg:vpn")]
    assert caller.may("elbv2.set_security_groups", **balancer, SecurityGroups=both)

    port = {"IpProtocol": "tcp", "FromPort": 443, "ToPort": 443}
    permission = port | {"UserIdGroupPairs": [{"GroupId": group}]}
    from_it = {"GroupId": cluster.resource("sg:nodes"), "IpPermissions": [permission]}
    for opening in (iam_targets.rule(group), from_it):
        assert caller.may("ec2.authorize_security_group_ingress", **opening)
        assert caller.may("ec2.revoke_security_group_ingress", **opening)
    assert caller.may("elbv2.delete_load_balancer", **balancer)
    assert caller.may("ec2.delete_security_group", GroupId=group)


def test_what_an_external_service_needs_can_be_made_with_kops_tag(aws, cluster, deploy):
    caller = Caller.function(aws, deploy(cluster, ExternalServices=True), "service-changed")
    assert making(caller, cluster, "web", EXTERNAL | KOPS) == {True}
    assert may_make_group(caller, cluster, "backend", BACKEND | KOPS)
    assert not may_make_group(caller, cluster, "only-kops", KOPS)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"SharedBackendGroup": "all"}, {"ExternalServices": True}, {"Ingresses": True}],
    ids=str,
)
def test_kops_tag_lets_no_function_delete_or_retag_the_backend_group(
    aws, cluster, deploy, parameters
):
    stack = deploy(cluster, **parameters)
    group = cluster.add_group("backend", "backend", BACKEND | KOPS)
    for function in FUNCTIONS:
        caller = Caller.function(aws, stack, function)
        assert not caller.may("ec2.delete_security_group", GroupId=group)
        assert not caller.may("ec2.create_tags", Resources=[group], Tags=pairs(OURS))
        assert not caller.may("ec2.delete_tags", Resources=[group], Tags=pairs(BACKEND))
    teardown = Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")
    assert teardown.may("ec2.delete_security_group", GroupId=group)


def test_every_write_is_scoped_to_the_cluster_its_vpc_or_a_derived_name(deploy, cluster):
    stack = deploy(cluster, **EVERYTHING)
    scopes = (cluster.cluster, cluster.vpc_id, ":CreateAction", "listener/net/a", "AWSServiceName")
    unscoped = set()
    for function in set(FUNCTIONS) - {"sweep"}:
        assert writes(stack, function)
        for statement in iam.role_statements(stack, function):
            if statement["Effect"] == "Allow" and any(map(CLOUD_WRITE.match, statement["Action"])):
                assert "*" not in "".join(statement["Action"])
                scoped = any(scope in json.dumps(statement) for scope in scopes)
                if "*" in statement["Resource"] or not scoped:
                    unscoped |= {(function, action) for action in statement["Action"]}
    assert unscoped == {("ingress-changed", action) for action in UNSCOPED}


def test_every_condition_uses_a_key_that_each_of_its_actions_has(shared):
    stack = shared(PublicServices="none", **EVERYTHING)
    policies = [arn for arn in stack.resources.values() if ":policy/" in arn]
    conditions = {
        (action, key)
        for arn in policies
        for statement in iam.policy_statements(stack, arn)
        for action in statement["Action"]
        if not action.endswith(":*")
        for keys in statement.get("Condition", {}).values()
        for key in keys
    }
    assert ("ec2:CreateRoute", "ec2:Vpc") in conditions
    assert {pair for pair in conditions if not iam_requests.has_key(*pair)} == set()


def test_a_permissions_boundary_limits_every_role(aws, deploy, cluster):
    allowed = [{"Effect": "Allow", "Action": "dynamodb:GetItem", "Resource": "*"}]
    made = aws.site.client("iam").create_policy(PolicyName="b", PolicyDocument=document(allowed))
    stack = deploy(cluster, PermissionsBoundaryArn=made["Policy"]["Arn"])
    resources = template.expanded()["Resources"].values()
    assert sum(each["Type"] == "AWS::IAM::Role" for each in resources) == len(FUNCTIONS)
    table, key = stack.outputs["TableName"], {"pk": {"S": "a"}, "sk": {"S": "a"}}
    for function in FUNCTIONS:
        caller = Caller.function(aws, stack, function)
        assert caller.may("dynamodb.get_item", TableName=table, Key=key)
        assert not caller.may("dynamodb.put_item", TableName=table, Item=key)


@pytest.mark.parametrize(("parameters", "survives"), [({}, False), ({"ProtectTable": True}, True)])
def test_only_a_protected_table_survives_its_stack(aws, deploy, cluster, parameters, survives):
    stack, cloudformation = deploy(cluster, **parameters), aws.site.client("cloudformation")
    [deployed] = cloudformation.describe_stacks(StackName=stack.name)["Stacks"]

    def ended():
        [now] = cloudformation.describe_stacks(StackName=deployed["StackId"])["Stacks"]
        return now["StackStatus"] in ("DELETE_COMPLETE", "DELETE_FAILED")

    cloudformation.delete_stack(StackName=stack.name)
    wait_for("the deletion to end", ended)
    tables = aws.site.client("dynamodb").list_tables()["TableNames"]
    assert (stack.outputs["TableName"] in tables) == survives


def test_named_route_tables_need_no_tag(deploy, cluster):
    stack = deploy(cluster, RouteTableIds="rtb-0a,rtb-0b")
    statements = {s.get("Sid"): s for s in iam.role_statements(stack, "route-needed")}
    condition = statements["RoutesInNamedTables"]["Condition"]["StringEquals"]
    assert condition == {"ec2:RouteTableID": ["rtb-0a", "rtb-0b"]}


def test_the_longest_cluster_name_fits_in_every_policy(deploy, cluster):
    """IAM allows 6,144 characters. The local AWS has the shortest region and partition."""
    names = {"ClusterName": LONGEST_NAME, "ExternalClusterName": "e" * 100}
    stack = deploy(cluster, PublicServices="none", **names, **EVERYTHING)
    policies = [arn for arn in stack.resources.values() if ":policy/" in arn]
    assert policies
    for arn in policies:
        document = {"Version": "2012-10-17", "Statement": iam.policy_statements(stack, arn)}
        text = compact(document).replace("arn:aws:", "arn:aws-us-gov:")
        assert len(text.replace(REGION, "ap-southeast-2")) <= 6144, arn


def test_the_variables_leave_room_for_the_guardrails(shared):
    """Lambda allows 4,096 bytes, as JSON. `elbow guardrails` fills its values up to `ROOM`."""
    source = (ROOT / "shared/core/src/plan/guardrails/suggestion.rs").read_text()
    room = int(re.search(r"const ROOM: usize = (\d+)", source)[1])
    stack, name = shared(PublicServices="none", **EVERYTHING), "s" * 30
    url = f"https://sqs.ap-southeast-2.amazonaws.com/{ACCOUNT}/{'q' * 80}"
    parameters = template.expanded()["Parameters"]
    long = {n: max(map(str, p.get("AllowedValues", [""])), key=len) for n, p in parameters.items()}
    long |= {name: "10000" for name in parameters if name.startswith("Quota")}
    long |= {name: str(value) for name, value in MOST.items()} | dict.fromkeys(GUARDRAILS, "")
    long |= {
        "ClusterName": LONGEST_NAME,
        "ExternalClusterName": "e" * 63,
        "UpstreamClusterName": "u" * 63,
        "VpcId": f"vpc-{'0' * 17}",
        "PodCidrs": "100.128.0.0/11,2001:db8:1234:5600::/56",
        "RouteTableIds": ",".join([f"rtb-{'0' * 17}"] * 4),
        "ElbSecurityGroup": f"sg-{'0' * 17}",
        "LoadBalancerClass": "networking.example.com/elbow",
        "LifecycleHook": "h" * 30,
        "SharedHealthProbePath": "/healthz/ready",
        "EventBus": name,
        "Table": f"{name}-Table-{'x' * 13}",
        "QueueUrl": url,
        "PodQueueUrl": url,
        "RoleIds": ",".join(["A" * 21] * (len(FUNCTIONS) - 1)),
    }
    sizes = {}
    for function in FUNCTIONS:
        deployed = stack.resources[template.logical_id(function, "Function")]
        found = stack.site.client("lambda").get_function_configuration(FunctionName=deployed)
        variables = {k: long[template.parameter_name(k)] for k in found["Environment"]["Variables"]}
        sizes[function] = len(compact(variables)) + room
    assert max(sizes.values()) <= 4096, sizes


def test_every_role_is_within_iams_default_quotas(shared):
    stack = shared(PublicServices="none", **EVERYTHING)
    client = stack.site.client("iam")
    for function in FUNCTIONS:
        role = {"RoleName": stack.resources[template.logical_id(function, "Role")]}
        assert len(client.list_attached_role_policies(**role)["AttachedPolicies"]) <= 10
        names = client.list_role_policies(**role)["PolicyNames"]
        inline = [client.get_role_policy(**role, PolicyName=n)["PolicyDocument"] for n in names]
        assert len(compact(inline)) <= 10240


def test_the_relays_policy_is_attached_to_the_named_roles_and_no_other(aws, deploy, cluster):
    client, roles = aws.site.client("iam"), ("masters.prod", "relay", "nodes.prod")
    for role in roles:
        Caller.new_role(aws, role, [{"Effect": "Allow", "Action": "ec2:*", "Resource": "*"}])
    stack = deploy(cluster, AttachRelayPolicyTo="masters.prod,relay")
    found = (client.list_attached_role_policies(RoleName=r)["AttachedPolicies"] for r in roles)
    relays = [stack.outputs["RelayPolicyArn"]]
    assert [[each["PolicyArn"] for each in attached] for attached in found] == [relays, relays, []]


def test_the_relay_may_only_publish_as_itself_and_read_results(shared):
    stack = shared()
    publish, read = iam.policy_statements(stack, stack.outputs["RelayPolicyArn"])
    assert publish["Action"] == ["events:PutEvents"]
    assert publish["Condition"] == {
        "ForAllValues:StringEquals": {"events:source": "elbow.relay"},
        "Null": {"events:source": "false"},
    }
    assert [arn.rpartition("/")[2] for arn in publish["Resource"]] == [
        stack.outputs["EventBusName"]
    ]
    assert read["Action"] == ["sqs:DeleteMessage", "sqs:ReceiveMessage"]
    queue = stack.outputs["StatusQueueUrl"].rpartition("/")[2]
    assert [arn.rpartition(":")[2] for arn in read["Resource"]] == [queue]


@pytest.mark.parametrize("topics", [[], ["arn:aws:sns:us-east-1:123456789012:pager"]])
@pytest.mark.parametrize(
    ("parameters", "count"),
    [({}, 11), ({"ExternalServices": True}, 12), ({"Ingresses": True}, 15)],
    ids=str,
)
def test_alarms_notify_the_topic_if_there_is_one(deploy, cluster, topics, parameters, count):
    stack = deploy(cluster, AlarmTopicArn="".join(topics), **parameters)
    alarms = stack.site.client("cloudwatch").describe_alarms()["MetricAlarms"]
    assert len(alarms) == sum(name.endswith("Alarm") for name in stack.resources) == count
    for alarm in alarms:
        assert alarm.get("AlarmActions", []) == alarm.get("OKActions", []) == topics


def test_the_dashboard_shows_every_metric(shared):
    stack = shared()
    answer = stack.site.client("cloudwatch").get_dashboard(
        DashboardName=stack.resources["Dashboard"]
    )
    widgets = json.loads(answer["DashboardBody"])["widgets"]
    metrics = [metric for widget in widgets for metric in widget["properties"].get("metrics", [])]
    counts = {"Writes", "Reads", "Throttles", "Refusals", "Failures", "Deferrals", "Malformed"}
    gauges = {"StuckKeys", "HeldRemovals", "Orphans", "RelaySilenceSeconds"}
    gauges |= {"UnhealthyBalancers", "OutOfBounds", "RelayMismatch", "Contested"}
    assert {metric[1] for metric in metrics if metric[0] == "elbow"} == counts | gauges
