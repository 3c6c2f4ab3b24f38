"""Where elbow departs from LBC on purpose.

Each function puts elbow's value in place of LBC's in a recorded snapshot, and its docstring gives
the reason. None of them looks at what the controller did.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rig import Json
from rig.world import ANNOTATION_PREFIX

BACKEND_GROUP = "sg:k8s-traffic-"
LBC_RULE = "elbv2.k8s.aws/targetGroupBinding=shared"
SHARED_RULE = "elbow/shared"
_CLIENT_RULE = "kubernetes.io/rule/nlb/client="
_PRESERVE = "preserve_client_ip.enabled"


@dataclass(frozen=True)
class _Listener:
    balancer: str
    port: str
    fields: Json  # its part of the snapshot
    balancer_fields: Json
    service: Json

    @property
    def group(self) -> Json:
        found: Json = self.fields["target_group"]
        return found

    @property
    def to_nodes(self) -> bool:
        return bool(self.group["backend"].startswith("instance"))

    @property
    def backend_group(self) -> str | None:
        return next(iter(_backend_groups(self.balancer_fields["security_groups"])), None)

    def annotation(self, key: str) -> str:
        return str(self.service["metadata"].get("annotations", {}).get(ANNOTATION_PREFIX + key, ""))

    def tcp_ports(self) -> set[int]:
        """The TCP ports that its targets must admit."""
        group, checked = self.group, self.group["health_check"]["port"]
        own = _target_ports(group) or {int(group["backend"].rpartition(":")[2])}
        if checked == "traffic-port":
            return own
        return {int(checked)} if self.fields["protocol"] == "UDP" else {int(checked), *own}


@dataclass(frozen=True)
class _State:
    snapshot: Json
    services: Mapping[str, Json]
    earlier: Sequence[Json]  # what elbow had to reach in the steps before this one

    def listeners(self) -> Iterator[_Listener]:
        for name, balancer in self.snapshot["network"].items():
            service = self.services[balancer["tags"]["service.k8s.aws/stack"]]
            for port, fields in balancer["listeners"].items():
                yield _Listener(name, port, fields, balancer, service)

    def earlier_groups(self, listener: _Listener) -> Iterator[Json]:
        for snapshot in self.earlier:
            listeners = snapshot["network"].get(listener.balancer, {}).get("listeners", {})
            if listener.port in listeners:
                yield listeners[listener.port]["target_group"]

    @property
    def node_rules(self) -> Json:
        rules: Json = self.snapshot["security_groups"]["sg:nodes"]["ingress"]
        return rules

    def fold_again(self, group: str, more_ports: Iterable[int] = ()) -> None:
        """Make the nodes' TCP rule for the backend group span what the listeners need now."""
        ports = set(more_ports).union(*(x.tcp_ports() for x in self.listeners() if x.backend_group))
        for rule in list(self.node_rules):
            if rule.startswith("tcp ") and rule.endswith(group):
                del self.node_rules[rule]
        self.node_rules[f"tcp {min(ports)}-{max(ports)} {group}"] = SHARED_RULE


def amended(recorded: Json, services: Mapping[str, Json], earlier: Sequence[Json]) -> Json:
    """What elbow must reach where LBC reached `recorded`."""
    state = _State(copy.deepcopy(recorded), services, earlier)
    for depart in (_finalizer, _status_ports, _shared_rules, _backend_group):
        depart(state)
    for listener in state.listeners():
        for depart_for in (
            _tls,
            _lone_certificate,
            _hairpin,
            _udp_check,
            _own_rules,
            _rule_outlasts_pods,
            _former_group,
        ):
            depart_for(state, listener)
    return state.snapshot


def _finalizer(state: _State) -> None:
    """LBC's finalizer is how `elbow doctor` knows that LBC holds a Service. So elbow uses
    Kubernetes' own, as for every other Service."""
    for service in state.snapshot["services"].values():
        if service.get("finalizers") == ["service.k8s.aws/resources"]:
            service["finalizers"] = ["service.kubernetes.io/load-balancer-cleanup"]


def _status_ports(state: _State) -> None:
    """LBC repeats the spec's ports in the status. They are optional, and it has no error to put
    there. elbow writes the hostname alone, as LBC did before 2.17."""
    for service in state.snapshot["services"].values():
        for entry in service["ingress"]:
            del entry["ports"]


