"""What the command says of Ingresses, and does to them."""

import pytest

from harness import chart, events, trail
from harness.cli import assert_snapshot, planned_calls
from harness.local_aws import read_back
from rig.kube import ingress_path

NODES = ("node-1", "node-2")
SERVICES = [
    events.service("web", {80: 30080}, type="NodePort"),
    events.service("api", {80: 30081}, type="NodePort"),
]
SITE = {"group.name": "site", "scheme": "internet-facing"}
OIDC = {"auth-type": "oidc", "auth-idp-oidc": '{"secretName": "login"}'}


def manifests(*documents):
    """As a person writes them."""
    kept = ("namespace", "name", "annotations")
    return [each | {"metadata": {key: each["metadata"][key] for key in kept}} for each in documents]


def group():
    return [
        events.ingress("shop", {"shop.example.com/": "web:80"}, SITE),
        events.ingress("orders", {"shop.example.com/api": "api:80"}, SITE | {"group.order": "-1"}),
    ]


def listing(cluster, *ingresses):
    nodes = [events.node(cluster.machines[name]) for name in NODES]
    return events.listing([], nodes, ingresses=[(each, SERVICES) for each in ingresses])


@pytest.fixture
def serve(cluster, deploy, elbow):
    """A stack that has had a listing of these Ingresses."""

    def serve(*ingresses, **parameters):
        elbow.use(stack := deploy(cluster, Ingresses=True, **parameters))
        stack.play(*listing(cluster, *ingresses))
        return stack

    return serve


def test_check_finds_the_slips_offline(offline_elbow):
    slips = [
        events.ingress("login", {"login.example.com/": "web:80"}, OIDC),
        events.ingress("typo", {"typo.example.com/": "web:80"}, {"inbound-cidr": "10.0.0.0/8"}),
        events.ingress("port", {"port.example.com/": "web:443"}),
        events.ingress(
            "private", {"private.example.com/": "web:80"}, SITE | {"scheme": "internal"}
        ),
        events.ingress("hidden", {"shop.example.com/new": "web:80"}, SITE | {"group.order": "9"}),
        events.ingress("theirs", {"/": "web:80"}, ingressClassName="nginx"),
    ]
    offline_elbow.write("good.yaml", *manifests(*SERVICES, *group()))
    offline_elbow.write("bad.yaml", *manifests(*SERVICES, *group(), *slips))
    on = {"ELBOW_INGRESSES": "true"}

    runs = [offline_elbow("check -f good.yaml"), offline_elbow("check -f good.yaml", **on)]
    runs += [offline_elbow("check -f bad.yaml", status=1, **on)]

    assert_snapshot("ingress-check", *runs)


def test_plan_shows_the_calls_that_the_stack_then_makes(aws, cluster, serve, elbow):
    stack, members = serve(), group()
    elbow.write("site.yaml", *manifests(*SERVICES, *members))
    aws.calls.clear()
    runs = [elbow("plan -f site.yaml --detailed-exitcode", status=2)]
    planned = planned_calls(elbow("plan -f site.yaml -o json").json())
    assert aws.writes() == []

    stack.play(*listing(cluster, *members))

    assert set(aws.writes()) == set(planned), str(runs[0])
    runs += [elbow("plan -f site.yaml --detailed-exitcode")]
    paths = {"shop.example.com/": "web:80", "shop.example.com/cart": "web:80"}
    elbow.write("edit.yaml", *manifests(*SERVICES, events.ingress("shop", paths, SITE)))
    runs += [elbow("plan -f edit.yaml")]
    assert_snapshot("ingress-plan", *runs, vpc=cluster)


