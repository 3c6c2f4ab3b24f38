"""`elbow apply` and `elbow delete`, for the API server's load balancer."""

import json
from itertools import dropwhile

import pytest

from harness import events
from harness.cli import assert_snapshot, kops_documents
from harness.faults import Fault
from harness.local_aws import read_back
from harness.sample_cluster import CLUSTER
from harness.stack import FunctionError
from harness.story import ingress


def hostnames(aws):
    return [each["DNSName"] for each in aws.elbv2.describe_load_balancers()["LoadBalancers"]]


def test_it_is_applied_and_then_deleted_after_confirmation(aws, cluster, stack, elbow):
    elbow.use(stack)
    before = read_back(cluster)
    elbow.write("cluster.yaml", *kops_documents())
    elbow.write("internal.yaml", *kops_documents(type="Internal"))
    private = kops_documents()
    private[0]["spec"]["topology"] = {"dns": {"type": "Private"}}
    elbow.write("private-dns.yaml", *private)

    runs = [elbow("apply -f cluster.yaml --wait")]
    [hostname] = hostnames(aws)
    assert hostname in runs[0].out
    runs += [elbow("status api")]
    stack.sweep()  # or the next result depends on whether it is asked for in the same second
    runs += [
        elbow("apply -f private-dns.yaml --wait"),
        elbow("apply -f private-dns.yaml --wait -o json"),
        elbow("apply -f internal.yaml --wait", status=1),
        elbow("delete -f cluster.yaml --wait", "yes\n", status=1),
        elbow("delete -f cluster.yaml --wait", "", status=1),
    ]
    stack.rest()
    assert hostnames(aws) == [hostname]
    runs += [elbow("delete -f cluster.yaml --wait", f"{CLUSTER}\n")]
    assert read_back(cluster) == before
    assert_snapshot("apply-and-delete", *runs, vpc=cluster)


def test_waiting_shows_what_it_waits_for(aws, stack, elbow):
    def fail_until_seen(call):
        since_the_report = dropwhile(
            lambda c: (c.caller, c.action) != ("api-load-balancer", "PutEvents"), aws.calls[:]
        )
        looks = sum(c.caller == "cli" for c in since_the_report)
        return Fault.SERVER_ERROR if call.action == "CreateListener" and looks < 3 else None

    aws.interfere = fail_until_seen
    elbow.write("cluster.yaml", *kops_documents())
    run = elbow("apply -f cluster.yaml --wait --stack elbow")
    assert "waiting: could not create listener 443" in run.err
    assert run.out.startswith(f"Ready: {hostnames(aws)[0]}\n")


def test_a_wrong_manifest_is_refused_by_its_field_and_nothing_is_sent(aws, cluster, stack, elbow):
    elbow.use(stack)
    other = kops_documents()
    other[0]["metadata"]["name"] = "other.example.com"
    other[0]["spec"]["networkID"] = "vpc-123"
    invalid = kops_documents(type="Private", subnets=[{"name": "nowhere"}])
    invalid[0]["spec"]["kubernetesApiAccess"].append("10.0.0.0/33")
    elbow.write("other.yaml", *other)
    elbow.write("invalid.yaml", *invalid)
    elbow.write("mistyped.yaml", *kops_documents(idleTimeoutSeconds="long"))
    elbow.write("cluster.yaml", *kops_documents())
    elbow.write("groups.yaml", *kops_documents()[1:])
    lines = [
        "apply -f other.yaml",
        "delete -f other.yaml --yes",
        "apply -f invalid.yaml --wait",
        "apply -f mistyped.yaml",
        "apply -f groups.yaml",
        "apply -f cluster.yaml other.yaml",
    ]
    assert_snapshot("apply-refused", *(elbow(line, status=1) for line in lines), vpc=cluster)
    whose_table = {"GetItem", "Query"}
    assert {call.action for call in aws.calls} == {"DescribeStacks", *whose_table}


