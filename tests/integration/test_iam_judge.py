"""The local AWS's IAM: whom it judges, by which keys, and how it answers."""

import json

import pytest
from botocore.exceptions import ClientError

from harness import FUNCTIONS, events, iam_identity, iam_targets, template
from harness.iam_caller import Caller
from harness.story import texts
from rig import RigError


def role_with(aws, statement):
    return Caller.new_role(aws, "test", [statement])


def test_every_call_of_a_function_is_judged_by_its_own_role(aws, stack, story):
    story.apply(events.service("web"))
    story.play(events.sample("api-load-balancer.applied"), events.sample("ingress-changed.added"))
    roles = {f: stack.resources[template.logical_id(f, "Role")] for f in FUNCTIONS}
    assert {(call.caller, call.token) for call in aws.history} == {
        (function, iam_identity.of_role(role)) for function, role in roles.items()
    }


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("aws:RequestTag", "aws:RequestTags"), (":loadbalancer/*", ":load-balancer/*")],
)
def test_a_mistake_in_the_template_stops_a_function(
    aws, cluster, deploy, monkeypatch, right, wrong
):
    mistaken = json.loads(json.dumps(template.expanded()).replace(right, wrong))
    monkeypatch.setattr(template, "expanded", lambda: mistaken)
    stack = deploy(cluster)
    stack.play(*events.listing([], [events.node(cluster.machines["node-1"])]))
    stack.pause()

    stack.invoke_batch("service-changed", events.service_changed(events.service("web")))

    assert "is not authorized to perform" in texts(stack.results()[-1])
    assert aws.elb.describe_load_balancers()["LoadBalancerDescriptions"] == []
    with pytest.raises(RigError, match="IAM denied these calls"):
        aws.expect_no_denials()


def test_a_call_has_only_the_keys_that_aws_lists_for_its_action(aws, cluster):
    in_vpc = {"ArnLike": {"ec2:Vpc": f"arn:aws:ec2:*:*:vpc/{cluster.vpc_id}"}}
    caller = role_with(
        aws, {"Effect": "Allow", "Action": "ec2:*", "Resource": "*", "Condition": in_vpc}
    )
    tags = {"Resources": [cluster.resource("sg:edge")], "Tags": [{"Key": "team", "Value": "a"}]}
    assert caller.may("ec2.create_tags", **tags)
    assert not caller.may("ec2.delete_tags", **tags)


def test_tags_on_a_new_resource_need_the_permission_to_tag(aws, cluster):
    action = "elasticloadbalancing:CreateLoadBalancer"
    caller = role_with(aws, {"Effect": "Allow", "Action": action, "Resource": "*"})
    request = iam_targets.new_classic(cluster, "web", {})
    assert not caller.may("elb.create_load_balancer", **request)
    del request["Tags"]
    assert caller.may("elb.create_load_balancer", **request)


def answer(call, **request):
    with pytest.raises(ClientError) as raised:
        call(**request)
    response = raised.value.response
    return response["ResponseMetadata"]["HTTPStatusCode"], response["Error"]["Code"]


def test_a_denial_has_the_services_own_code(aws):
    client = role_with(aws, {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}).client
    assert answer(client("ec2").describe_subnets) == (403, "UnauthorizedOperation")
    assert answer(client("elb").describe_load_balancers) == (403, "AccessDenied")
    assert answer(client("dynamodb").scan, TableName="table") == (403, "AccessDeniedException")
    assert len(aws.iam.take_denials()) == 3


@pytest.mark.parametrize("denying", [False, True])
def test_what_is_gone_is_denied_or_not_found_and_neither_fails_a_test(aws, stack, denying):
    aws.iam.deny_what_is_gone = denying
    client = Caller.function(aws, stack, "service-changed").client
    answers = [
        answer(client("ec2").delete_security_group, GroupId="sg-0123456789abcdef0"),
        answer(client("elb").add_tags, LoadBalancerNames=["gone"], Tags=[{"Key": "team"}]),
    ]
    denied = ["UnauthorizedOperation", "AccessDenied"]
    not_found = ["InvalidGroup.NotFound", "LoadBalancerNotFound"]
    assert [code for _status, code in answers] == (denied if denying else not_found)
    assert aws.iam.take_denials() == []

    sweep = Caller.function(aws, stack, "sweep")
    assert not sweep.may("ec2.delete_security_group", GroupId="sg-0123456789abcdef0")
