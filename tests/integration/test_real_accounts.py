"""What a real account, and kops, need of the programs. The strict model has the rest."""

import boto3
import pytest

from harness import events
from harness.cli import kops_documents
from harness.local_aws import read_back
from harness.story import texts


def target_groups(aws):
    return {group["TargetGroupArn"] for group in aws.elbv2.describe_target_groups()["TargetGroups"]}


@pytest.fixture
def hold_target_groups(aws, cluster):
    def hold():
        scaling = boto3.client("autoscaling", "us-east-1", endpoint_url=aws.ec2.meta.endpoint_url)
        scaling.create_launch_configuration(
            LaunchConfigurationName="masters", ImageId="ami-12345678", InstanceType="m5.large"
        )
        scaling.create_auto_scaling_group(
            AutoScalingGroupName="masters",
            LaunchConfigurationName="masters",
            MinSize=0,
            MaxSize=1,
            VPCZoneIdentifier=cluster.resource("subnet:private-c"),
            TargetGroupARNs=list(target_groups(aws)),
        )
        return target_groups(aws)

    return hold


def test_nothing_deletes_a_held_target_group(aws, stack, story, elbow, hold_target_groups):
    web = events.service("web", None, {"type": "nlb"})
    story.apply(web)
    story.play(events.sample_manifest("Network"))
    held = hold_target_groups()

    story.play(events.service_changed(web, "DELETED"))
    assert story.result(web)["outcome"] == "deleted"
    assert "Auto Scaling group masters holds it" in texts(story.result(web), "warning")
    story.sweep()

    elbow.use(stack)
    assert "masters holds it" in elbow("teardown --force --yes").out
    assert aws.elbv2.describe_load_balancers()["LoadBalancers"] == []
    assert target_groups(aws) == held


def test_a_forgotten_api_load_balancer_is_left_alone(aws, cluster, stack, story, elbow):
    elbow.use(stack)
    elbow.write("cluster.yaml", *kops_documents())
    elbow("apply -f cluster.yaml --wait")
    elbow("forget api", "no\n", status=1)
    assert elbow("status -o json").json()["balancers"]

    before = read_back(cluster)
    assert elbow("forget api --yes -o json").json() == {"forgotten": "api"}
    assert elbow("status -o json").json()["balancers"] == []
    assert story.sweep() == before
    assert "knows no api" in str(elbow("forget api --yes", status=1))


def test_a_forgotten_service_is_adopted_again_by_its_next_event(cluster, stack, story, elbow):
    elbow.use(stack)
    story.apply(web := events.service("web"))
    before = read_back(cluster)
    elbow("forget web --yes")
    assert story.sweep() == before

    assert story.play(events.service_changed(web)) == before
    assert elbow("status web -o json").json()["origin"] == "adopted"


def test_doctor_finds_a_missing_legacy_cluster_tag(aws, cluster, elbow):
    elbow.use_no_stack(cluster)
    aws.ec2.create_tags(
        Resources=[cluster.machines["node-1"].instance_id],
        Tags=[{"Key": "KubernetesCluster", "Value": cluster.cluster}],
    )
    assert "LegacyClusterTag=auto" in elbow("doctor", ELBOW_LEGACY_CLUSTER_TAG="false").out
    assert "LegacyClusterTag" not in elbow("doctor").out
    assert "LegacyClusterTag" not in elbow("doctor", ELBOW_LEGACY_CLUSTER_TAG="true").out
