"""What docs/security.md says that IAM stops is denied, and the call beside it is allowed."""

import pytest

from harness import FUNCTIONS, events, iam_identity, iam_targets
from harness.iam_caller import Caller
from harness.iam_requests import Request, arn
from harness.iam_targets import classic, network, pairs, route, rule
from harness.local_aws import read_back
from harness.sample_cluster import CLUSTER
from harness.story import Story
from rig.vpc import Vpc

OURS = {f"kubernetes.io/cluster/{CLUSTER}": "owned"}
THEIRS = {"kubernetes.io/cluster/other": "owned", "KubernetesCluster": "other"}
OFF = {"SourceDestCheck": {"Value": False}}
CONTROLLERS = {"elbv2.k8s.aws/cluster": CLUSTER}
EXTERNAL = CONTROLLERS | {"service.k8s.aws/stack": "shop/web", "service.k8s.aws/resource": "any"}
INGRESS = CONTROLLERS | {"ingress.k8s.aws/stack": "shop/web"}
BACKEND = CONTROLLERS | {"elbv2.k8s.aws/resource": "backend-sg"}
ELSEWHERE = {"elbv2.k8s.aws/cluster": "other"}
ANY_PATH = [{"Field": "path-pattern", "PathPatternConfig": {"Values": ["/*"]}}]

either_tag = pytest.mark.parametrize("ours", [OURS, {"KubernetesCluster": CLUSTER}], ids=str)


@pytest.fixture
def function(aws, stack):
    return lambda name: Caller.function(aws, stack, name)


@pytest.fixture
def relay(aws, stack):
    return Caller.with_policies(aws, stack, "RelayPolicy")


def retag(aws, resource, tags):
    aws.ec2.delete_tags(Resources=[resource], Tags=[{"Key": key} for key in OURS | THEIRS])
    aws.ec2.create_tags(Resources=[resource], Tags=pairs(tags))
    return resource


# The relay


def test_the_relay_publishes_only_as_itself_and_only_on_the_stacks_bus(stack, relay):
    def may_put(bus, *sources):
        return relay.may("events.put_events", **iam_targets.events(bus, *sources))

    bus = stack.outputs["EventBusName"]
    assert may_put(bus, "elbow.relay", "elbow.relay")
    for source in ("elbow", "elbow.admin", "aws.ec2", "aws.autoscaling"):
        assert not may_put(bus, source)
        assert not may_put(bus, "elbow.relay", source)
        assert not may_put("default", source)
    assert not may_put("default", "elbow.relay")
    assert not relay.may("events.put_events", Entries=[{"EventBusName": bus, "Detail": "{}"}])


def test_the_relay_cannot_put_a_message_on_any_queue(stack, relay):
    queues = [url for name, url in stack.outputs.items() if name.endswith("QueueUrl")]
    assert len(queues) == 8
    for url in queues:
        assert not relay.may("sqs.send_message", QueueUrl=url, MessageBody="{}")


def test_the_relay_cannot_use_the_table_or_change_a_setting(stack, relay):
    table, key = stack.outputs["TableName"], {"pk": {"S": "api"}, "sk": {"S": "api"}}
    assert not relay.may("dynamodb.get_item", TableName=table, Key=key)
    assert not relay.may("dynamodb.scan", TableName=table)
    assert not relay.may("dynamodb.put_item", TableName=table, Item=key)
    assert not relay.may("dynamodb.delete_item", TableName=table, Key=key)
    assert not relay.may("cloudformation.update_stack", StackName="elbow", UsePreviousTemplate=True)
    sweep = arn("lambda", f"function:{stack.resources['SweepFunction']}")
    for action in ("UpdateFunctionConfiguration", "UpdateFunctionCode", "InvokeFunction"):
        assert not relay.role.allows(Request(f"lambda:{action}", sweep))


def test_the_relay_cannot_call_ec2_or_elb(cluster, relay):
    node = cluster.machines["node-1"].instance_id
    assert not relay.may("ec2.describe_instances")
    assert not relay.may("ec2.create_route", **route(cluster.resource("rtb:private"), node))
    assert not relay.may("elb.delete_load_balancer", **classic(cluster, "web", OURS))


# The functions


def test_a_function_cannot_speak_for_the_relay_or_an_administrator(stack, function):
    bus = stack.outputs["EventBusName"]
    for caller in map(function, FUNCTIONS):
        assert caller.may("events.put_events", **iam_targets.events(bus, "elbow"))
        for source in ("elbow.admin", "elbow.relay"):
            assert not caller.may("events.put_events", **iam_targets.events(bus, "elbow", source))


