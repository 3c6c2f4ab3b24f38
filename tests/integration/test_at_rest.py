"""A cluster in which nothing changes costs almost nothing, and is still kept right."""

import json

import pytest

from harness import events, kubectl
from harness.local_aws import read_back
from harness.process import wait_for
from rig.kube import service_path

WEB = {"ports": [{"port": 80}]}


def table_writes(aws):
    return [call for call in aws.calls if call.service == "dynamodb" and call.mutating]


def epochs(stack):
    """Of each of the relay's listings so far. Only a full one has a new epoch."""
    listings = (line for line in stack.logs("relay") if line.get("message") == "listed the cluster")
    return [line["epoch"] for line in listings]


def wait_for_listings(stack, relay, count):
    wanted = len(epochs(stack)) + count
    wait_for("more listings", lambda: len(epochs(stack)) >= wanted)
    relay.wait_until_answered()


@pytest.fixture
def served(deploy, world, start_relay):
    """A stack and its relay, once the relay's listings have become digests."""
    world.add_nodes({"node-1": {}, "node-2": {}})
    stack = deploy(world)
    relay = start_relay(stack, ELBOW_SNAPSHOT_SECONDS="8")
    world.apply({"web": WEB, "wrong": WEB | {"annotations": {"interal": "true"}}})
    kubectl.wait_for_hostname(world.kube, "web")
    wait_for("a digest", lambda: len(epochs(stack)) > len(set(epochs(stack))), 180)
    relay.wait_until_answered()
    return stack, relay


def test_a_listing_that_finds_nothing_sends_one_event(aws, served):
    stack, relay = served
    before = relay.metrics()
    aws.calls.clear()

    wait_for_listings(stack, relay, 2)

    after = relay.metrics()
    listings = after["listings_total"] - before["listings_total"]
    assert after["published_total"] - before["published_total"] <= listings + 1
    assert len(set(epochs(stack)[-3:])) == 1
    assert len(table_writes(aws)) <= 10 * (listings + 1)
    assert aws.writes() == []


def test_a_digest_heals_what_the_table_has_lost(aws, world, served):
    stack, relay = served
    before, epoch = read_back(world), epochs(stack)[-1]
    for item in stack.items():
        if item["pk"]["S"] == "service":
            key = {name: item[name] for name in ("pk", "sk")}
            aws.site.client("dynamodb").delete_item(TableName=stack.outputs["TableName"], Key=key)

    wait_for("a full listing", lambda: epochs(stack)[-1] > epoch)
    wait_for("the Services", lambda: sum(i["pk"]["S"] == "service" for i in stack.items()) == 2)
    relay.wait_until_answered()
    assert read_back(world) == before


def test_a_listing_puts_back_a_hostname_that_someone_took_away(world, served):
    stack, _ = served
    hostname, epoch = kubectl.hostname(world.kube, "web"), epochs(stack)[-1]
    emptied = {"status": {"loadBalancer": {"ingress": None}}}

    world.kube.call("PATCH", f"{service_path('web')}/status", emptied)

    assert kubectl.wait_for_hostname(world.kube, "web") == hostname
    assert epochs(stack)[-1] == epoch


def test_nothing_is_written_for_another_teams_instance(aws, cluster, story):
    story.apply(events.service())
    stranger = cluster.launch("stranger").instance_id
    aws.ec2.delete_tags(Resources=[stranger], Tags=[{"Key": cluster.cluster_tag}])

    story.play(
        *(events.instance_state(stranger, state) for state in ("running", "terminated")),
        events.spot_notice(stranger),
    )

    assert table_writes(aws) == []
    assert "Query" not in [call.action for call in aws.calls]


def test_a_sweep_that_finds_nothing_is_shown_without_a_write_to_the_state(stack, story, elbow):
    def row():
        [found] = elbow("status -o json").json()["balancers"]
        return found

    def state():
        [item] = (item for item in stack.items() if item["pk"]["S"] == "balancer")
        return json.loads(item["body"]["S"])

    elbow.use(stack)
    story.apply(events.service())
    story.sweep()
    shown, stored = row(), state()

    story.sweep()

    assert row()["checkedAt"] > shown["checkedAt"]
    assert row()["health"]["checkedAt"] == row()["checkedAt"]
    assert state() == stored