def test_a_misplaced_type_never_gives_a_public_one(aws, stack, elbow):
    elbow.use(stack)
    kops_cluster, *groups = kops_documents()
    kops_cluster["spec"]["api"] = {"loadBalancer": {"class": "Network"}, "type": "Internal"}
    elbow.write("cluster.yaml", kops_cluster, *groups)
    for command in ("check", "plan", "apply --yes"):
        said = str(elbow(f"{command} -f cluster.yaml", status=1))
        assert "spec.api.type: has no effect here" in said
    assert "PutEvents" not in [call.action for call in aws.calls]

    with pytest.raises(FunctionError, match="has no effect here"):
        stack.invoke("api-load-balancer", events.api_changed(kops_cluster, groups))
    assert aws.writes() == []


def test_the_event_holds_no_secret_and_no_unrelated_field(cluster, stack, elbow):
    elbow.use(stack)
    kops_cluster, group = kops_documents()
    kops_cluster["metadata"]["annotations"] = {"note": "SECRET"}
    kops_cluster["spec"] |= {
        "fileAssets": [{"name": "token", "content": "SECRET"}],
        "kubeAPIServer": {"oidcClientID": "SECRET"},
        "networking": {"weave": {"password": "SECRET"}},
    }
    group["spec"]["additionalUserData"] = [{"name": "boot.sh", "content": "SECRET"}]
    key = {"apiVersion": group["apiVersion"], "kind": "SSHCredential", "spec": {"key": "SECRET"}}
    elbow.write("cluster.yaml", kops_cluster, group, key)

    stack.pause()
    sent = elbow("apply -f -", (elbow.directory / "cluster.yaml").read_text())
    [body] = stack.take(stack.queue_url("api-load-balancer"))
    assert "SECRET" not in body
    event = json.loads(body)
    assert event["source"] == "elbow.admin"
    assert event["detail"]["cluster"]["spec"] == kops_documents()[0]["spec"]

    unanswered = elbow("apply -f cluster.yaml --wait --timeout 1", status=1)
    assert_snapshot("apply-unanswered", sent, unanswered)


def test_a_stack_that_observes_says_what_it_would_do(aws, cluster, deploy, elbow):
    elbow.use(deploy(cluster, Mode="observe"))
    elbow.write("cluster.yaml", *kops_documents())
    runs = [elbow("apply -f cluster.yaml --wait"), elbow("status"), elbow("teardown -y", status=1)]
    assert_snapshot("apply-observed", *runs, vpc=cluster)
    assert aws.writes() == []


def test_on_a_terminal_it_asks_before_disturbing_traffic(cluster, stack, elbow):
    def apply(arguments, typed):
        return elbow.on_terminal(f"apply --wait {arguments}", typed, TERM="dumb")

    def admitted():
        return ingress(read_back(cluster), f"sg:api-elb.{CLUSTER}")

    elbow.use(stack)
    elbow.write("wide.yaml", *(documents := kops_documents()))
    dropped = f"tcp 443-443 {documents[0]['spec']['kubernetesApiAccess'].pop()}"
    elbow.write("narrow.yaml", *documents)
    question = "Type apply to go on"

    shown = apply("-f wide.yaml", "no\n")
    assert "create listener 443" in shown
    assert question not in shown
    assert dropped in admitted()

    shown = apply("-f narrow.yaml", "no\n")
    assert shown.index("stop allowing") < shown.index(question) < shown.index("nothing was changed")
    stack.rest()
    assert dropped in admitted()

    assert question in apply("-f narrow.yaml", "apply\n")
    assert dropped not in admitted()

    for unasked in (
        lambda: apply("-f narrow.yaml --yes", "no\n"),
        lambda: elbow("apply --wait -f narrow.yaml").err,
    ):
        elbow("apply --wait -f wide.yaml")
        assert question not in unasked()
        assert dropped not in admitted()