@pytest.mark.parametrize("name", ["service-changed", "api-load-balancer"])
def test_nothing_is_made_without_the_clusters_tag_or_in_another_vpc(aws, cluster, function, name):
    def may_make_group(vpc_id, tags):
        tagged = [{"ResourceType": "security-group", "Tags": pairs(tags)}]
        request = {"GroupName": "new", "Description": "new", "TagSpecifications": tagged}
        return caller.may("ec2.create_security_group", VpcId=vpc_id, **request)

    def may_make_balancer(tags):
        return caller.may("elb.create_load_balancer", **iam_targets.new_classic(cluster, "b", tags))

    caller, other = function(name), aws.ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    assert not may_make_group(cluster.vpc_id, THEIRS)
    assert not may_make_group(other, OURS)
    assert may_make_group(cluster.vpc_id, OURS)
    assert not may_make_balancer(THEIRS)
    assert may_make_balancer(OURS)


@pytest.mark.parametrize("public", ["none", "shop/*"])
def test_with_no_public_services_only_the_api_load_balancer_can_be_made_public(
    aws, cluster, deploy, public
):
    stack, subnets = deploy(cluster, PublicServices=public), [cluster.resource("subnet:public-a")]
    for function, scheme, allowed in (
        ("service-changed", "internet-facing", public != "none"),
        ("service-changed", "internal", True),
        ("api-load-balancer", "internet-facing", True),
    ):
        caller, name = Caller.function(aws, stack, function), f"{function[:3]}-{scheme}"
        old = iam_targets.new_classic(cluster, name, OURS)
        new = {"Name": f"{name}-2", "Type": "network", "Subnets": subnets, "Tags": pairs(OURS)}
        assert caller.may("elb.create_load_balancer", **old, Scheme=scheme) == allowed
        assert caller.may("elbv2.create_load_balancer", **new, Scheme=scheme) == allowed

    live = classic(cluster, "already-public", OURS)
    assert Caller.function(aws, stack, "service-changed").may("elb.delete_load_balancer", **live)


@either_tag
def test_someone_elses_load_balancer_cannot_be_changed_or_claimed(cluster, function, ours):
    node = cluster.machines["node-1"].instance_id
    services, targets, api = map(
        function, ("service-changed", "instance-launched", "api-load-balancer")
    )
    for name, tags, allowed in (("theirs", THEIRS, False), ("ours", ours, True)):
        old = classic(cluster, name, tags)
        balancer, _listener, group = network(cluster, name, f"k8s-{name}", tags)
        instances, no_policy = [{"InstanceId": node}], {"LoadBalancerPort": 80, "PolicyNames": []}
        verdicts = [
            targets.may("elb.register_instances_with_load_balancer", **old, Instances=instances),
            targets.may("elbv2.register_targets", **group, Targets=[{"Id": node}]),
            services.may("elb.set_load_balancer_policies_of_listener", **old, **no_policy),
            api.may("elb.set_load_balancer_policies_of_listener", **old, **no_policy),
            services.may("elb.add_tags", LoadBalancerNames=[name], Tags=pairs(OURS)),
            services.may("elb.delete_load_balancer", **old),
            api.may("elbv2.delete_load_balancer", **balancer),
        ]
        assert verdicts == [allowed] * len(verdicts), name


@either_tag
def test_someone_elses_security_group_cannot_be_tagged_or_deleted(cluster, function, ours):
    caller = function("service-changed")
    for name, tags, allowed in (("theirs", THEIRS, False), ("ours", ours, True)):
        group = cluster.add_group(name, name, tags)
        assert caller.may("ec2.create_tags", Resources=[group], Tags=pairs({})) == allowed
        assert caller.may("ec2.delete_tags", Resources=[group], Tags=[{"Key": "Name"}]) == allowed
        assert caller.may("ec2.delete_security_group", GroupId=group) == allowed


def test_a_tag_that_a_service_drops_leaves_its_security_group(aws, story):
    def groups_with_the_tag():
        filters = [{"Name": "tag-key", "Values": ["team"]}]
        return len(aws.ec2.describe_security_groups(Filters=filters)["SecurityGroups"])

    story.apply(events.service("web", None, {"additional-resource-tags": "team=shop"}))
    assert groups_with_the_tag() == 1
    story.apply(events.service("web"))
    assert groups_with_the_tag() == 0


