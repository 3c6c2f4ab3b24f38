"""Running elbow from day to day: `history`, `sync`, one hold at a time, and AWS as it really is."""

import re

from harness import ACCOUNT, events, iam_requests, trail
from harness.cli import assert_snapshot
from harness.faults import Fault
from harness.local_aws import read_back
from harness.sample_cluster import add_pod_address

OPERATOR = f"arn:aws:sts::{ACCOUNT}:assumed-role/has-CliWritePolicy/cli"
REPLACE = {"type": "nlb", "elbow/replace": "true"}


def close_port(aws, port):
    [balancer] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    return trail.close_port(aws, "admin", balancer["SecurityGroups"][0], port)


def manifest(ports, annotations=None):
    """As a person writes one: with no UID, and no node ports."""
    service = events.service("shop/web", ports, annotations)
    metadata = {key: service["metadata"][key] for key in ("namespace", "name", "annotations")}
    return service | {"metadata": metadata}


def test_status_shows_a_closed_port_and_sync_opens_it(aws, cluster, stack, story, elbow):
    story.apply(events.service("shop/web", {80: 30080, 443: 30443}))
    elbow.use(stack)
    before = read_back(cluster)
    close_port(aws, 443)  # and its event is lost
    table = cluster.resource("rtb:private")
    aws.ec2.delete_route(RouteTableId=table, DestinationCidrBlock="10.244.1.0/24")

    runs, overview = [elbow("status shop/web --live")], elbow("status --live").out
    assert re.search("^shop/web +drifted .* would allow .* tcp 443", overview, re.MULTILINE)
    found = elbow("doctor", status=1).out
    assert "shop/web differs from what it asks for" in found
    assert "the routes differ from the Nodes" in found

    runs += [elbow("sync shop/web"), elbow("sync"), elbow("sync wiki", status=1)]
    assert read_back(cluster) == before
    assert_snapshot("sync", *runs)
    assert "10.244.1.0/24" in overview

    stack.pause()
    assert "no result for shop/web after 1 s" in elbow("sync shop/web --timeout 1", status=1).err


def test_a_service_whose_pods_cannot_be_registered_is_not_ready(aws, cluster, deploy, elbow):
    def pods(*names):
        return events.pod_targets(web, events.subset([running[name] for name in names]))

    elbow.use(stack := deploy(cluster, ExternalServices=True))
    machines = {name: cluster.machines[name] for name in ("node-1", "node-2")}
    running = {name: events.pod(add_pod_address(cluster, name), m) for name, m in machines.items()}
    ports = [{"name": "port-80", "protocol": "TCP", "port": 80, "targetPort": 8080}]
    web = events.service("web", ports, {"type": "nlb-ip"})
    stack.play(*events.listing([web], [events.node(each) for each in machines.values()]))
    stack.play(pods("node-1"))
    assert re.search("^default/web +ready ", elbow("status").out, re.MULTILINE)

    stack.pause()  # or the queue would keep trying
    aws.interfere = lambda call: Fault.SERVER_ERROR if call.action == "RegisterTargets" else None
    stack.invoke_batch("pod", pods("node-1", "node-2"))

    assert re.search("^default/web +(waiting|failed) ", elbow("status").out, re.MULTILINE)


def test_history_says_what_was_done_and_at_whose_word(aws, stack, story, elbow):
    def history(arguments):
        entries = elbow(f"history {arguments} -o json").json()["entries"]
        return [(each["act"], each["who"]) for each in entries]

    story.apply(events.service("web"))
    elbow.use(stack)
    story.play(close_port(aws, 80))
    close_port(aws, 80)
    elbow("sync web")
    stack.rest()
    story.play(events.service_changed(events.service("wiki", None, {"interal": "true"})))

    admin = trail.session_arn("admin")
    assert history("wiki") == [("refusal", "the cluster")]
    assert sorted(history("web --limit 3")) == [
        ("drift", admin),
        ("repair", admin),
        ("write", OPERATOR),
    ]
    assert ("write", "the cluster") in history("web")
    assert re.search(rf"default/web +drift .* {admin} +Revoke.*tcp 80", elbow("history").out)
    assert "nothing about shop" in elbow("history shop").out
    writes = (line for line in stack.logs("service-changed") if line.get("message") == "write")
    assert {line["name"] for line in writes} == {"default/web"}


