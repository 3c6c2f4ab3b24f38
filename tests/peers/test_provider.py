"""docs/migrating.md, with the current cloud-provider-aws: there and back."""

import pytest

from harness import kubectl
from harness.local_aws import read_back
from harness.peer import PROVIDER
from harness.process import wait_for
from harness.release import CURRENT
from peers import node_rules
from peers.guide import Guide
from peers.provider import MANAGED
from peers.watch import disruptive

pytestmark = pytest.mark.skipif(bool(PROVIDER.obstacle()), reason=PROVIDER.obstacle() or "")

GUIDE = Guide("migrating.md")
NLB = {"type": "nlb"}
POLICY = "ELBSecurityPolicy-TLS13-1-2-2021-06"
TLS = {"ssl-cert": "$(cert:one)"}
PROXY = {"target-group-attributes": "proxy_protocol_v2.enabled=true"}
LOCAL = {"externalTrafficPolicy": "Local"}
HTTP, HTTPS, DNS = [{"port": 80}], [{"port": 443}], [{"port": 53, "protocol": "UDP"}]


def service(annotations, ports=HTTP, **spec):
    return {"annotations": annotations, "ports": ports, **spec}


WITHOUT_GROUPS = {
    "clb": service({}),
    "clb-tls": service(TLS | {"backend-protocol": "http", "proxy-protocol": "*"}, HTTPS),
    "nlb-tls": service(NLB | TLS, HTTPS),
    "nlb-local": service(NLB, **LOCAL),
    "nlb-ranges": service(NLB | {"internal": "true"}, loadBalancerSourceRanges=["10.0.0.0/8"]),
    "nlb-proxy": service(NLB | PROXY),
    "nlb-held": service(NLB | {"proxy-protocol": "*"}),  # which it ignores
}
WITH_A_GROUP = {"nlb-managed": service(NLB, loadBalancerSourceRanges=["192.0.2.0/24"])}
# Each is prepared as the way back says.
MADE_BY_ELBOW = {
    "new-clb": service({"connection-draining-enabled": "true"}),
    "new-nlb": service(NLB | {"internal": "true"}),
    "new-proxy": service(
        NLB | PROXY | {"healthcheck-protocol": "TCP", "healthcheck-port": "traffic-port"}, **LOCAL
    ),
    "new-udp": service(
        NLB
        | {
            "healthcheck-protocol": "HTTP",
            "healthcheck-port": "10256",
            "healthcheck-path": "/healthz",
        },
        DNS,
    ),
}


def test_there_and_back(aws, world, provider, installation, watch):
    names = [*WITHOUT_GROUPS, *WITH_A_GROUP]
    world.apply(WITHOUT_GROUPS)
    provider.start()
    provider.wait_for(WITHOUT_GROUPS)
    # AWS shows this attribute from the start, and the provider skips one that is not shown.
    for group in aws.elbv2.describe_target_groups()["TargetGroups"]:
        off = {"Key": "proxy_protocol_v2.enabled", "Value": "false"}
        aws.elbv2.modify_target_group_attributes(
            TargetGroupArn=group["TargetGroupArn"], Attributes=[off]
        )
    provider.start(setting=MANAGED)
    world.apply(WITH_A_GROUP)
    provider.wait_for(names)
    for node in world.machines:
        kubectl.wait_for_network(world, node, unavailable=False)
    watch.wait_until_serving(2 * len(names))
    built = read_back(world)
    assert built["network"]["lb:default/nlb-managed"]["security_groups"]
    assert built["network"]["lb:default/nlb-proxy"]["listeners"]["80"]["target_group"][
        "proxy_protocol_v2"
    ]
    watch.start()

    installation.cli.environment["ELBOW_UPSTREAM_CLUSTER_NAME"] = world.cluster
    doctor, plan = map(installation.run, GUIDE.commands("1. Plan"))
    assert "service-controller left Events" in doctor
    assert plan.endswith("No changes.\n")
    assert plan.count("until this setting is edited") == 1

    tightest, status = GUIDE.commands("2. Observe")
    words = installation.run(tightest.removesuffix(" > guardrails.txt")).split()
    guardrails = dict(word.split("=", 1) for word in words)
    del guardrails["NodePortRange"]  # as the page says to, if nothing may change
    installation.install(Mode="observe", UpstreamClusterName=world.cluster, **guardrails)
    assert installation.run(status).count(" planned ") == len(names)
    assert watch.check() == []

    off = "3. Switch off the old controllers"
    rest = provider.start(GUIDE.quotes(off, "--controllers=*,-service,-route"), MANAGED)
    wait_for("its other controllers", lambda: 'Started "cloud-node-c' in "".join(rest.log_tail(30)))
    [plan] = GUIDE.commands(off)
    assert installation.run(plan).endswith("No changes.\n")

    installation.update(Mode="enforce")
    status, _plan = map(installation.run, GUIDE.commands("4. Enforce"))
    assert status.count(" ready ") == len(names)
    installation.sweep()
    assert watch.check() == []
    assert read_back(world) == built

    # With the guardrails lifted, elbow serves a new node and new Services.
    parameters = CURRENT.template()["Parameters"]
    installation.update(**{name: parameters[name]["Default"] for name in guardrails})
    world.add_nodes({"node-3": {}})
    world.apply(MADE_BY_ELBOW)
    names += MADE_BY_ELBOW
    watch.wait_until_serving(3 * len(names))
    kubectl.wait_for_network(world, "node-3", unavailable=False)
    installation.settle()
    assert not any(write.startswith("peer:") for write in watch.check())
    assert rest.exit_code() is None

    # The way back.
    installation.restart_relay(ELBOW_MODE="observe")
    installation.update(Mode="observe")
    left = read_back(world)
    kept = node_rules.rename(aws.ec2, GUIDE.script("The way back"))
    provider.start(setting=MANAGED)
    provider.wait_for(names)
    node_rules.revoke(aws.ec2, node_rules.described(aws.ec2, kept))
    writes = watch.check()
    assert {write.partition(":")[0] for write in writes} == {"peer"}
    assert disruptive(writes) == []
    taken = read_back(world)
    for part in ("classic", "network", "routes"):
        assert taken[part] == left[part]

    watch.stop()
    world.delete(names)
    for name in names:
        kubectl.wait_until_gone(world.kube, name)
    end = read_back(world)
    assert (end["classic"], end["network"], end["unused_target_groups"]) == ({}, {}, [])
    assert {name: group["ingress"] for name, group in end["security_groups"].items()} == {
        "sg:nodes": {}
    }