def test_all_that_is_made_for_a_kops_cluster_has_its_tag_and_can_go(aws, cluster, deploy):
    """The sample cluster's control plane has the tag, so `LegacyClusterTag=auto` passes it on."""

    def services():
        return [
            events.service("classic", {80: 30080}),
            events.service("network", {80: 30081}, {"type": "nlb"}),
            events.service(
                "external", {80: 30082}, {"type": "external", "nlb-target-type": "instance"}
            ),
        ]

    def groups():
        found = aws.ec2.describe_security_groups()["SecurityGroups"]
        return [group for group in found if group["GroupName"].startswith("k8s-")]

    story = Story(aws, cluster, deploy(cluster, ExternalServices=True))
    story.list_nodes("node-1")
    [classic_name] = story.play(*map(events.service_changed, services()))["classic"]

    elbv2 = aws.elbv2
    arns = [each["LoadBalancerArn"] for each in elbv2.describe_load_balancers()["LoadBalancers"]]
    listeners = [elbv2.describe_listeners(LoadBalancerArn=each)["Listeners"] for each in arns]
    arns += [listener["ListenerArn"] for [listener] in listeners]
    arns += [each["TargetGroupArn"] for each in elbv2.describe_target_groups()["TargetGroups"]]
    made = [
        *aws.elb.describe_tags(LoadBalancerNames=[classic_name])["TagDescriptions"],
        *elbv2.describe_tags(ResourceArns=arns)["TagDescriptions"],
        *groups(),  # one each, and the shared backend group
    ]
    tag = {"Key": "KubernetesCluster", "Value": CLUSTER}
    assert [tag in each["Tags"] for each in made] == [True] * 11
    story.expect_no_drift()

    state = story.play(*(events.service_changed(each, "DELETED") for each in services()))
    assert (state["classic"], state["network"], state["unused_target_groups"]) == ({}, {}, [])
    assert [group["GroupName"][:12] for group in groups()] == ["k8s-traffic-"]


def test_rules_and_routes_of_another_vpc_cannot_be_changed(aws, cluster, function):
    twin, node = Vpc(aws, CLUSTER), cluster.machines["node-1"].instance_id
    for vpc, allowed in ((twin, False), (cluster, True)):
        opening = rule(vpc.resource("sg:nodes"))
        for caller in map(function, ("service-changed", "instance-launched", "api-load-balancer")):
            assert caller.may("ec2.authorize_security_group_ingress", **opening) == allowed
            assert caller.may("ec2.revoke_security_group_ingress", **opening) == allowed
        new = route(vpc.resource("rtb:private"), node)
        assert function("route-needed").may("ec2.create_route", **new) == allowed


@either_tag
def test_only_a_tagged_or_named_route_table_can_be_changed(aws, cluster, deploy, ours):
    def new_table(tags):
        made = aws.ec2.create_route_table(VpcId=cluster.vpc_id)["RouteTable"]["RouteTableId"]
        return retag(aws, made, tags)

    tagged, named, theirs = new_table(ours), new_table({}), new_table(THEIRS)
    caller = Caller.function(aws, deploy(cluster, RouteTableIds=named), "route-needed")
    node = cluster.machines["node-1"].instance_id
    assert caller.may("ec2.create_route", **route(tagged, node))
    assert caller.may("ec2.create_route", **route(named, node))
    assert not caller.may("ec2.create_route", **route(theirs, node))


@either_tag
def test_of_an_instance_only_the_source_check_can_be_turned_off(aws, cluster, function, ours):
    def may_set(instance, **attribute):
        return caller.may("ec2.modify_instance_attribute", InstanceId=instance, **attribute)

    caller = function("route-needed")
    node = retag(aws, cluster.machines["node-1"].instance_id, ours)
    stranger = retag(aws, cluster.machines["node-2"].instance_id, THEIRS)
    assert may_set(node, **OFF)
    assert not may_set(stranger, **OFF)
    assert not may_set(node, SourceDestCheck={"Value": True})
    assert not may_set(node, UserData={"Value": b"#!/bin/sh"})
    assert not may_set(node, DisableApiTermination={"Value": False})


@pytest.mark.parametrize("kind", ["instance", "network-interface"])
def test_the_source_check_can_go_whichever_attribute_keys_aws_sets(cluster, function, kind):
    operation = f"ec2:Modify{kind.title().replace('-', '')}Attribute"
    scope = {f"aws:ResourceTag/{cluster.cluster_tag}": "owned"}
    scope["ec2:Vpc"] = arn("ec2", f"vpc/{cluster.vpc_id}")
    role = function("route-needed").role
    for keys in (
        {},
        {"ec2:Attribute": "sourceDestCheck"},
        {"ec2:Attribute/SourceDestCheck": "False"},
    ):
        assert role.allows(Request(operation, arn("ec2", f"{kind}/x"), scope | keys)), keys


@pytest.mark.parametrize("external", [False, True])
def test_what_the_cluster_drives_cannot_touch_the_api_load_balancer(aws, cluster, deploy, external):
    stack = deploy(cluster, ExternalServices=external)
    story, node = Story(aws, cluster, stack), cluster.machines["node-1"].instance_id
    certificate = cluster.resource("cert:demo")
    manifest = events.sample_manifest("Network", sslCertificate=certificate)
    spec = manifest["detail"]["cluster"]["spec"]
    spec["topology"] = {"dns": {"type": "None"}}
    spec["networking"] = {"cilium": {"etcdManaged": True}}
    story.play(manifest)
    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    named = {"LoadBalancerArn": balancer["LoadBalancerArn"]}
    groups = aws.elbv2.describe_target_groups()["TargetGroups"]
    assert len(groups) == 4
    old = classic(cluster, "api-old", OURS) | {"Instances": [{"InstanceId": node}]}

    for name in ("service-changed", "instance-launched", "api-load-balancer"):
        caller, allowed = Caller.function(aws, stack, name), name == "api-load-balancer"
        assert caller.may("elb.register_instances_with_load_balancer", **old) == allowed
        for group in groups:
            target = {"TargetGroupArn": group["TargetGroupArn"], "Targets": [{"Id": node}]}
            assert caller.may("elbv2.register_targets", **target) == allowed
        listener = aws.elbv2.describe_listeners(**named)["Listeners"][0]["ListenerArn"]
        assert caller.may("elbv2.delete_listener", ListenerArn=listener) == allowed
        assert caller.may("elbv2.delete_load_balancer", **named) == allowed