def test_one_hold_is_approved_and_the_other_service_is_made_again(cluster, deploy, elbow):
    elbow.use(stack := deploy(cluster, ProtectedServices="*"))
    web, wiki = events.service("web"), events.service("wiki", {80: 30081})
    made = stack.play(*events.listing([web, wiki], [events.node(cluster.machines["node-1"])]))
    hostnames = {result["name"]: result["hostname"] for result in made if "hostname" in result}
    stack.play(*(events.service_changed(events.service(n), "DELETED") for n in ("web", "wiki")))

    assert "default/web, default/wiki" in elbow("approve shop", status=1).err
    asked = str(elbow("approve wiki", "approve\n"))
    stack.play()

    assert events.balancer_name(wiki) in asked
    assert events.balancer_name(web) not in asked
    assert list(read_back(cluster)["classic"]) == [events.balancer_name(web)]
    entries = elbow("history wiki -o json").json()["entries"]
    assert [each["who"] for each in entries if each["act"] == "approval"] == [OPERATOR]

    heir = events.service("web", {80: 31080})
    heir["metadata"]["uid"] = events.service("another")["metadata"]["uid"]
    results = stack.play(events.service_changed(heir, "ADDED")) + stack.sweep()

    last = [result for result in results if result["uid"] == heir["metadata"]["uid"]][-1]
    assert (last["outcome"], last["hostname"]) == ("ready", hostnames["default/web"])
    [balancer] = read_back(cluster)["classic"].values()
    assert balancer["listeners"]["80"]["backend"] == "TCP:31080"
    assert "Nothing is held" in elbow("approve").out


def test_plan_counts_a_moving_hostname_and_approve_names_the_old_one(cluster, deploy, elbow):
    def send(annotations, shown=None):
        service = events.service("shop/web", None, annotations)
        service["status"] = {"loadBalancer": {"ingress": [{"hostname": shown}] if shown else []}}
        stack.put(events.service_changed(service))
        stack.hurry()
        return max(stack.results(), key=lambda result: result["time"])["hostname"]

    elbow.use(stack := deploy(cluster, ProtectedServices="shop/web"))
    stack.play(*events.listing([], [events.node(cluster.machines["node-1"])]))
    old = send({})
    new = send(REPLACE, old)

    elbow.write("web.yaml", events.service("shop/web", None, {"elbow/replace": "true"}))
    plan = elbow("plan -f web.yaml --detailed-exitcode", status=2).out
    assert f"move the hostname from {new} to {old}" in plan

    send(REPLACE | {"elbow/replace-keep-seconds": "0"}, new)
    asked = str(elbow("approve shop/web", "no\n", status=1))
    assert re.search(rf"Held: .*\bold\b.*{re.escape(old)}", asked)


def test_a_node_port_that_is_left_to_kubernetes_is_unknown(cluster, deploy, elbow):
    elbow.use(deploy(cluster, NodePortRange="30000-32767"))
    elbow.write("web.yaml", manifest([{"port": 80}]))

    elbow("check -f web.yaml")
    plan = elbow("plan -f web.yaml").out

    assert "(new port)" in plan
    assert "65535" not in plan
    narrow = elbow("check -f web.yaml", ELBOW_STACK=None, ELBOW_NODE_PORT_RANGE="30000-30100")
    assert re.search("warning: .*name a nodePort in that range", str(narrow))


def test_plan_foresees_that_udp_added_to_a_tcp_port_gets_another_node_port(stack, story, elbow):
    tcp = {"name": "https", "port": 443, "protocol": "TCP"}
    both = [tcp, {"name": "http3", "port": 443, "protocol": "UDP"}]
    elbow.use(stack)
    elbow.write("web.yaml", manifest(both, {"type": "nlb"}))
    elbow("plan -f web.yaml")  # a new Service gets one node port for the two

    story.apply(events.service("shop/web", [tcp | {"nodePort": 30443}], {"type": "nlb"}))

    assert "share one listener" in elbow("plan -f web.yaml", status=1).out


def test_doctor_says_whether_trouble_would_be_noticed(aws, cluster, deploy, elbow):
    def level(words):
        checks = elbow("doctor -o json").json()["checks"]
        return [check["level"] for check in checks if words in check["finding"]]

    sns, topic = aws.site.client("sns"), f"arn:aws:sns:us-east-1:{ACCOUNT}:pager"
    elbow.use(stack := deploy(cluster, AlarmTopicArn=topic))
    assert level("pager does not exist") == ["warning"]
    sns.create_topic(Name="pager")
    assert level("has no confirmed subscription") == ["warning"]
    queue = aws.site.client("sqs").create_queue(QueueName="pager")["QueueUrl"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=iam_requests.queue_arn(queue))
    assert level("which has 1 subscription") == ["ok"]

    assert level("CloudTrail") == ["skipped"]
    stack.play(events.sample("sweep.route-deleted"))
    stack.watch()
    assert level("CloudTrail's events arrive") == level("the last watch of health") == ["ok"]
