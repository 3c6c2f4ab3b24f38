"""Where `elbow` finds its settings and credentials, and what it says when it cannot."""

import json

from harness import events
from harness.cli import assert_snapshot

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
PROFILES = """\
[default]
aws_access_key_id = by-default
aws_secret_access_key = dummy
[profile staging]
region = us-east-1
aws_access_key_id = staging
aws_secret_access_key = dummy
[profile admin]
role_arn = arn:aws:iam::123456789012:role/admin
source_profile = staging
"""


def test_the_stack_and_the_environment_give_the_same_settings(aws, cluster, deploy, elbow):
    stack = deploy(cluster, NlbSecurityGroups=True)
    stack.play(*events.listing([], [events.node(cluster.machines["node-1"])]))
    elbow.write("api.yaml", events.service("api", annotations={"type": "nlb"}))
    variables = stack.settings() | {
        "ELBOW_DEAD_LETTER_QUEUE_URL": stack.outputs["DeadLetterQueueUrl"]
    }
    for line in ("plan -f api.yaml", "status -o json"):
        by_flag = elbow(f"{line} --stack elbow", ELBOW_VPC_ID="vpc-0", ELBOW_STACK="overruled")
        assert elbow(line, ELBOW_STACK="elbow").out == by_flag.out
        assert elbow(line, **variables).out == by_flag.out
    assert "create security group" in elbow("--stack elbow plan -f api.yaml").out

    other = {"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}}
    cloudformation = aws.site.client("cloudformation")
    cloudformation.create_stack(StackName="other", TemplateBody=json.dumps(other))
    runs = [elbow(f"status --stack {name}", status=1) for name in ("absent", "other")]
    assert_snapshot("errors-stack", *runs)


def test_a_profile_gives_the_credentials_and_the_region(aws, cluster, elbow):
    elbow.use_no_stack(cluster)
    (elbow.directory / "config").write_text(PROFILES)
    elbow.environment["AWS_CONFIG_FILE"] = str(elbow.directory / "config")

    def caller(line, **variables):
        aws.calls.clear()
        elbow(line, **variables)
        [only] = {call.caller for call in aws.calls}
        return only

    assert caller("doctor") == "cli"
    assert caller("doctor --region us-east-1", **NO_KEYS, AWS_REGION=None) == "by-default"
    assert caller("doctor", **NO_KEYS, AWS_REGION=None, AWS_PROFILE="staging") == "staging"
    assert caller("doctor --profile staging", **NO_KEYS, AWS_REGION=None) == "staging"
    # As in the AWS CLI, the flag wins over keys in the environment, which may be another account's.
    assert caller("doctor --profile staging") == "staging"
    assert caller("doctor", AWS_PROFILE="staging") == "cli"

    aws.calls.clear()
    elbow("doctor --profile admin")
    assert {call.caller for call in aws.calls if call.action == "AssumeRole"} == {"staging"}
    assert {call.caller for call in aws.calls if call.cloud}.isdisjoint({"cli", "staging"})

    aws.calls.clear()
    assert_snapshot("errors-profile", elbow("doctor --profile absent", status=1))
    assert aws.calls == []


def test_errors_say_what_to_do_without_a_backtrace(offline_elbow):
    elbow = offline_elbow
    given = {"ELBOW_CLUSTER_NAME": "demo", "ELBOW_VPC_ID": "vpc-1"}
    runs = [
        elbow("plan", status=1),
        elbow("doctor", status=1, **given, ELBOW_MODE="dry-run", ELBOW_POD_CIDRS="all"),
        elbow("doctor", status=1, **given, AWS_REGION=None, AWS_DEFAULT_REGION=None),
        elbow("doctor", status=1, **given, **NO_KEYS),
        elbow("plan", status=1, **given, KUBECONFIG="absent"),
        elbow("status", status=1, **given),
        elbow("redrive", status=1, **given),
        elbow("check -f absent.yaml", status=1),
        # 2 would mean "there are changes".
        elbow("plan --detailed-exitcod", status=1),
    ]
    assert_snapshot("errors", *runs)

    for line in ("doctor", "status --stack elbow"):
        unreachable = elbow(line, status=1, **given)
        [message] = unreachable.err.splitlines()
        assert message.startswith("error: ")
        assert unreachable.out == ""
