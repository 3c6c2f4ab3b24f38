"""`elbow init` writes the stack's parameters down, and `elbow helm-values` the relay's values."""

import codecs
import json
import tomllib

import pytest
import yaml

from harness import ACCOUNT, chart, events, installers, kubectl
from harness.local_aws import read_back
from harness.sample_cluster import CLUSTER
from harness.story import Story, texts
from harness.terminal import Terminal
from rig.vpc import POD_CIDR

ENTER = "\n"
UNASKED = "init --relay-role none --alarm-topic none"
TOPIC = f"arn:aws:sns:us-east-1:{ACCOUNT}:alarms"
API_SERVER = "https://api.example.com:6443"  # nothing connects to it
PORTS = [{"port": 80}]


@pytest.fixture
def elbow(elbow, world):
    """As on a laptop that has a kubeconfig and credentials, but no region."""
    elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)
    del elbow.environment["AWS_REGION"]
    yield elbow
    installers.clear(world.kube)


@pytest.fixture
def kops(aws, world):
    installers.kops(world, aws)
    return world


@pytest.fixture
def kubeadm(aws, world):
    installers.kubeadm(world, aws, API_SERVER)
    return world


@pytest.fixture
def config(elbow):
    return elbow.directory / "samconfig.toml"


def deployment(config):
    return tomllib.loads(config.read_text())["default"]["deploy"]["parameters"]


def parameters(config):
    return dict(pair.split("=", 1) for pair in deployment(config)["parameter_overrides"])


def assert_has(config, **expected):
    """None stands for a parameter that is left at its default."""
    written = parameters(config)
    assert {name: written.get(name) for name in expected} == expected


def test_it_finds_a_kops_cluster_with_only_read_calls(aws, kops, elbow, config):
    def objects():
        return [kops.kube.items(plural) for plural in ("services", "nodes", "pods", "events")]

    kops.apply({"web": {"ports": PORTS}})
    before = objects()
    run = elbow("init", f"{ENTER}{TOPIC}\n")

    assert {call.action for call in aws.history if call.mutating} == set()
    assert "DescribeInstances" in {call.action for call in aws.history}
    assert objects() == before
    assert (deployment(config)["stack_name"], deployment(config)["region"]) == (
        "elbow",
        "us-east-1",
    )
    assert_has(
        config,
        Mode="observe",
        ClusterName=CLUSTER,
        VpcId=kops.vpc_id,
        LegacyClusterTag="true",
        PodCidrs=POD_CIDR,
        RouteTableIds=None,
        UpstreamClusterName=CLUSTER,
        ExternalServices="false",
        TargetGroupBindings="false",
        Ingresses="false",
        AttachRelayPolicyTo=f"masters.{CLUSTER}",
        AlarmTopicArn=TOPIC,
        ControlPlaneTargets="false",
    )
    assert "sam deploy" in run.out
    assert all(text in run.err for text in ("cloud.config", "docs/kops.md", "make dist"))


def test_it_asks_whether_a_kubeadm_cluster_needs_pod_routes(aws, kubeadm, elbow, config):
    assert POD_CIDR in elbow(UNASKED, ENTER).err
    assert_has(config, PodCidrs="none", LegacyClusterTag="false", UpstreamClusterName="kubernetes")

    table = kubeadm.resource("rtb:private")
    aws.ec2.delete_tags(Resources=[table], Tags=[{"Key": kubeadm.cluster_tag}])
    elbow(f"{UNASKED} --force", f"{POD_CIDR}\n")
    assert_has(config, PodCidrs=POD_CIDR, RouteTableIds=table, AttachRelayPolicyTo=None)

    installers.add_pod_routes(kubeadm, "node-1")  # now there is nothing to ask
    elbow(f"{UNASKED} --force")
    assert_has(config, PodCidrs=POD_CIDR, RouteTableIds=table)


def test_it_asks_which_of_two_cluster_tags_is_meant(aws, kops, elbow, config):
    other = [{"Key": "kubernetes.io/cluster/other", "Value": "shared"}]
    aws.ec2.create_tags(Resources=[kops.machines["node-1"].instance_id], Tags=other)
    assert "--cluster-name" in elbow(UNASKED, ENTER, status=1).err
    assert "other" in elbow(UNASKED, f"{CLUSTER}\n").err
    assert_has(config, ClusterName=CLUSTER)


