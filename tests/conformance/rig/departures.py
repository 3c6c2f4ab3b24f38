"""Where elbow's defaults depart from the peer's on purpose.

Each function puts elbow's value in place of the peer's in a recorded snapshot, and its docstring
gives the reason. None of them looks at what the controller did.
"""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from rig import Json
from rig.world import ANNOTATION_PREFIX

_KUBE_PROXY_PORT = 10256
_CLIENT = "kubernetes.io/rule/nlb/client="
_HEALTH = "kubernetes.io/rule/nlb/health="
_MTU = "kubernetes.io/rule/nlb/mtu"


@dataclass(frozen=True)
class _Balancer:
    name: str
    fields: Json  # its part of the snapshot
    groups: Json  # every security group in the snapshot
    service: Json

    def annotated(self, key: str) -> bool:
        return ANNOTATION_PREFIX + key in self.service["metadata"].get("annotations", {})

    def rule_sets(self) -> list[Json]:
        return [group["ingress"] for group in self.groups.values()]


def amended(recorded: Json, services: Mapping[str, Json], settings: Mapping[str, str]) -> Json:
    """What elbow must reach where the peer reached `recorded`."""
    snapshot = copy.deepcopy(recorded)
    network = [_network_tls, _udp_check]
    if settings.get("ELBOW_NLB_SECURITY_GROUPS") != "false":
        network.append(_network_group)
    classic = [_draining, _classic_tls, _named_group]
    for kind, departures in (("classic", classic), ("network", network)):
        for name, fields in snapshot[kind].items():
            service = services[name.removeprefix("lb:")]
            for depart in departures:
                depart(_Balancer(name, fields, snapshot["security_groups"], service))
    return snapshot


def _draining(balancer: _Balancer) -> None:
    """Without draining, every node that leaves cuts its open connections."""
    if not balancer.annotated("connection-draining-enabled"):
        balancer.fields["attributes"]["draining"] = 300


def _classic_tls(balancer: _Balancer) -> None:
    """The peer leaves AWS's own policy, which accepts TLS 1.0 and 1.1."""
    if balancer.annotated("ssl-negotiation-policy"):
        return
    policy = "ELBSecurityPolicy-TLS-1-2-2017-01"
    name = f"k8s-SSLNegotiationPolicy-{policy}"
    for listener in balancer.fields["listeners"].values():
        if listener["protocol"] in ("SSL", "HTTPS"):
            listener["policies"] = [name]
            balancer.fields["policies"][name] = {
                "type": "SSLNegotiationPolicyType",
                "Reference-Security-Policy": policy,
            }


def _named_group(balancer: _Balancer) -> None:
    """Other machines can be in a group that a Service names, and must not get every node port."""
    if not balancer.annotated("security-groups"):
        return
    checked = balancer.fields["health_check"]["Target"].split(":")[1].partition("/")[0]
    ports = {checked: _HEALTH} | {
        listener["backend"].split(":")[1]: _CLIENT
        for listener in balancer.fields["listeners"].values()
    }
    for rules in balancer.rule_sets():
        for group in balancer.fields["security_groups"]:
            if rules.pop(f"all {group}", None) is not None:
                for port, purpose in ports.items():
                    rules[f"tcp {port}-{port} {group}"] = purpose + balancer.name


def _network_tls(balancer: _Balancer) -> None:
    """The peer leaves AWS's own policy, which accepts TLS 1.0 and 1.1."""
    if balancer.annotated("ssl-negotiation-policy"):
        return
    for listener in balancer.fields["listeners"].values():
        if listener["protocol"] == "TLS":
            listener["security_policy"] = "ELBSecurityPolicy-TLS13-1-2-2021-06"


def _udp_check(balancer: _Balancer) -> None:
    """The peer checks a UDP port by TCP, which can never pass. kube-proxy answers for the node."""
    if balancer.annotated("healthcheck-port") or balancer.annotated("healthcheck-protocol"):
        return
    for listener in balancer.fields["listeners"].values():
        check = listener["target_group"]["health_check"]
        if listener["protocol"] != "UDP" or check["port"] != "traffic-port":
            continue
        check.update(protocol="HTTP", port=str(_KUBE_PROXY_PORT), path="/healthz")
        port = _node_port(listener)
        for rules in balancer.rule_sets():
            for traffic, source in _described(rules, _HEALTH + balancer.name):
                if traffic == f"tcp {port}-{port}":
                    moved = f"tcp {_KUBE_PROXY_PORT}-{_KUBE_PROXY_PORT} {source}"
                    rules[moved] = rules.pop(f"{traffic} {source}")


def _network_group(balancer: _Balancer) -> None:
    """The peer opens node ports to the clients, who can then go round the balancer.

    So the clients' rules move to a group on the balancer, and the nodes admit only that group.
    """
    group = f"sg:{_group_name(balancer.service)}"
    fronts = {
        f"{_node_port(listener)}-{_node_port(listener)}": f"{port}-{port}"
        for port, listener in balancer.fields["listeners"].items()
    }
    ingress = {}
    for rules in balancer.rule_sets():
        for traffic, source in _described(rules, _MTU):
            del rules[f"{traffic} {source}"]
        # A port that is both checked and served has one rule, described as the clients'.
        for purpose in (_HEALTH, _CLIENT):
            for traffic, source in _described(rules, purpose + balancer.name):
                rules[f"{traffic} {group}"] = rules.pop(f"{traffic} {source}")
                if purpose == _CLIENT:
                    protocol, ports = traffic.split()
                    ingress[f"{protocol} {fronts[ports]} {source}"] = ""
                    ingress[f"icmp 3-4 {source}"] = ""
    tags = dict(balancer.fields["tags"])
    del tags["kubernetes.io/service-name"]
    balancer.fields["security_groups"] = [group]
    balancer.groups[group] = {"ingress": ingress, "egress": {"all 0.0.0.0/0": ""}, "tags": tags}


def _group_name(service: Json) -> str:
    """The name that later versions of the peer give a network balancer's group."""
    namespace, name, uid = (service["metadata"][key] for key in ("namespace", "name", "uid"))
    digest = hashlib.sha256(f"kubernetes{name}{namespace}{uid}".encode()).hexdigest()
    stem = "-".join(part.replace("-", "")[:8] for part in (namespace, name))
    return f"k8s-{stem}-{digest[:10]}"


def _node_port(listener: Json) -> str:
    return str(listener["target_group"]["backend"].split(":")[1])


def _described(rules: Json, description: str) -> list[tuple[str, str]]:
    """The rules with this description, each as its traffic and its source."""
    found = (rule.rpartition(" ") for rule, text in rules.items() if text == description)
    return [(traffic, source) for traffic, _, source in found]
