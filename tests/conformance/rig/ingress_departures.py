"""Where elbow departs from LBC on purpose, for Ingresses.

Each function puts elbow's value in place of LBC's in a recorded snapshot, and its docstring gives
the reason. None of them looks at what the controller did.
"""

import copy
from collections.abc import Sequence

from rig import Json
from rig.lbc_departures import BACKEND_GROUP, LBC_RULE, SHARED_RULE

_LOGIN = "authenticate-cognito"
_SAME_URL = {"Host": "#{host}", "Path": "/#{path}", "Query": "#{query}"}


def amended(recorded: Json, earlier: Sequence[Json]) -> Json:
    """What elbow must reach where LBC reached `recorded`, after it had to reach `earlier`."""
    snapshot = copy.deepcopy(recorded)
    _status_ports(snapshot)
    _shared_rules(snapshot)
    _backend_group(snapshot, earlier)
    for balancer in snapshot["application"].values():
        _no_way_round_a_login(balancer["listeners"])
        for listener in balancer["listeners"].values():
            _tls(listener)
            _default_certificate(listener)
    return snapshot


def _status_ports(snapshot: Json) -> None:
    """LBC lists the whole group's ports in each member's status. They are optional, and it has no
    error to put there. elbow writes the hostname alone, as for a Service."""
    for ingress in snapshot.get("ingresses", {}).values():
        for entry in ingress["ingress"]:
            del entry["ports"]


def _shared_rules(snapshot: Json) -> None:
    """An LBC that still runs would revoke any rule with its own description."""
    rules = snapshot["security_groups"]["sg:nodes"]["ingress"]
    rules.update({rule: SHARED_RULE for rule, text in rules.items() if text == LBC_RULE})


def _backend_group(snapshot: Json, earlier: Sequence[Json]) -> None:
    """elbow keeps the group until `elbow teardown`, because another load balancer may be about to
    use it. LBC deletes it with the last one."""
    for before in earlier:
        for name, group in before["security_groups"].items():
            if name.startswith(BACKEND_GROUP):
                snapshot["security_groups"].setdefault(name, group)


def _tls(listener: Json) -> None:
    """LBC's default policy accepts TLS 1.0 and 1.1. No scenario asks for that one by name."""
    if listener.get("security_policy") == "ELBSecurityPolicy-2016-08":
        listener["security_policy"] = "ELBSecurityPolicy-TLS13-1-2-2021-06"


def _default_certificate(listener: Json) -> None:
    """LBC repeats the default certificate in the list for SNI. That costs a call, and a place in
    the quota."""
    for_sni = listener.pop("more_certificates", [])
    if others := [each for each in for_sni if each not in listener["certificate"]]:
        listener["more_certificates"] = others


def _no_way_round_a_login(listeners: Json) -> None:
    """AWS has logins only on HTTPS, and LBC serves the same paths on HTTP without one. elbow
    redirects such a request to the lowest port that has the login."""
    for port in sorted(listeners, key=int):
        guarded = [each for each in _handlers(listeners[port]) if _LOGIN in each]
        unguarded = [{k: v for k, v in each.items() if k != _LOGIN} for each in guarded]
        to_https = _SAME_URL | {"Protocol": "HTTPS", "Port": port, "StatusCode": "HTTP_301"}
        for plain in (each for each in listeners.values() if each["protocol"] == "HTTP"):
            for handler in (each for each in _handlers(plain) if each in unguarded):
                for action in handler.keys() - {"when"}:
                    del handler[action]
                handler["redirect"] = to_https


def _handlers(listener: Json) -> list[Json]:
    return [*listener.get("rules", {}).values(), listener["default"]]