@pytest.mark.parametrize("name", ["a" + "0" * 31, "b" + "0" * 31])
def test_an_untagged_listener_is_judged_by_its_load_balancers_name(cluster, function, name):
    _, of_service, _ = network(cluster, name, "k8s-web", OURS)
    _, of_stranger, _ = network(cluster, "shop", "shop", THEIRS)
    services, api = function("service-changed"), function("api-load-balancer")
    assert not services.may("elbv2.delete_listener", **of_stranger)
    assert not api.may("elbv2.delete_listener", **of_stranger)
    assert not api.may("elbv2.delete_listener", **of_service)
    assert services.may("elbv2.delete_listener", **of_service)


@either_tag
def test_only_a_hook_of_the_clusters_groups_can_be_completed(aws, cluster, deploy, ours):
    caller = Caller.function(aws, deploy(cluster, LifecycleHook="drain"), "instance-launched")
    for name, tags, allowed in (("theirs", THEIRS, False), ("ours", ours, True)):
        cluster.add_scaling_group(name, tags)
        hook = {"LifecycleHookName": "drain", "LifecycleActionResult": "CONTINUE"}
        hook["AutoScalingGroupName"] = name
        assert caller.may("autoscaling.complete_lifecycle_action", **hook) == allowed


def test_in_observe_mode_no_function_can_change_the_clusters_own(aws, cluster, deploy):
    stack, node = deploy(cluster, Mode="observe"), cluster.machines["node-1"].instance_id
    balancer, opening = classic(cluster, "web", OURS), rule(cluster.resource("sg:nodes"))
    for name in FUNCTIONS:
        caller = Caller.function(aws, stack, name)
        assert not caller.may("elb.delete_load_balancer", **balancer)
        assert not caller.may("ec2.authorize_security_group_ingress", **opening)
        assert not caller.may("ec2.create_route", **route(cluster.resource("rtb:private"), node))
        assert not caller.may("ec2.modify_instance_attribute", InstanceId=node, **OFF)


@pytest.mark.parametrize(
    ("name", "prefix"), [("service-changed", "b" + "0" * 27), ("api-load-balancer", "api-prod")]
)
def test_a_load_balancer_can_be_made_under_its_second_name(cluster, function, name, prefix):
    caller, tags = function(name), OURS | {"elbow/names": "second"}
    assert caller.may("elb.create_load_balancer", **iam_targets.new_classic(cluster, prefix, tags))
    assert making(caller, cluster, f"{prefix}0000", tags) == {True}


# What has the AWS Load Balancer Controller's tags


def may_make_group(caller, cluster, name, tags):
    tagged = [{"ResourceType": "security-group", "Tags": pairs(tags)}]
    request = {"GroupName": name, "Description": name, "TagSpecifications": tagged}
    return caller.may("ec2.create_security_group", VpcId=cluster.vpc_id, **request)


def making(caller, cluster, name, tags):
    """The verdicts on making each part of a Network Load Balancer."""
    elbv2, tagged = cluster.aws.elbv2, {"Tags": pairs(tags)}
    subnets = [cluster.resource("subnet:public-a")]
    balancer = {"Name": name, "Type": "network", "Subnets": subnets, **tagged}
    port = {"Protocol": "TCP", "Port": 443, **tagged}
    group = {"Name": f"k8s-{name[:20]}", "VpcId": cluster.vpc_id, "TargetType": "ip", **port}
    verdicts = {
        may_make_group(caller, cluster, name, tags),
        caller.may("elbv2.create_load_balancer", **balancer),
        caller.may("elbv2.create_target_group", **group),
    }
    # These give what is there, or make what was denied.
    balancer_arn = elbv2.create_load_balancer(**balancer)["LoadBalancers"][0]["LoadBalancerArn"]
    group_arn = elbv2.create_target_group(**group)["TargetGroups"][0]["TargetGroupArn"]
    forward = {"DefaultActions": [{"Type": "forward", "TargetGroupArn": group_arn}], **port}
    return verdicts | {caller.may("elbv2.create_listener", LoadBalancerArn=balancer_arn, **forward)}