def test_it_undoes_and_refuses_what_the_way_back_says(aws, world, provider, installation, watch):
    def ports(*numbers):
        return [{"name": f"port-{n}", "port": n, "nodePort": 30000 + n} for n in numbers]

    served = {
        "proxy": service(NLB | {"proxy-protocol": "*"}, ports(70), **LOCAL),
        "group": service(NLB, ports(80)),
        "clb": service({}, ports(90)),
        "udp": service(NLB, [{"port": 53, "protocol": "UDP", "nodePort": 30053}]),
        "tls": service(NLB | TLS | {"backend-protocol": "https"}, ports(443)),
    }
    refused = {
        "ports": service({"proxy-protocol": "1"}, ports(1)),
        "extra": service(NLB | {"extra-security-groups": "$(sg:vpn)"}, ports(2)),
        "key": service(NLB | {"target-group-attributes": "stickiness.enabled=true"}, ports(3)),
    }

    def listener(state, name):
        [found] = state["network"][f"lb:default/{name}"]["listeners"].values()
        return found

    def own_rules(state, name):
        [group] = state["network"][f"lb:default/{name}"]["security_groups"]
        return state["security_groups"][group]["ingress"]

    def node_rules(state, port):
        rules = state["security_groups"]["sg:nodes"]["ingress"]
        return [rule.split()[2] for rule in rules if rule.startswith(f"tcp {port}-{port} ")]

    installation.install(NodePortRange="30000-32767", UpstreamClusterName=world.cluster)
    world.apply(served | refused)
    hostnames = {name: kubectl.wait_for_hostname(world.kube, name) for name in served | refused}
    installation.settle()
    installation.update(Mode="observe")
    before = read_back(world)
    watch.start()
    provider.start()
    provider.wait_for(served)
    reasons = provider.wait_for(refused, "SyncLoadBalancerFailed")
    after = read_back(world)

    def change(read):
        return read(before), read(after)

    def of_group(name, field):
        return change(lambda state: listener(state, name)["target_group"][field])

    assert of_group("proxy", "proxy_protocol_v2") == (True, False)
    assert [check["protocol"] for check in of_group("udp", "health_check")] == ["HTTP", "TCP"]
    assert of_group("tls", "backend") == ("instance TLS:30443", "instance TCP:30443")
    assert change(lambda state: listener(state, "tls")["security_policy"]) == (POLICY, POLICY)
    draining = change(lambda state: state["classic"]["lb:default/clb"]["attributes"]["draining"])
    assert draining == (300, False)
    group = before["network"]["lb:default/group"]["security_groups"]
    assert change(lambda state: node_rules(state, 30080)) == (group, ["0.0.0.0/0"])
    # It revokes the old rule first.
    [name] = (name for name, stable in world.names.items() if stable == "lb:default/group")
    lost = [fault for fault in watch.faults() if fault.startswith(name)]
    watch.stop()
    assert lost
    assert all("after peer:RevokeSecurityGroupIngress" in fault for fault in lost)
    assert "the only value supported currently is '*'" in reasons["ports"]
    assert "is not supported by NLB" in reasons["extra"]
    assert "stickiness.enabled" in reasons["key"]

    # A new port stays shut: in the Network one's group, and on the nodes for the Classic one.
    provider.forget_events()
    world.apply({"group": {"ports": ports(80, 81)}, "clb": {"ports": ports(90, 91)}})
    provider.wait_for(["group", "clb"])
    after = read_back(world)
    assert own_rules(after, "group") == own_rules(before, "group")
    nodes = after["security_groups"]["sg:nodes"]["ingress"]
    assert node_rules(after, 30091) == []
    assert not any(rule.startswith("all ") for rule in nodes)

    # Managed mode opens the first. For a TLS listener it asks for a protocol that EC2 lacks.
    aws.calls.clear()
    provider.start(setting=MANAGED)
    provider.wait_for(["group"])
    assert "tcp 81-81 0.0.0.0/0" in own_rules(read_back(world), "group")

    def asks_for_tls():
        grants = (x for x in aws.calls if x.action == "AuthorizeSecurityGroupIngress")
        return any("tls" in call.parameters.values() for call in grants)

    wait_for("a rule for the protocol tls", asks_for_tls)
    assert {name: kubectl.hostname(world.kube, name) for name in hostnames} == hostnames
