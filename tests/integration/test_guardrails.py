"""Guardrails, from the template's parameters to AWS and the CLI."""

import re

import pytest

from harness import deploy as deployment
from harness import events, template
from harness.story import Story, ingress, targets, texts

NLB = {"type": "nlb"}
OFFICE = "192.0.2.0/24"


@pytest.fixture
def bounded(aws, cluster, deploy, elbow):
    """bounded(MaxLoadBalancers=1) gives a story of two listed nodes, in a stack with that bound."""

    def bounded(**guardrails):
        story = Story(aws, cluster, deploy(cluster, **guardrails))
        story.list_nodes("node-1", "node-2")
        elbow.use(story.stack)
        return story

    return bounded


def service(name="shop/web", ports=None, annotations=None, clients=(OFFICE,)):
    return events.service(name, ports, annotations, loadBalancerSourceRanges=list(clients))


def test_what_passes_a_bound_is_refused_everywhere_with_no_write(aws, cluster, bounded, elbow):
    certificate, group = cluster.resource("cert:demo"), cluster.resource("sg:vpn")
    story = bounded(
        PublicServices="shop/*",
        AllowedSourceRanges=OFFICE,
        AllowedResources=certificate,
        NodePortRange="30000-32767",
    )
    for parameter, value, refused in (
        ("PublicServices", "lab/web", service("lab/web")),
        ("AllowedSourceRanges", "192.0.2.0/23", service(clients=["192.0.2.0/23"])),
        ("AllowedResources", group, service(annotations={"extra-security-groups": group})),
        ("NodePortRange", "29999", service(ports={22: 29999})),
    ):
        story.play(events.service_changed(refused))
        assert (story.result(refused)["outcome"], aws.writes()) == ("refused", [])
        elbow.write("service.yaml", refused)
        for said in (
            texts(story.result(refused)),
            elbow("check -f service.yaml", status=1).out,
            elbow("plan -f service.yaml --detailed-exitcode", status=1).out,
        ):
            assert parameter in said
            assert value in said

    story.apply(service(ports={443: 30000}, annotations={"ssl-cert": certificate}))


def test_nodes_admit_only_the_ports_and_groups_of_bounded_load_balancers(bounded):
    story = bounded(AllowedSourceRanges=OFFICE, NodePortRange="30000-32767")
    story.apply(service("shop/old", {80: 30080}))
    story.apply(service("shop/new", {443: 30443}, NLB))
    rules = [rule.split() for rule in ingress(story.sweep(), "sg:nodes")]
    assert {rule[1] for rule in rules if rule[0] != "icmp"} == {"30080-30080", "30443-30443"}
    assert OFFICE not in {rule[-1] for rule in rules}

    gone = (events.service_changed(service(name), "DELETED") for name in ("shop/old", "shop/new"))
    assert ingress(story.play(*gone), "sg:nodes") == set()


def test_with_no_public_services_an_internal_one_is_made(bounded):
    story = bounded(PublicServices="none")
    story.apply(service("shop/old", {80: 30080}, {"internal": "true"}))
    story.apply(service("shop/new", {443: 30443}, NLB | {"internal": "true"}))


def test_tightening_keeps_a_live_load_balancer_and_reports_it(aws, cluster, bounded, elbow):
    story, web = bounded(), service()
    story.apply(web)
    assert story.stack.metrics("sweep")["OutOfBounds"] == 0

    story.stack = deployment.update(story.stack, PublicServices="none")
    story.sweep()
    assert aws.writes() == []
    assert "out of bounds: " in texts(story.result(web), "warning")
    story.sweep()
    assert story.stack.metrics("sweep")["OutOfBounds"] > 0
    assert re.search(r"Out of bounds: .*shop/web.*PublicServices", elbow("status").out)
    assert re.search(r"error .*PublicServices", elbow("doctor", status=1).out)

    cluster.add_node()
    state = story.tell_node(events.node(cluster.machines["node-3"]), "ADDED")
    assert targets(state) == {"web": ["node-1", "node-2", "node-3"]}

    wider = service(ports={80: 30080, 81: 30081})
    story.play(events.service_changed(wider))
    assert (story.result(wider)["outcome"], aws.writes()) == ("refused", [])
    assert story.play(events.service_changed(service(), "DELETED"))["classic"] == {}


def test_a_service_over_the_limit_gets_the_place_that_another_leaves(aws, bounded):
    story, second = bounded(MaxLoadBalancers=1), service("shop/second", {80: 30081})
    story.apply(service())
    story.play(events.service_changed(second))
    assert "MaxLoadBalancers" in texts(story.result(second))
    assert aws.writes() == []

    story.play(events.service_changed(service(), "DELETED"))
    assert list(story.sweep()["classic"]) == [events.balancer_name(second)]


