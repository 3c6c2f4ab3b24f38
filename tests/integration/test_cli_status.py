"""`elbow status` tells what the stack knows."""

import json
import re
import time

from harness import events
from harness.cli import assert_snapshot
from harness.faults import Fault
from harness.process import wait_for


def test_it_shows_each_load_balancer_and_the_routes(aws, cluster, stack, elbow):
    elbow.use(stack)
    empty = elbow("status")
    nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
    services = [
        events.service("web"),
        events.service("shop/api", {443: 30443}, {"type": "nlb", "conection-idle-timeout": "9"}),
        events.service("shop/dns", [{"port": 53, "protocol": "UDP", "nodePort": 30053}]),
        events.service("shop/old", {80: 30081}),
    ]
    stack.play(*events.listing(services, nodes))
    stack.play(events.service_changed(services[-1], "DELETED"))
    sqs = aws.site.client("sqs")
    sqs.send_message(QueueUrl=stack.outputs["DeadLetterQueueUrl"], MessageBody="{}")

    aws.calls.clear()
    details = [elbow(f"status {name}") for name in ("web", "shop/api", "shop/dns", "shop/old")]
    assert_snapshot("status", empty, elbow("status"), vpc=cluster)
    assert_snapshot("status-detail", *details, elbow("status shop/none", status=1), vpc=cluster)
    overview = elbow("status -o json").json()
    assert [call.action for call in aws.calls if call.cloud or call.mutating] == []

    by_name = {balancer["name"]: balancer for balancer in overview["balancers"]}
    outcomes = {name: balancer["result"]["outcome"] for name, balancer in by_name.items()}
    assert outcomes == {"default/web": "ready", "shop/api": "ready", "shop/dns": "refused"}
    [web] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    assert by_name["default/web"]["result"]["hostname"] == web["DNSName"]
    assert by_name["default/web"]["targets"] == sorted(i["InstanceId"] for i in web["Instances"])
    assert (overview["deadLetters"], overview["routes"]["routed"]) == (1, 2)
    assert elbow("status default/web -o json").json() == by_name["default/web"]


def test_it_says_what_a_load_balancer_and_a_snapshot_wait_for(aws, cluster, stack, elbow):
    elbow.use(stack)
    aws.interfere = lambda call: Fault.SERVER_ERROR if call.action == "CreateLoadBalancer" else None
    stack.put(events.service_changed(events.service("web")))
    wait_for("a result", stack.results)
    [row] = [line for line in elbow("status").out.splitlines() if line.startswith("default/web")]
    assert row.split()[1] == "waiting"
    assert "could not create" in row
    assert "InternalFailure" in elbow("status web").out

    stack.put(events.snapshot([events.service("unsent")], []))
    wait_for("the snapshot", lambda: elbow("status -o json").json()["relayHeardAt"])
    assert "no snapshot is complete yet" in elbow("status").out
    assert "no snapshot is complete yet" in elbow("doctor").out


def test_it_tells_of_a_relay_that_is_silent_or_stuck(stack, elbow):
    elbow.use(stack)
    stack.play(*events.listing([], []))
    [item] = [item for item in stack.items() if item["sk"] == {"S": "cluster"}]

    def an_hour_ago(field):
        body = json.loads(item["body"]["S"]) | {field: int(time.time() - 3600) * 1000}
        stack.put_items([item | {"body": {"S": json.dumps(body)}}])

    an_hour_ago("heardAt")
    assert re.search(r"Relay: +last heard 6\d min ago\n", elbow("status").out)
    assert re.search(r"error +stack +the relay was last heard", elbow("doctor", status=1).out)

    an_hour_ago("incompleteSince")
    for command in ("status", "doctor"):
        assert "its snapshots name objects that have not arrived" in elbow(command).out


def test_what_was_torn_down_is_not_pending(stack, story, elbow):
    elbow.use(stack)
    story.play(events.service_changed(events.service("web")))
    elbow("teardown --force --yes")
    assert elbow("status -o json").json()["balancers"] == []
    stack.sweep()
    assert elbow("status").out.startswith("No load balancers.")
