"""The template refuses a setting if, and only if, the functions would exit because of it."""

import itertools
import os
import re
import subprocess

import pytest
from botocore.exceptions import ClientError

from harness import template
from harness.deploy import by_cloudformation, update
from harness.release import CURRENT
from harness.sample_cluster import ENFORCE, stack_parameters

QUOTAS = ["0", "00", "1", "+1", "060", "60.0", "0.5", "1e3", "-1", str(2**64 - 1), "9" * 20]
IPV4 = [
    *("10.244.0.0/16", "10.244.1.7/16", "255.255.255.255/32", "0.0.0.0/1", "10.0.0.0/08"),
    *("10.244.0/16", "10.244.0.0.0/16", "10.244.0.0./16", "10..244.0/16", "10.256.0.0/16"),
    *("10.044.0.0/16", "10.244.0.0/33", "10.244.0.0/016", "0.0.0.0/0", "0.0.0.0/00", "10.244.0.0"),
]
IPV6 = [
    *("fd00::/56", "FD00:10:244::/056", "::/1", "::1/128", "::/0", "fd00::/129", "fd00::/0056"),
    *("fd00:/56", "fd00:::/56", "fd00::1::/56", "fd000::/56", ":fd00::/56", "fd00::1:/56"),
    *("::ffff:10.0.0.0/104", "::ffff:10.0.0/104", "10.0.0.0::/104"),
    # Every number of groups, on both sides of "::" and without it.
    *(
        ":".join(["1a"] * before) + gap + ":".join(["2"] * after + end) + "/64"
        for before in range(9)
        for after in range(9 - before)
        for gap in ("::", ":")
        for end in ([], ["10.0.0.0"])
    ),
]
LISTS = ["", "10.0.0.0/8,fd00::/56", "10.0.0.0/8,10.0.0/8", "10.0.0.0/810.0.0.0/8", "::/1::/1"]
VALUES = {
    "ELBOW_CLUSTER_NAME": ["prod.example.com", "c" * 100, "c" * 101, "prod/a", ""],
    "ELBOW_VPC_ID": ["vpc-0a", "vpc-" + "a" * 64, "vpc-" + "a" * 65, "vpc-", "subnet-0a", ""],
    "ELBOW_POD_CIDRS": [*IPV4, *IPV6, *LISTS, "none", "any", "none,10.0.0.0/8", "10.0.0.0/8,none"],
    "ELBOW_ELB_SECURITY_GROUP": ["", "sg-" + "a" * 64, "sg-" + "a" * 65, "sg-0a,sg-0b"],
    "ELBOW_ROUTE_TABLE_IDS": ["", "rtb-0a,rtb-" + "b" * 64, "rtb-" + "a" * 65, "rtb-0a,sg-0b"],
    "ELBOW_SHARED_HEALTH_PROBE_PATH": ["/", "/healthz?full", "healthz"],
    "ELBOW_SHARED_HEALTH_PROBE_PORT": [
        *("0", "1", "+080", "80.5", "9999", "10256", "59999", "64999", "65499", "65529"),
        *("65535", "65536", "65540", "65600", "66000", "70000"),
    ],
    "ELBOW_DRAIN_DEADLINE_SECONDS": ["0", "999", "6999", "7199", "7200", "7201", "300.0", "-1"],
    "ELBOW_SETTLE_SECONDS": ["0", "03", "+3", "29", "30", "31", "0.5", "-1"],
    "ELBOW_QUOTA_RULES_PER_GROUP": QUOTAS,
    "ELBOW_QUOTA_ROUTES_PER_TABLE": QUOTAS,
    "ELBOW_QUOTA_CLASSIC_LISTENERS": QUOTAS,
    "ELBOW_QUOTA_CLASSIC_INSTANCES": QUOTAS,
    "ELBOW_QUOTA_NETWORK_TARGETS": QUOTAS,
    "ELBOW_QUOTA_NETWORK_TARGETS_PER_ZONE": QUOTAS,
    "ELBOW_QUOTA_TARGETS_PER_GROUP": QUOTAS,
    "ELBOW_QUOTA_APPLICATION_RULES": QUOTAS,
    "ELBOW_QUOTA_APPLICATION_CERTIFICATES": QUOTAS,
    "ELBOW_QUOTA_APPLICATION_TARGETS": QUOTAS,
}
SERVICES = [
    *("none", "*", "*/*", "shop/web", "shop/*,*/web-*", "shop/web , ingress/*", "shop/web,*"),
    *("shop/web,*/web", "shop/web,*-prod/*"),
    *("shop/www.example.com", "shop/*.example.com", "shop.example/web", "shop/web_1"),
    *("any", "None", "none,shop/web", "web", "shop/", "/web", "Shop/web", "a/b/c", "a/b c/d"),
]
PORTS = [0, 1, 9, 10, 80, 443, 9999, 30000, 30001, 32767, 65535, 65536]
GUARDRAILS = {
    "ELBOW_PUBLIC_SERVICES": SERVICES,
    "ELBOW_ALLOWED_SOURCE_RANGES": [
        *(IPV4 + IPV6 + LISTS),
        *("any", "none", "Any", "any,10.0.0.0/8", "10.0.0.0/8,none", "10.0.0.0/8 , ::/0"),
    ],
    "ELBOW_ALLOWED_RESOURCES": [
        *("", "any", "none", "*", "sg-0a, pl-*", "arn:aws:iam::1:server-certificate/a+b=c@d_e.f"),
        *("many,nonesuch", "sg-0a sg-0b", "sg-?", "sg-0a;sg-0b"),
    ],
    "ELBOW_NODE_PORT_RANGE": [
        *("", "any", "none", "30000", "30000-", "-32767", "1-2-3", "30000:32767"),
        *(f"{low}-{high}" for low in PORTS for high in PORTS),
    ],
    "ELBOW_MAX_LOAD_BALANCERS": ["", "0", "1", "020", "9" * 9, "-1", "1.5", "ten", "9" * 20],
    "ELBOW_PROTECTED_SERVICES": ["", *SERVICES],
    "ELBOW_INGRESS_GROUPS": SERVICES,
    "ELBOW_INGRESS_HOSTS": SERVICES,
}
EXTERNAL = {
    "ELBOW_EXTERNAL_CLUSTER_NAME": ["", "prod_1.example.com", "c" * 100, "c" * 101, "prod/a"],
}
PATTERNED = VALUES | GUARDRAILS | EXTERNAL