def changing(aws, stack, cluster, name, tags):
    """The verdicts on changing and then deleting each part of one that has these tags."""
    services, targets = (
        Caller.function(aws, stack, each) for each in ("service-changed", "instance-launched")
    )
    balancer, listener, group = network(cluster, name, f"k8s-{name}", tags)
    aws.elbv2.add_tags(ResourceArns=[*listener.values()], Tags=pairs(tags))
    own, team = cluster.add_group(f"{name}-own", f"{name}-own", tags), pairs({"team": "shop"})
    arns = {"ResourceArns": [*balancer.values(), *listener.values(), *group.values()]}
    node = {"Targets": [{"Id": cluster.machines["node-1"].instance_id}], **group}
    zones = [{"Key": "load_balancing.cross_zone.enabled", "Value": "true"}]
    return {
        *(caller.may("elbv2.register_targets", **node) for caller in (services, targets)),
        *(caller.may("elbv2.deregister_targets", **node) for caller in (services, targets)),
        services.may("elbv2.add_tags", **arns, Tags=team),
        services.may("elbv2.remove_tags", **arns, TagKeys=["team"]),
        services.may("ec2.create_tags", Resources=[own], Tags=team),
        services.may("ec2.delete_tags", Resources=[own], Tags=[{"Key": "team"}]),
        services.may("elbv2.modify_load_balancer_attributes", **balancer, Attributes=zones),
        services.may("elbv2.modify_target_group", **group, HealthyThresholdCount=3),
        services.may("elbv2.modify_listener", **listener, Port=444),
        services.may("elbv2.delete_listener", **listener),
        services.may("elbv2.delete_load_balancer", **balancer),
        services.may("elbv2.delete_target_group", **group),
        services.may("ec2.delete_security_group", GroupId=own),
    }


@pytest.mark.parametrize(
    ("parameters", "allowed"),
    [
        ({}, None),
        ({"SharedBackendGroup": "all"}, None),
        ({"ExternalServices": True, "Mode": "observe"}, None),
        ({"ExternalServices": True}, "service"),
        ({"ExternalServices": True, "ExternalClusterName": "other"}, "elsewhere"),
    ],
    ids=str,
)
def test_only_what_is_tagged_for_an_external_service_can_be_made_and_changed(
    aws, cluster, deploy, parameters, allowed
):
    stack = deploy(cluster, **parameters)
    caller = Caller.function(aws, stack, "service-changed")
    for name, tags in (
        ("service", EXTERNAL | {"elbow/names": "second"}),
        ("ingress", INGRESS),
        ("elsewhere", EXTERNAL | ELSEWHERE),
    ):
        assert making(caller, cluster, f"new-{name}", tags) == {name == allowed}, name
        assert changing(aws, stack, cluster, name, tags) == {name == allowed}, name


def test_an_ingress_is_safe_even_with_the_clusters_tag(aws, cluster, deploy):
    stack = deploy(cluster, ExternalServices=True)
    assert changing(aws, stack, cluster, "ingress", INGRESS | OURS) == {False}
    for name, tags in (("ingress", INGRESS), ("service", EXTERNAL), ("pods", {"Name": "pods"})):
        opening = rule(cluster.add_group(name, name, tags))
        for function in ("service-changed", "instance-launched"):
            caller, allowed = Caller.function(aws, stack, function), name != "ingress"
            assert caller.may("ec2.authorize_security_group_ingress", **opening) == allowed
            assert caller.may("ec2.revoke_security_group_ingress", **opening) == allowed


def test_an_application_load_balancer_is_safe_even_with_a_services_tags(aws, cluster, deploy):
    role = Caller.function(aws, deploy(cluster, ExternalServices=True), "service-changed").role
    keys = {f"aws:{of}Tag/{k}": v for of in ("Request", "Resource") for k, v in EXTERNAL.items()}
    for kind in ("app", "net"):
        for action, path in (
            ("CreateLoadBalancer", f"loadbalancer/{kind}/web/*"),
            ("DeleteLoadBalancer", f"loadbalancer/{kind}/web/1"),
            ("DeleteListener", f"listener/{kind}/web/1/2"),
        ):
            request = Request(
                f"elasticloadbalancing:{action}", arn("elasticloadbalancing", path), keys
            )
            assert role.allows(request) == (kind == "net"), request


def test_tags_of_ownership_are_set_only_at_creation(aws, cluster, deploy):
    caller = Caller.function(aws, deploy(cluster, ExternalServices=True), "service-changed")
    for name, tags, keys in (
        ("external", EXTERNAL, [*EXTERNAL | BACKEND | OURS, "KubernetesCluster"]),
        ("a" + "0" * 31, OURS, [*EXTERNAL | BACKEND, "Service.K8s.AWS/stack"]),
    ):
        parts = network(cluster, name, f"k8s-{name[:8]}", tags)
        arns, group = (
            [a for part in parts for a in part.values()],
            cluster.add_group(name, name, tags),
        )
        aws.elbv2.add_tags(ResourceArns=arns, Tags=pairs(tags))
        for key in (*keys, "team"):
            added = pairs({key: CLUSTER})
            verdicts = {
                caller.may("ec2.create_tags", Resources=[group], Tags=added),
                caller.may("ec2.delete_tags", Resources=[group], Tags=[{"Key": key}]),
                *(caller.may("elbv2.add_tags", ResourceArns=[a], Tags=added) for a in arns),
                *(caller.may("elbv2.remove_tags", ResourceArns=[a], TagKeys=[key]) for a in arns),
            }
            assert verdicts == {key == "team"}, (name, key)
    assert not caller.may("ec2.delete_tags", Resources=[cluster.resource("sg:external")])