def _shared_rules(state: _State) -> None:
    """An LBC that stays for Ingress would revoke any rule with its own description."""
    for rule, text in state.node_rules.items():
        if text == LBC_RULE and BACKEND_GROUP in rule:
            state.node_rules[rule] = SHARED_RULE


def _backend_group(state: _State) -> None:
    """elbow makes the group with the first load balancer, and keeps it until `elbow teardown`,
    because another Service may be about to use it. LBC makes it even for a Service that it
    refuses, and deletes it with the last one."""
    groups = state.snapshot["security_groups"]
    if not any(listener.backend_group for listener in state.listeners()):
        for name in _backend_groups(groups):
            del groups[name]
    for snapshot in state.earlier:
        for name in _backend_groups(snapshot["security_groups"]):
            groups.setdefault(name, snapshot["security_groups"][name])


def _tls(_state: _State, listener: _Listener) -> None:
    """LBC's default policy accepts TLS 1.0 and 1.1."""
    if listener.fields["protocol"] == "TLS" and not listener.annotation("ssl-negotiation-policy"):
        listener.fields["security_policy"] = "ELBSecurityPolicy-TLS13-1-2-2021-06"


def _lone_certificate(_state: _State, listener: _Listener) -> None:
    """LBC repeats the default certificate in the list for SNI. Alone, it is served either way."""
    if listener.fields.get("more_certificates") == listener.fields.get("certificate"):
        listener.fields.pop("more_certificates", None)


def _hairpin(state: _State, listener: _Listener) -> None:
    """With its address preserved, a pod's connection to an internal load balancer hangs whenever
    it comes back to the pod's node. Under `Cluster`, kube-proxy hides the address anyway.
    A live target group keeps what it was made with."""
    if (
        listener.to_nodes
        and listener.balancer_fields["scheme"] == "internal"
        and listener.backend_group
        and listener.fields["protocol"] in ("TCP", "TLS")
        and listener.service["spec"]["externalTrafficPolicy"] == "Cluster"
        and _PRESERVE not in listener.annotation("target-group-attributes")
        and all(_PRESERVE in group["attributes"] for group in state.earlier_groups(listener))
    ):
        listener.group["attributes"][_PRESERVE] = "false"


def _udp_check(state: _State, listener: _Listener) -> None:
    """LBC checks a UDP node port by TCP, which can never pass. kube-proxy answers for the node."""
    check = listener.group["health_check"]
    if listener.to_nodes and (listener.fields["protocol"], check["port"]) == (
        "UDP",
        "traffic-port",
    ):
        check.update(protocol="HTTP", port="10256", path="/healthz", codes="200-399")
        if listener.backend_group:
            state.fold_again(listener.backend_group)


def _own_rules(state: _State, listener: _Listener) -> None:
    """Without a group, a load balancer's node rules are its own, and elbow describes them so."""
    if not listener.balancer_fields["security_groups"]:
        traffic = tuple(f"tcp {port}-{port} " for port in listener.tcp_ports())
        for rule, text in state.node_rules.items():
            if text == LBC_RULE and rule.startswith(traffic):
                state.node_rules[rule] = _CLIENT_RULE + listener.balancer


def _rule_outlasts_pods(state: _State, listener: _Listener) -> None:
    """LBC shuts a port as soon as its last pod goes, though that target is still draining.
    elbow keeps it open then, and for as long as the Service has no pod at all."""
    before = list(state.earlier_groups(listener))[-1:]
    if listener.to_nodes or not listener.backend_group or not before:
        return
    if left := _target_ports(before[0]) - _target_ports(listener.group):
        state.fold_again(listener.backend_group, left)


def _former_group(state: _State, listener: _Listener) -> None:
    """AWS may still send connections to a group that a listener has left. So it stays for five
    minutes, with its node rule, which is longer than a scenario lasts."""
    former = {group["backend"] for group in state.earlier_groups(listener)}
    for backend in former - {listener.group["backend"]}:
        unused = state.snapshot["unused_target_groups"]
        unused[:] = sorted([*unused, backend.partition(" ")[2]])
        if listener.backend_group:
            state.fold_again(listener.backend_group, [int(backend.rpartition(":")[2])])


def _backend_groups(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith(BACKEND_GROUP)]


def _target_ports(group: Json) -> set[int]:
    return {int(name.rpartition(" ")[2]) for name in group["targets"]}