def test_deleting_a_protected_service_waits_for_an_approval(aws, bounded, elbow):
    story = bounded(ProtectedServices="shop/*")
    story.apply(service())
    deleted = service()
    state = story.play(events.service_changed(deleted, "DELETED"))
    assert (story.result(deleted)["outcome"], list(state["classic"])) == ("waiting", ["web"])
    assert list(story.sweep()["classic"]) == ["web"]
    assert "shop/web" in elbow("status").out

    elbow("approve --yes")
    story.stack.rest()
    assert aws.elb.describe_load_balancers()["LoadBalancerDescriptions"] == []


def test_the_printed_guardrails_deploy_and_leave_nothing_out_of_bounds(cluster, bounded, elbow):
    story, certificate = bounded(), cluster.resource("cert:demo")
    services = [
        service(ports={443: 30443}, annotations={"ssl-cert": certificate}),
        service("shop/db", {5432: 5432}, NLB | {"internal": "true"}, []),
    ]
    for each in services:
        story.apply(each)
    elbow.write("services.yaml", *services)

    printed = dict(w.split("=", 1) for w in elbow("guardrails -f services.yaml").out.split())
    assert printed == {
        "PublicServices": "shop/*",
        "AllowedSourceRanges": OFFICE,
        "AllowedResources": "arn:*:acm:*:certificate/*",
        "NodePortRange": "5432-32767",
        "ControlPlaneTargets": "false",
        "MaxLoadBalancers": "7",
        "ProtectedServices": "shop/db,shop/web",
        "IngressGroups": "none",
        "IngressHosts": "*",
    }
    assert elbow("guardrails -f services.yaml -o json").json() == printed
    for name, value in printed.items():
        rules = template.expanded()["Parameters"][name]
        assert re.fullmatch(rules.get("AllowedPattern") or "|".join(rules["AllowedValues"]), value)

    story.stack = deployment.update(story.stack, **printed)
    story.sweep()
    story.expect_no_drift()
    assert "Out of bounds" not in elbow("status").out

    renewed = {"ssl-cert": cluster.resource("cert:renewed")}
    story.apply(service("shop/next", {443: 30444}, renewed))
    stranger = service("lab/web", {80: 30445})
    story.play(events.service_changed(stranger))
    assert "PublicServices" in texts(story.result(stranger))


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(("count", "most"), [(3, "8"), (12, "18")])
def test_external_services_are_counted_whether_or_not_they_are_served(
    bounded, elbow, served, count, most
):
    bounded(ExternalServices=served)
    external = {"type": "external", "nlb-target-type": "instance", "scheme": "internet-facing"}
    services = (service(f"shop/web-{n}", {80: 30000 + n}, external) for n in range(count))
    elbow.write("services.yaml", *services)

    run = elbow("guardrails -f services.yaml -o json")

    assert (run.json()["MaxLoadBalancers"], run.json()["PublicServices"]) == (most, "shop/*")
    assert run.err == ""


def test_the_printed_guardrails_keep_each_namespace_to_its_group_and_domain(bounded, elbow):
    def member(name, host, group="edge"):
        annotations = {"group.name": group, "scheme": "internet-facing", "inbound-cidrs": OFFICE}
        return events.ingress(name, {f"{host}/": "web:80"}, annotations)

    def said(ingress, status):
        elbow.write("next.yaml", ingress, backends[0])
        return elbow("check -f next.yaml", status=status).out

    story = bounded()
    backends = [
        events.service(f"{namespace}/web", {80: port}, type="NodePort")
        for namespace, port in (("shop", 30080), ("blog", 30081))
    ]
    members = [member("shop/web", "www.shop.example"), member("blog/web", "www.blog.example")]
    elbow.write("all.yaml", *members, *backends)

    printed = elbow("guardrails -f all.yaml -o json").json()

    assert printed == printed | {
        "PublicServices": "blog/*,shop/*",
        "AllowedSourceRanges": OFFICE,
        "MaxLoadBalancers": "6",
        "ProtectedServices": "blog/web,shop/web",
        "IngressGroups": "blog/edge,shop/edge",
        "IngressHosts": "blog/*.blog.example,shop/*.shop.example",
    }
    deployment.update(story.stack, Ingresses=True, **printed)
    elbow("check -f all.yaml")
    said(member("shop/api", "api.shop.example"), 0)
    assert "IngressHosts" in said(member("shop/api", "api.blog.example"), 1)
    assert "IngressGroups" in said(member("shop/api", "api.shop.example", "other"), 1)
