"""Whatever the relay's source says, elbow changes only what is the cluster's."""

import json

import pytest

from harness import FUNCTIONS, events
from harness.local_aws import read_back
from harness.stack import FunctionError
from harness.story import Story, ingress, texts
from rig.vpc import Vpc


def expect_refusal(story, service, reason):
    before = read_back(story.cluster)
    assert story.play(events.service_changed(service)) == before
    assert story.result(service)["outcome"] == "refused"
    assert reason in texts(story.result(service))
    assert story.aws.writes() == []


def test_pod_cidrs_that_overlap_the_vpc_get_no_route(aws, cluster, deploy):
    story = Story(aws, cluster, deploy(cluster, PodCidrs="10.0.0.0/8"))

    story.list_nodes("node-1")

    assert "overlaps the VPC's 10.0.0.0/16" in texts(story.result(story.nodes["node-1"]))
    assert aws.writes() == []


def test_an_instance_of_another_cluster_or_vpc_gets_no_traffic(aws, cluster, story):
    story.apply(events.service("classic", {80: 30080}))
    story.apply(events.service("net", {80: 30081}, {"type": "nlb"}))
    theirs = {"KubernetesCluster": "other", "kubernetes.io/cluster/other": "owned"}
    neighbour = cluster.launch("neighbour", group="theirs", tags=theirs)
    aws.ec2.delete_tags(Resources=[neighbour.instance_id], Tags=[{"Key": cluster.cluster_tag}])
    elsewhere = Vpc(aws, cluster.cluster).launch("elsewhere", pod_cidr="10.244.9.0/24")
    elsewhere.node["metadata"]["name"] = "elsewhere"
    before = read_back(cluster)

    for machine in (neighbour, elsewhere):
        assert story.tell_node(node := events.node(machine)) == before
        assert "no instance for this Node" in texts(story.result(node))
        assert aws.writes() == []
    story.expect_no_drift()


def test_a_subnet_or_group_of_another_vpc_is_refused(aws, cluster, story):
    other = Vpc(aws, cluster.cluster)
    subnet, group = other.resource("subnet:public-a"), other.resource("sg:nodes")
    for key, value in (
        ("subnets", subnet),
        ("security-groups", group),
        ("extra-security-groups", group),
    ):
        expect_refusal(story, events.service("web", None, {key: value}), value)


@pytest.mark.parametrize("name", ["sg:masters", "sg:nodes"])
def test_naming_an_instances_group_revokes_none_of_its_rules(aws, cluster, story, name):
    group = cluster.resource(name)
    everything = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
    for admitting in {group, cluster.resource("sg:nodes")}:  # as kops makes them
        aws.ec2.authorize_security_group_ingress(GroupId=admitting, IpPermissions=[everything])
    before, web = read_back(cluster), events.service("web", None, {"security-groups": group})

    assert f"all {name}" in ingress(story.play(events.service_changed(web)), name)
    assert story.play(events.service_changed(web, "DELETED")) == before


def test_an_annotation_cannot_set_an_ownership_tag(story):
    for key in (
        "kubernetes.io/cluster/other",
        story.cluster.cluster_tag,
        "kubernetes.io/service-name",
        "KubernetesCluster",
    ):
        service = events.service("web", None, {"additional-resource-tags": f"{key}=mine"})
        expect_refusal(story, service, "records who owns a resource")


def test_a_service_cannot_pass_its_load_balancer_off_as_the_apis(cluster, story):
    disguise = {"type": "nlb", "additional-resource-tags": f"Name=api.{cluster.cluster}"}
    expect_refusal(story, events.service("web", None, disguise), "marks the API server's")