def test_an_external_service_may_have_any_name_but_one_like_the_api_servers(aws, cluster, deploy):
    stack = deploy(cluster, ExternalServices=True)
    caller = Caller.function(aws, stack, "service-changed")
    assert making(caller, cluster, "api-gateway", EXTERNAL) == {True}
    assert changing(aws, stack, cluster, "api-adopted-public", EXTERNAL) == {True}

    new = {"Type": "network", "Subnets": [cluster.resource("subnet:public-a")]}
    for name, tags in (("api-prod-u6namk", EXTERNAL), ("api-prod", OURS)):
        assert not caller.may("elbv2.create_load_balancer", Name=name, Tags=pairs(tags), **new)

    balancer, _listener, group = network(cluster, "api-prod", "tcp-prod", OURS)
    port = {"Protocol": "TCP", "Port": 22, "DefaultActions": [{"Type": "forward", **group}]}
    assert not caller.may("elbv2.create_listener", **balancer, **port, Tags=pairs(EXTERNAL))
    assert not caller.may("elbv2.add_tags", ResourceArns=[*balancer.values()], Tags=pairs(EXTERNAL))
    assert not caller.may("elbv2.delete_load_balancer", **balancer)


@pytest.mark.parametrize(
    ("parameters", "on"),
    [
        ({}, False),
        ({"SharedBackendGroup": "none"}, False),
        ({"SharedBackendGroup": "all"}, True),
        ({"ExternalServices": True}, True),
    ],
    ids=str,
)
def test_service_changed_makes_the_backend_group_and_teardown_deletes_it(
    aws, cluster, deploy, parameters, on
):
    stack = deploy(cluster, **parameters)
    services = Caller.function(aws, stack, "service-changed")
    writer = Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")
    for name, tags, allowed in (
        ("ours", BACKEND, on),
        ("theirs", BACKEND | ELSEWHERE, False),
    ):
        assert may_make_group(services, cluster, f"new-{name}", tags) == allowed
        group = cluster.add_group(name, name, tags)
        assert not services.may("ec2.delete_security_group", GroupId=group)
        assert writer.may("ec2.delete_security_group", GroupId=group) == allowed


@pytest.mark.parametrize("external", [False, True])
def test_teardown_removes_what_external_services_have_and_no_ingress(
    aws, cluster, deploy, external
):
    stack = deploy(cluster, ExternalServices=external, ExternalClusterName="other")
    writer = Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")
    for name, tags, allowed in (
        ("service", EXTERNAL | ELSEWHERE, external),
        ("ingress", INGRESS | ELSEWHERE, False),
        ("another-cluster", EXTERNAL, False),
    ):
        balancer, _listener, group = network(cluster, name, name, tags)
        assert writer.may("elbv2.delete_load_balancer", **balancer) == allowed
        assert writer.may("elbv2.delete_target_group", **group) == allowed
        own = cluster.add_group(name, name, tags)
        assert writer.may("ec2.delete_security_group", GroupId=own) == allowed


@pytest.mark.parametrize("external", [False, True])
def test_interfaces_can_be_read_only_for_external_services(aws, cluster, deploy, external):
    stack = deploy(cluster, ExternalServices=external, SharedBackendGroup="all", Mode="observe")
    callers = {name: Caller.function(aws, stack, name) for name in FUNCTIONS}
    callers["cli"] = Caller.with_policies(aws, stack, "CliReadPolicy")
    readers = {name for name, c in callers.items() if c.may("ec2.describe_network_interfaces")}
    # sweep needs them for the watch.
    expected = {"service-changed", "ingress-changed", "instance-launched", "sweep", "cli"}
    assert readers == (expected if external else set())