def test_it_carries_over_the_old_controllers_flags_and_objects(kubeadm, elbow, config):
    kube = kubeadm.kube
    installers.add_cloud_controller(kube, "--cluster-name", "old", "--configure-cloud-routes=false")
    installers.add_balancer_controller(
        kube,
        "--cluster-name=older",
        "--enable-backend-security-group=false",
        "--default-target-type=ip",
        "--ingress-class=alb",
    )
    kubeadm.apply({"cart": {"ports": PORTS, "annotations": {"type": "nlb-ip"}}})
    kubeadm.ingress_classes({"alb": {}})
    kubeadm.ingresses({"cart": {"defaultBackend": "cart:80", "annotations": {"group.name": "all"}}})
    chart.install_crd(kube)
    kubectl.create_binding(kube, events.binding("cart"))

    warnings = elbow(UNASKED).err
    assert_has(
        config,
        PodCidrs="none",
        UpstreamClusterName="old",
        ExternalClusterName="older",
        SharedBackendGroup="none",
        ExternalServices="true",
        TargetGroupBindings="true",
        Ingresses="true",
        IngressGroups="default/all",
    )
    assert "--default-target-type" in warnings
    assert "ExternalByDefault" in warnings
    assert "--ingress-class" not in warnings


def test_another_controllers_ingress_turns_nothing_on(kops, elbow, config):
    kops.ingresses({"web": {"defaultBackend": "web:80", "ingressClassName": "traefik"}})
    elbow(UNASKED)
    assert_has(config, Ingresses="false")


def test_it_overwrites_only_when_told_to_and_only_once_it_has_every_answer(kops, elbow, config):
    config.write_text("# mine\n")
    assert "--force" in elbow(UNASKED, "y\n", status=1).err
    elbow("init --force", status=1)
    assert config.read_text() == "# mine\n"
    elbow(f"{UNASKED} --force --stack prod")
    assert deployment(config)["stack_name"] == "prod"


def test_a_missing_or_wrong_answer_writes_nothing(kops, elbow, config):
    for line, typed, advice in (
        ("init", "", "--relay-role"),
        ("init", ENTER, "--alarm-topic"),
        ("init", "my role\n", "is not the name of a role"),
        ("init", f"{ENTER}alarms\n", "is not the ARN of a topic"),
        ("init", "roles/\n", "is not the name of a role"),
        ("init", f"{ENTER}{TOPIC.replace('us-east-1', 'eu-west-1')}\n", "us-east-1"),
        (f"{UNASKED} --pod-cidrs banana", "", "--pod-cidrs"),
        (f"{UNASKED} --pod-cidrs ''", "", "--pod-cidrs"),
        (f"{UNASKED} --pod-cidrs 10.99.0.0/16", "", "10.244."),  # no Node's range is in it
        (f"{UNASKED} --pod-cidrs 10.0.0.0/8", "", "VPC"),
        (f"{UNASKED} --cluster-name typo", "", CLUSTER),
    ):
        assert advice in elbow(line, typed, status=1).err.splitlines()[-1]
        assert not config.exists()


def test_a_terminal_gets_a_second_try_and_yes_takes_what_is_offered(kops, elbow, config):
    shown = elbow.on_terminal("init", f"my role\ny\nalarms\n{TOPIC}\n")
    assert "is not the name of a role" in shown
    assert "is not the ARN of a topic" in shown
    assert_has(config, AttachRelayPolicyTo=f"masters.{CLUSTER}", AlarmTopicArn=TOPIC)


def test_plan_and_doctor_go_by_the_file_until_it_is_deployed(kops, elbow):
    assert "elbow init" in elbow("plan", status=1).err
    assert "PublicServices=none" in elbow(UNASKED).err
    kops.apply({"web": {"ports": PORTS}})
    plan = elbow("plan", status=1)
    assert "PublicServices" in plan.out
    assert "sam deploy" in plan.err
    assert "0 errors" in elbow("doctor").out


def test_the_nodes_region_wins_over_the_environments_but_not_over_the_flag(kops, elbow, config):
    assert "us-east-1" in elbow(f"{UNASKED} --region eu-west-1", status=1).err
    assert not config.exists()
    elbow(UNASKED, AWS_REGION="eu-west-1")
    assert deployment(config)["region"] == "us-east-1"