@pytest.mark.parametrize("tag", ["kubernetes.io/cluster/other", "this cluster's"])
def test_a_uid_that_names_someone_elses_load_balancer_cannot_touch_it(aws, cluster, story, tag):
    web, own = events.service(), tag == "this cluster's"
    tags = {
        cluster.cluster_tag if own else tag: "owned",
        "kubernetes.io/service-name": "bank/payments" if own else "default/web",
    }
    aws.elb.create_load_balancer(
        LoadBalancerName=events.balancer_name(web),
        Listeners=[{"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 8443}],
        Subnets=[cluster.resource("subnet:public-a")],
        SecurityGroups=[cluster.resource("sg:theirs")],
        Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
    )
    before = read_back(cluster)

    expect_refusal(story, web, "elbow leaves it alone")

    assert story.play(events.service_changed(web, "DELETED")) == before
    assert story.sweep() == before


def test_the_relay_cannot_speak_for_an_administrator_or_for_aws(aws, cluster, stack, story):
    story.apply(events.service())
    before = story.play(events.sample("api-load-balancer.applied"))
    forgeries = {
        "api-load-balancer": events.sample("api-load-balancer.deleted"),
        "sweep": events.sample("sweep.removal-approved"),
        "instance-launched": events.spot_notice(cluster.machines["node-1"].instance_id),
    }
    for function, event in forgeries.items():
        event["source"] = "elbow.relay"
        assert story.play(event) == before
        assert aws.calls == []
        # A function would not take it even if a rule did.
        with pytest.raises(FunctionError, match="takes no event with source"):
            stack.invoke(function, event)


def test_an_epoch_in_the_future_cannot_make_honest_events_stale(stack, story):
    far = 4_000_000_000_000
    with pytest.raises(FunctionError, match="ahead of the clock"):
        stack.invoke("service-changed", events.service_changed(events.service(), "DELETED", far))
    with pytest.raises(FunctionError, match="ahead of the clock"):
        stack.invoke("sweep", events.snapshot([], [], far))

    assert story.apply(events.service())["instances"] == ["node-1", "node-2"]


def test_wildcards_in_users_text_match_nothing_and_reach_no_filter(aws, cluster, story):
    for pattern in ("*", "public-?", "subnet-*"):
        service = events.service("web", None, {"subnets": pattern})
        expect_refusal(story, service, pattern)
    expect_refusal(story, events.service("web", None, {"security-groups": "sg-*"}), "sg-*")
    machine = cluster.add_node()
    machine.node["spec"]["providerID"] = "aws:///us-east-1a/i-*"
    story.tell_node(events.node(machine))
    assert aws.writes() == []

    balancer = story.apply(events.service("web", None, {"target-node-labels": "topology*=us-*"}))

    assert balancer["instances"] == []
    filters = {
        value
        for call in aws.history
        for name, value in call.parameters.items()
        if name.startswith("Filter.") and ".Value." in name
    }
    assert filters == {cluster.vpc_id, cluster.cluster_tag, "KubernetesCluster"}


def test_users_text_cannot_forge_a_log_line_or_steer_a_terminal(stack, story):
    text = 'x"}\n{"message":"write","key":"forged"}\x1b[2J'
    web = events.service("web", None, {"backend-protocol": text, text: "1"})

    story.play(events.service_changed(web))

    said = texts(story.result(web)) + texts(story.result(web), "warning")
    assert "forged" in said
    assert "\x1b" not in said
    lines = [line for function in FUNCTIONS for line in stack.logs(function)]
    assert "forged" in json.dumps(lines)
    assert [line for line in lines if "text" in line or line.get("key") == "forged"] == []


def test_a_services_text_cannot_break_or_reverse_a_line_of_the_log(cluster, stack, story):
    logging = {
        "access-log-enabled": "true",
        "access-log-s3-bucket-name": cluster.resource("bucket:logs"),
        "access-log-s3-bucket-prefix": "one\u2028two\u2029three\u202efour\u2066five",
    }
    story.play(events.service_changed(events.service("web", None, logging)))

    log = stack.site.log("service-changed").read_text()
    assert "three" in log
    assert log.replace("\n", "").isprintable()