def test_the_cluster_reaches_the_pods_queue_only_through_the_bus(aws, cluster, deploy):
    stack = deploy(cluster, ExternalServices=True)
    stack.pause()
    message = {"QueueUrl": stack.queue_url("pod"), "MessageBody": "{}"}
    everything = [{"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}]
    masters = Caller.new_role(aws, "masters", everything, [stack.outputs["ClusterDenyPolicyArn"]])
    relay = Caller.with_policies(aws, stack, "RelayPolicy")
    assert not masters.may("sqs.send_message", **message)
    assert not relay.may("sqs.send_message", **message)
    entry = {"Source": "elbow.relay", "DetailType": "Pod Targets Changed", "Detail": "{}"}
    entry["EventBusName"] = stack.outputs["EventBusName"]
    assert relay.may("events.put_events", Entries=[entry])
    assert Caller.with_policies(aws, stack, "CliWritePolicy").may("sqs.send_message", **message)


# Ingresses


def application(cluster, name, tags):
    """The ARNs of a new Application Load Balancer, and of its listener, rule and target group."""
    elbv2, tagged = cluster.aws.elbv2, {"Tags": pairs(tags)}
    port = {"Protocol": "HTTP", "Port": 80, **tagged}
    subnets = [cluster.resource(f"subnet:public-{zone}") for zone in "ab"]
    made = elbv2.create_load_balancer(Name=name, Subnets=subnets, **tagged)
    balancer = {"LoadBalancerArn": made["LoadBalancers"][0]["LoadBalancerArn"]}
    made = elbv2.create_target_group(Name=name, VpcId=cluster.vpc_id, **port)
    group = {"TargetGroupArn": made["TargetGroups"][0]["TargetGroupArn"]}
    forward = [{"Type": "forward", **group}]
    made = elbv2.create_listener(**balancer, **port, DefaultActions=forward)
    listener = {"ListenerArn": made["Listeners"][0]["ListenerArn"]}
    made = elbv2.create_rule(**listener, Priority=1, Conditions=ANY_PATH, Actions=forward, **tagged)
    return balancer, listener, {"RuleArn": made["Rules"][0]["RuleArn"]}, group


def changing_an_ingress(caller, cluster, name, tags):
    """The verdicts on making another like it, and on changing and deleting each of its parts."""
    balancer, listener, first, group = application(cluster, name, tags)
    own, team = cluster.add_group(name, name, tags), pairs({"team": "shop"})
    subnets = [cluster.resource(f"subnet:public-{zone}") for zone in "ab"]
    new = {"Name": f"{name}-2", "Tags": pairs(tags)}
    second = {"Priority": 2, "Conditions": ANY_PATH, "Actions": [{"Type": "forward", **group}]}
    node = [{"Id": cluster.machines["node-1"].instance_id}]
    return {
        may_make_group(caller, cluster, f"{name}-2", tags),
        caller.may("elbv2.create_load_balancer", **new, Subnets=subnets),
        caller.may(
            "elbv2.create_target_group", **new, VpcId=cluster.vpc_id, Protocol="HTTP", Port=80
        ),
        caller.may("elbv2.create_rule", **listener, **second, Tags=pairs(tags)),
        caller.may("elbv2.register_targets", **group, Targets=node),
        caller.may("elbv2.add_tags", ResourceArns=[*balancer.values()], Tags=team),
        caller.may("ec2.create_tags", Resources=[own], Tags=team),
        caller.may("elbv2.modify_rule", **first, Conditions=ANY_PATH),
        caller.may("elbv2.modify_listener", **listener, Port=81),
        caller.may("elbv2.delete_rule", **first),
        caller.may("elbv2.delete_listener", **listener),
        caller.may("elbv2.delete_load_balancer", **balancer),
        caller.may("elbv2.delete_target_group", **group),
        caller.may("ec2.delete_security_group", GroupId=own),
    }


@pytest.mark.parametrize(
    ("parameters", "allowed"),
    [
        ({}, None),
        ({"Ingresses": True, "Mode": "observe"}, None),
        ({"Ingresses": True}, "ingress"),
        ({"Ingresses": True, "ExternalClusterName": "other"}, "elsewhere"),
    ],
    ids=str,
)
def test_only_what_is_tagged_for_an_ingress_can_be_made_and_changed(
    aws, cluster, deploy, parameters, allowed
):
    caller = Caller.function(aws, deploy(cluster, **parameters), "ingress-changed")
    for name, tags in (
        ("ingress", INGRESS),
        ("service", EXTERNAL),
        ("elsewhere", INGRESS | ELSEWHERE),
    ):
        assert changing_an_ingress(caller, cluster, f"k8s-{name}", tags) == {name == allowed}, name


def test_services_and_ingresses_cannot_change_each_others(aws, cluster, deploy):
    stack = deploy(cluster, ExternalServices=True, Ingresses=True)
    services, ingresses, targets = (
        Caller.function(aws, stack, each)
        for each in ("service-changed", "ingress-changed", "instance-launched")
    )
    balancer, listener, first, group = application(cluster, "k8s-shop", INGRESS | OURS)
    node = [{"Id": cluster.machines["node-1"].instance_id}]
    assert not services.may("elbv2.register_targets", **group, Targets=node)
    assert not services.may("elbv2.delete_rule", **first)
    assert not services.may("elbv2.delete_listener", **listener)
    assert not services.may("elbv2.delete_load_balancer", **balancer)
    assert targets.may("elbv2.register_targets", **group, Targets=node)

    for name, tags in (("k8s-external", EXTERNAL), ("a" + "0" * 31, OURS), ("api-prod", OURS)):
        balancer, listener, group = network(cluster, name, f"k8s-{name[:8]}", tags)
        assert not ingresses.may("elbv2.register_targets", **group, Targets=node)
        assert not ingresses.may("elbv2.delete_listener", **listener)
        assert not ingresses.may("elbv2.delete_load_balancer", **balancer)

    for name, tags, owner in (("ingress", INGRESS, ingresses), ("service", EXTERNAL, services)):
        opening = rule(cluster.add_group(name, name, tags))
        for caller in (services, ingresses):
            may = caller.may("ec2.authorize_security_group_ingress", **opening)
            assert may == (caller is owner), name


def test_an_untagged_rule_is_judged_by_its_load_balancers_name(aws, cluster, deploy):
    caller = Caller.function(aws, deploy(cluster, Ingresses=True), "ingress-changed")
    for name, allowed in (("k8s-shop", True), ("shop", False)):
        _, listener, first, _ = application(cluster, name, {"team": "shop"})
        assert caller.may("elbv2.delete_rule", **first) == allowed
        assert caller.may("elbv2.delete_listener", **listener) == allowed


@pytest.mark.parametrize("public", ["none", "shop/*"])
def test_with_no_public_services_no_ingress_can_be_made_public(aws, cluster, deploy, public):
    stack = deploy(cluster, Ingresses=True, PublicServices=public)
    caller = Caller.function(aws, stack, "ingress-changed")
    subnets = [cluster.resource(f"subnet:public-{zone}") for zone in "ab"]
    for name, scheme in (("outer", "internet-facing"), ("inner", "internal")):
        new = {"Name": name, "Scheme": scheme, "Subnets": subnets, "Tags": pairs(INGRESS)}
        allowed = scheme == "internal" or public != "none"
        assert caller.may("elbv2.create_load_balancer", **new) == allowed


@pytest.mark.parametrize("served", [False, True])
def test_teardown_removes_what_ingresses_have_only_if_they_are_served(aws, cluster, deploy, served):
    stack = deploy(cluster, Ingresses=served)
    writer = Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")
    for name, tags, allowed in (("ours", INGRESS, served), ("theirs", INGRESS | ELSEWHERE, False)):
        balancer, _listener, _rule, group = application(cluster, name, tags)
        assert writer.may("elbv2.delete_load_balancer", **balancer) == allowed
        assert writer.may("elbv2.delete_target_group", **group) == allowed
        own = cluster.add_group(name, name, tags)
        assert writer.may("ec2.delete_security_group", GroupId=own) == allowed


# The CLI. `Cli.use` holds every command in the other tests to these two policies.


def test_the_clis_policy_for_reading_changes_nothing(aws, cluster, stack):
    reader = Caller.with_policies(aws, stack, "CliReadPolicy")
    bus, table = stack.outputs["EventBusName"], stack.outputs["TableName"]
    key = {"pk": {"S": "api"}, "sk": {"S": "api"}}
    assert reader.may("dynamodb.get_item", TableName=table, Key=key)
    assert reader.may("autoscaling.describe_auto_scaling_groups")
    assert not reader.may("dynamodb.put_item", TableName=table, Item=key)
    assert not reader.may("events.put_events", **iam_targets.events(bus, "elbow.admin"))
    assert not reader.may("sqs.receive_message", QueueUrl=stack.outputs["DeadLetterQueueUrl"])
    assert not reader.may("elb.delete_load_balancer", **classic(cluster, "web", OURS))


@either_tag
def test_the_clis_policy_for_writing_only_removes_the_clusters_own(aws, cluster, stack, ours):
    writer = Caller.with_policies(aws, stack, "CliReadPolicy", "CliWritePolicy")
    assert writer.may("elb.delete_load_balancer", **classic(cluster, "ours", ours))
    assert not writer.may("elb.delete_load_balancer", **classic(cluster, "theirs", THEIRS))
    assert not writer.may("elb.create_load_balancer", **iam_targets.new_classic(cluster, "b", OURS))
    opening = rule(cluster.resource("sg:nodes"))
    assert not writer.may("ec2.authorize_security_group_ingress", **opening)
    bus = stack.outputs["EventBusName"]
    assert not writer.may("events.put_events", **iam_targets.events(bus, "elbow.relay"))


@pytest.mark.parametrize("kind", ["Classic", "Network"])
def test_the_clis_policies_suffice_to_tear_down_load_balancers_with_groups(
    aws, cluster, deploy, elbow, kind
):
    story = Story(aws, cluster, deploy(cluster, NlbSecurityGroups=True))
    story.list_nodes("node-1")
    before = read_back(cluster)["security_groups"]
    web = events.service("web", None, {"type": "nlb"})
    made = story.play(events.service_changed(web), events.sample_manifest(kind))
    assert len(made["security_groups"]) == len(before) + 2

    elbow.use(story.stack)
    elbow("teardown --force --yes")

    assert read_back(cluster)["security_groups"] == before
    assert {call.token for call in aws.history if call.caller == "cli"} == {
        iam_identity.with_policies("elbow", "CliReadPolicy", "CliWritePolicy")
    }