def test_its_guardrails_admit_what_a_team_does_next(aws, kops, elbow, config, deploy):
    old, renewed = kops.resource("cert:old"), kops.resource("cert:renewed")
    kops.apply({"shop/web": {"ports": [{"port": 443}], "annotations": {"ssl-cert": old}}})
    elbow(UNASKED)
    stack = deploy(kops, **parameters(config) | {"Mode": "enforce"})
    story = Story(aws, kops, stack)
    story.list_nodes("node-1", "node-2")

    def web(**annotations):
        return events.service("shop/web", {443: 30443}, annotations)

    def certificate(annotations):
        return story.apply(web(**annotations))["listeners"]["443"]["certificate"]

    assert certificate({"ssl-cert": old}) == "cert:old"
    assert certificate({"ssl-cert": renewed}) == "cert:renewed"
    assert story.apply(events.service("shop/api"))["scheme"] == "internet-facing"

    stranger = events.service("batch/api", {80: 30081})
    story.play(events.service_changed(stranger))
    assert "PublicServices" in texts(story.result(stranger))

    replaced = web(**{"ssl-cert": renewed, "type": "nlb", "elbow/replace": "true"})
    stack.put(events.service_changed(replaced))
    stack.hurry()
    state = read_back(kops)
    assert (sorted(state["classic"]), len(state["network"])) == (["api", "web"], 1)


def test_its_guardrails_fit_lambda_however_many_services_are_public(kops, elbow, config, deploy):
    names = [f"team-{number % 3}/storefront-gateway-{number:016}" for number in range(60)]
    kops.apply({name: {"ports": PORTS} for name in names})
    assert "ProtectedServices" in elbow(UNASKED).err
    teams = "team-0/*,team-1/*,team-2/*"
    assert_has(config, PublicServices=teams, ProtectedServices=teams, MaxLoadBalancers="90")
    assert len(json.dumps(deploy(kops, **parameters(config)).settings())) < 4096


def test_sam_deploys_every_value_as_written_and_then_an_edit(aws, kops, elbow, require, tmp_path):
    def deployed():
        assert terminal.run("sam deploy").status == 0
        [stack] = aws.site.client("cloudformation").describe_stacks(StackName="elbow")["Stacks"]
        return {each["ParameterKey"]: each["ParameterValue"] for each in stack["Parameters"]}

    require("helm")
    ranges = {"loadBalancerSourceRanges": ["192.0.2.0/24", "203.0.113.0/24"], "ports": PORTS}
    kops.apply(
        {
            "shop/web": ranges,
            "blog/web": ranges | {"annotations": {"extra-security-groups": "$(sg:edge)"}},
        }
    )
    terminal = Terminal(aws.site, kops.kube.kubeconfig, tmp_path)
    config = terminal.directory / "samconfig.toml"
    pods = f"{POD_CIDR}, fd00:10:244::/56"
    assert terminal.run(f"elbow init --pod-cidrs '{pods}'", f"{ENTER}{TOPIC}\n").status == 0
    written = parameters(config)
    assert_has(
        config,
        PodCidrs=pods.replace(" ", ""),
        PublicServices="blog/*,shop/*",
        AllowedSourceRanges="192.0.2.0/24,203.0.113.0/24",
        AllowedResources=f"arn:*:acm:*:certificate/*,{kops.resource('sg:edge')}",
        IngressHosts="*",
    )

    first = deployed()
    assert {name: first[name] for name in written} == written

    # The file says that a line which is removed keeps its value.
    edited = config.read_text().replace("blog/*,shop/*", "*").replace('"AlarmTopicArn=', "# ")
    config.write_text(edited, newline="\r\n")  # as an editor on Windows saves it
    assert deployed() == first | {"PublicServices": "*"}


def test_commands_find_the_stack_in_the_file_as_people_save_it(kops, elbow, config, deploy):
    def bus(flags=""):
        return elbow(f"helm-values --image relay -o json {flags}").json()["eventBusName"]

    elbow(f"{UNASKED} --stack prod")
    prod = deploy(kops, "prod", **parameters(config)).outputs["EventBusName"]
    text = config.read_bytes()
    guided = b"[default.global.parameters]\nstack_name = 'prod'\nregion = 'us-east-1'\n"
    for saved in (text.replace(b"\n", b"\r\n"), codecs.BOM_UTF8 + text, text.rstrip(), guided):
        config.write_bytes(saved)
        assert bus() == prod

    for broken in (text.replace(b'"prod"', b"prod"), text.decode().encode("utf-16")):
        config.write_bytes(broken)
        error = elbow("status", status=1).err
        assert "samconfig.toml" in error
        assert "\\n" not in error
        assert bus("--stack prod --region us-east-1") == prod