def parameter(variable):
    return template.expanded()["Parameters"][template.parameter_name(variable)]


def a_function_reads(variable, value, release=CURRENT):
    """Settings come first. Then it stops for want of a table, before it makes any client."""
    environment = {"ELBOW_CLUSTER_NAME": "c", "ELBOW_VPC_ID": "vpc-0a", "ELBOW_MODE": "enforce"}
    environment |= {"ELBOW_POD_CIDRS": "10.244.0.0/16", variable: value}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    environment["AWS_ENDPOINT_URL"] = "http://127.0.0.1:9"
    said = subprocess.run(
        [release.binary("sweep")], env=environment, capture_output=True, text=True
    ).stdout
    assert f"{variable} is" in said or "ELBOW_TABLE is not set" in said
    return f"{variable} is" not in said


@pytest.mark.parametrize("variable", PATTERNED)
def test_a_pattern_allows_what_a_function_reads(variable):
    pattern, values = parameter(variable)["AllowedPattern"], PATTERNED[variable]
    allowed = {value for value in values if re.fullmatch(pattern, value)}
    assert allowed == {value for value in values if a_function_reads(variable, value)}


def test_none_has_one_spelling():
    """A condition cannot ignore case, so any other would leave the permission to change routes."""
    for spelling in ("None", "NONE"):
        assert not re.fullmatch(parameter("ELBOW_POD_CIDRS")["AllowedPattern"], spelling)


@pytest.mark.parametrize("name", ["PUBLIC_SERVICES", "INGRESS_GROUPS", "INGRESS_HOSTS"])
def test_a_list_of_allowed_names_cannot_be_empty(name):
    """It could be taken for "none" as well as for the default."""
    assert not re.fullmatch(parameter(f"ELBOW_{name}")["AllowedPattern"], "")


@pytest.mark.parametrize("value", ["any,sg-0a", "sg-0a, none"])
def test_a_keyword_cannot_be_one_of_the_resources(value):
    assert not re.fullmatch(parameter("ELBOW_ALLOWED_RESOURCES")["AllowedPattern"], value)


def test_the_pattern_of_a_port_range_compares_its_ends():
    pattern = re.compile(parameter("ELBOW_NODE_PORT_RANGE")["AllowedPattern"])
    ports = [*range(130), *range(990, 1010), *range(9990, 70000, 271), *range(65525, 65545)]
    for low, high in itertools.product(ports, ports):
        assert bool(pattern.fullmatch(f"{low}-{high}")) == (1 <= low <= high <= 65535), (low, high)


def test_every_other_setting_is_a_choice_or_any_text():
    function = template.expanded()["Resources"]["SweepFunction"]["Properties"]
    made_by_the_stack = {"ELBOW_TABLE", "ELBOW_EVENT_BUS", "ELBOW_QUEUE_URL", "ELBOW_ROLE_IDS"}
    settings = function["Environment"]["Variables"].keys() - made_by_the_stack
    for variable in settings - PATTERNED.keys():
        for value in parameter(variable).get("AllowedValues", ["any text, 0.5"]):
            assert a_function_reads(variable, value), variable


@pytest.mark.parametrize(("name", "typo"), [("PodCidrs", "10.244.0/16"), ("SettleSeconds", "0.5")])
def test_a_typo_stops_the_deployment(deploy, cluster, name, typo):
    with pytest.raises(ClientError, match=f"Parameter '{name}' must be"):
        deploy(cluster, **{name: typo})


@pytest.mark.parametrize("name", ["ClusterName", "VpcId", "PodCidrs", "Mode"])
def test_leaving_out_what_has_no_safe_default_stops_the_deployment(aws, cluster, name):
    parameters = stack_parameters(cluster) | ENFORCE
    del parameters[name]
    with pytest.raises(ClientError, match=f"Parameter '{name}' has no Default"):
        by_cloudformation(aws.site, parameters)


def test_unasked_network_load_balancers_have_groups_and_kops_tag_follows_the_instances(stack):
    assert stack.settings()["ELBOW_NLB_SECURITY_GROUPS"] == "true"
    assert stack.settings()["ELBOW_LEGACY_CLUSTER_TAG"] == "auto"


def test_an_update_keeps_what_it_is_not_given(deploy, cluster):
    stack = deploy(cluster, Mode="observe", PodCidrs="", NlbSecurityGroups=False)
    expected = stack.settings() | {"ELBOW_LEGACY_CLUSTER_TAG": "true"}
    assert update(stack, LegacyClusterTag=True).settings() == expected