def test_status_doctor_sync_and_history(aws, cluster, serve, elbow):
    stack = serve(*group())
    bad = events.ingress("login", {"login.example.com/": "web:80"}, SITE | OIDC)
    stack.play(events.ingress_changed(bad, SERVICES, "ADDED"))
    stack.sweep()
    before = read_back(cluster)
    urls = [f"http://shop.example.com{path}" for path in ("/api/v1?x=1", "/apiary")]
    runs = [elbow(f"status {name}".strip()) for name in ("", "default/shop", "login", *urls)]
    runs += [elbow("status http://login.example.com/")]
    assert_snapshot("ingress-status", *runs, vpc=cluster)
    assert "ingress/default/login" in elbow("doctor", status=1).out

    [balancer] = aws.elbv2.describe_load_balancers()["LoadBalancers"]
    found = aws.elbv2.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])
    rules = aws.elbv2.describe_rules(ListenerArn=found["Listeners"][0]["ListenerArn"])["Rules"]
    trail.by_hand(aws, "admin", "elbv2.delete_rule", RuleArn=rules[0]["RuleArn"])  # never heard of
    runs = [elbow("status --live"), elbow("sync ingress/default/orders")]
    stack.rest()

    assert read_back(cluster) == before
    assert_snapshot("ingress-sync", *runs, vpc=cluster)
    for name, act in (("orders", "write"), ("login", "refusal")):
        assert act in {each["act"] for each in elbow(f"history {name} -o json").json()["entries"]}
    assert "create a rule" in elbow("history orders").out


def test_a_protected_ingress_keeps_its_rules_until_approved(cluster, serve, elbow):
    web = events.ingress("web")
    stack = serve(web, ProtectedServices="default/web")
    before = read_back(cluster)
    stack.play(events.ingress_changed(web, SERVICES, "DELETED"))
    assert read_back(cluster) == before

    runs = [elbow("status"), elbow("approve web", "approve\n")]
    stack.play()

    assert "application" not in read_back(cluster)
    assert_snapshot("ingress-approve", *runs, vpc=cluster)


def test_orphans_lists_what_is_left_and_teardown_removes_all(aws, cluster, serve, elbow):
    subnets = [cluster.resource(f"subnet:public-{zone}") for zone in "ab"]
    tags = {"elbv2.k8s.aws/cluster": "another", "ingress.k8s.aws/stack": "site"}
    aws.elbv2.create_load_balancer(
        Name="theirs", Subnets=subnets, Tags=[{"Key": k, "Value": v} for k, v in tags.items()]
    )
    before = read_back(cluster)
    stack = serve(*group(), events.ingress("web"), PodCidrs="")
    runs = [elbow("orphans")]

    # An Ingress that goes while there is no stack leaves its load balancer behind.
    for item in stack.items():
        key = {name: item[name] for name in ("pk", "sk")}
        aws.site.client("dynamodb").delete_item(TableName=stack.outputs["TableName"], Key=key)
    aws.calls.clear()
    stack.play(*listing(cluster, *group()))
    runs += [elbow("orphans")]
    assert aws.writes() == []
    runs += [elbow("teardown --force --yes")]

    assert read_back(cluster) == before
    assert_snapshot("ingress-teardown", *runs, vpc=cluster, unordered="  - stop allowing")


def test_plan_refuses_a_migration_that_needs_oidc_and_guardrails_cover_groups(
    aws, world, deploy, elbow
):
    chart.install_params_crd(world.kube)
    world.add_nodes({name: {} for name in NODES})
    world.apply(
        {
            name: {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}
            for name, port in (("web", 30080), ("blog/web", 30081))
        }
    )
    world.class_params({"alb": {"scheme": "internet-facing", "group": {"name": "site"}}})
    world.ingress_classes({"alb": {"params": "alb"}})
    world.ingresses(
        {
            "shop": {"rules": {"shop.example.com": {"/": "web:80"}}},
            "blog/blog": {"rules": {"blog.example.com": {"/": "web:80"}}},
        }
    )
    elbow.use(deploy(world, Ingresses=True, Mode="observe", PodCidrs=""))
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)

    assert planned_calls(elbow("plan -o json").json()).count("elbv2:CreateRule") == 2
    assert_snapshot("ingress-guardrails", elbow("guardrails"), vpc=world)

    # As LBC leaves one that it serves.
    world.ingresses({"shop": {"annotations": OIDC}})
    finalizers = {"finalizers": ["group.ingress.k8s.aws/site"]}
    world.kube.call("PATCH", ingress_path("shop"), {"metadata": finalizers})
    refusal = elbow("plan", status=1).out
    print(refusal)
    assert "OIDC" in refusal.partition("ingress/default/shop")[2]
    assert aws.writes() == []