def test_helm_values_repeat_the_stack_and_find_kops_api_server(kops, elbow, config, deploy):
    elbow("init", ENTER * 2)
    edits = 'Ingresses=true", "LoadBalancerClass=example.com/elbow'
    config.write_text(config.read_text().replace("Ingresses=false", edits))
    stack = deploy(kops, **parameters(config))
    run = elbow("helm-values", ELBOW_IMAGE="registry.example.com:5000/relay:1.10")
    assert run.err == ""
    assert yaml.safe_load(run.out) == {
        "image": {"repository": "registry.example.com:5000/relay", "tag": "1.10", "digest": ""},
        "region": "us-east-1",
        "eventBusName": stack.outputs["EventBusName"],
        "statusQueueUrl": stack.outputs["StatusQueueUrl"],
        "mode": "observe",
        "loadBalancerClass": "example.com/elbow",
        "externalServices": False,
        "targetGroupBindings": False,
        "ingresses": True,
        "apiServer": {"host": f"api.internal.{CLUSTER}", "port": 443},
        "nodeSelector": {installers.CONTROL_PLANE: ""},
        "replicas": 1,
    }


def test_helm_values_find_kubeadms_api_server_and_pin_no_relay_that_has_its_own_credentials(
    kubeadm, elbow, config, deploy
):
    def values(flags=""):
        return yaml.safe_load(elbow(f"helm-values --image relay {flags}").out)

    elbow(UNASKED, ENTER)
    assert elbow("helm-values --image relay", status=1).out == ""  # there is no stack yet
    deploy(kubeadm, **parameters(config))
    found = values()
    assert found["apiServer"] == {"host": "api.example.com", "port": 6443}
    assert (found["nodeSelector"], found["replicas"]) == ({}, 2)
    given = values("--api-server https://[2001:db8::1]:8443")
    assert given["apiServer"] == {"host": "2001:db8::1", "port": 8443}
    assert "ELBOW_IMAGE" in elbow("helm-values", status=1).err


def test_it_leaves_a_deployed_stack_as_it_is(kops, elbow, config, deploy):
    elbow(f"{UNASKED} --stack prod")
    written = parameters(config)
    deploy(kops, "prod", **written | {"Mode": "enforce", "MaxLoadBalancers": "2"})
    assert "enforces already" in elbow(f"{UNASKED} --force").err
    assert_has(config, Mode="enforce", MaxLoadBalancers="2")

    config.write_text(config.read_text().replace("us-east-1", "eu-west-1"))
    elbow(f"{UNASKED} --force --stack staging")
    assert "eu-west-1" not in config.read_text()

    config.unlink()
    deploy(kops, "other", **written | {"ClusterName": "other"})
    assert "another cluster's" in elbow(f"{UNASKED} --stack other", status=1).err
    assert not config.exists()
    for command in ("helm-values --image relay", "guardrails", "plan"):
        run = elbow(f"{command} --stack other --region us-east-1", status=1)
        assert (run.out, "leads to another cluster" in run.err) == ("", True)


def test_doctor_names_what_the_file_says_and_the_stack_lacks(kops, elbow, config, deploy):
    elbow(UNASKED)
    text = config.read_text()
    config.write_text(text.replace("PublicServices=none", "PublicServices=shop"))
    assert 'samconfig.toml: PublicServices is "shop"' in elbow("plan", status=1).err

    config.write_text(text)
    deploy(kops, **parameters(config))
    config.write_text(text.replace("Mode=observe", 'Mode=enforce", "PublicService=shop/*'))
    shown = elbow("doctor", status=1).out
    assert 'sets "PublicService", and the stack has no such parameter' in shown
    assert 'has Mode=enforce, and the stack has "observe"' in shown
    long_form = "ParameterKey=Mode,ParameterValue=observe"
    config.write_text(text.replace("Mode=observe", long_form))
    assert "samconfig.toml" not in elbow("helm-values --image relay").err
