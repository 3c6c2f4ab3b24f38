"""The queues refuse other readers, even one whose own policy allows every queue."""

import json

import pytest

from harness import ACCOUNT, FUNCTIONS, template
from harness.iam_caller import Caller
from harness.iam_requests import Request, queue_arn

ROLE = f"arn:aws:iam::{ACCOUNT}:role/"
OWN = {template.logical_id(function, "QueueUrl") for function in FUNCTIONS}
STATUS, DEAD_LETTERS = "StatusQueueUrl", "DeadLetterQueueUrl"


@pytest.fixture
def readable(aws):
    """The queues that a new role of this name, which is allowed all of SQS, can read."""

    def readable(stack, name):
        allowed = {"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}
        return queues_read(Caller.new_role(aws, name, [allowed]), stack)

    return readable


def queues_read(caller, stack):
    def may_read(url):
        receives = caller.may("sqs.receive_message", QueueUrl=url)
        if not receives:
            assert not caller.may("sqs.delete_message", QueueUrl=url, ReceiptHandle="none")
            assert not caller.may("sqs.purge_queue", QueueUrl=url)
        return receives

    return {name for name in OWN | {STATUS, DEAD_LETTERS} if may_read(stack.outputs[name])}


def test_by_default_the_functions_queues_are_closed(stack, readable):
    assert readable(stack, "masters") == {STATUS, DEAD_LETTERS}


def test_naming_the_relay_closes_the_status_queue(deploy, cluster, readable):
    stack = deploy(cluster, RelayRoleArns=f"{ROLE}old-relay,{ROLE}relay")
    assert readable(stack, "masters") == {DEAD_LETTERS}
    assert readable(stack, "relay") == {STATUS, DEAD_LETTERS}


def test_naming_the_operators_too_closes_every_queue_to_others(deploy, cluster, readable):
    stack = deploy(cluster, RelayRoleArns=f"{ROLE}relay", OperatorArns=f"{ROLE}ci,{ROLE}ops-*")
    assert readable(stack, "masters") == set()
    assert readable(stack, "relay") == {STATUS}
    assert readable(stack, "ops-anna") == OWN | {STATUS, DEAD_LETTERS}


@pytest.mark.parametrize("operators", ["", f"{ROLE}ops"])
def test_lambda_can_poll_each_functions_own_queue_and_no_other(aws, deploy, cluster, operators):
    stack = deploy(cluster, OperatorArns=operators)
    stack.pause()
    for function in FUNCTIONS:
        caller, url = Caller.function(aws, stack, function), stack.queue_url(function)
        assert queues_read(caller, stack) == {template.logical_id(function, "QueueUrl")}
        for action in ("ChangeMessageVisibility", "DeleteMessage", "GetQueueAttributes"):
            assert caller.role.allows(Request(f"sqs:{action}", queue_arn(url)), policy(stack, url))


@pytest.mark.parametrize("operators", ["", f"{ROLE}ops"])
def test_the_pods_queue_is_for_instance_launched_and_operators(aws, deploy, cluster, operators):
    stack = deploy(cluster, ExternalServices=True, OperatorArns=operators)
    stack.pause()
    url, everything = (
        stack.queue_url("pod"),
        {"Effect": "Allow", "Action": "sqs:*", "Resource": "*"},
    )
    callers = {function: Caller.function(aws, stack, function) for function in FUNCTIONS}
    callers |= {name: Caller.new_role(aws, name, [everything]) for name in ("masters", "ops")}
    readers = {name for name, c in callers.items() if c.may("sqs.receive_message", QueueUrl=url)}
    assert readers == ({"instance-launched", "ops"} if operators else {"instance-launched"})
    for action in ("ChangeMessageVisibility", "DeleteMessage", "GetQueueAttributes"):
        request = Request(f"sqs:{action}", queue_arn(url))
        assert callers["instance-launched"].role.allows(request, policy(stack, url))


def test_the_longest_names_fit_in_each_queues_policy(deploy, cluster):
    parameters = template.expanded()["Parameters"]
    longest = {
        name: ROLE.ljust(parameters[name]["MaxLength"], "r")
        for name in ("RelayRoleArns", "OperatorArns")
    }
    stack = deploy(cluster, "s" * 128, Ingresses=True, **longest)
    for queue in stack.queues:
        document = json.loads(policy(stack, stack.queue_url(queue)))
        assert len(json.dumps(document, separators=(",", ":"))) <= 8192, queue


def policy(stack, url):
    answer = stack.site.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
    return answer["Attributes"]["Policy"]
