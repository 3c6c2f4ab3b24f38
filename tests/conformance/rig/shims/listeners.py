"""The listeners of Network and Application Load Balancers."""

from copy import deepcopy
from typing import Any

from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig import Json, alb_defaults
from rig.shims import Method, around

_IDLE_TIMEOUT = "tcp.idle_timeout.seconds"
_ATTRIBUTES = alb_defaults.LISTENER | {each: {_IDLE_TIMEOUT: "350"} for each in ("TCP", "TCP_UDP")}


@around(v2.ELBv2Backend, "create_listener")
def _create_listener(self: Any, original: Method, **request: Any) -> Any:
    """A port has one listener, and only TLS has a security policy. moto: any number, and all."""
    for listener in self.describe_listeners(request["load_balancer_arn"], []):
        if listener.port == request["port"]:
            if listener.request != {**request, "tags": None}:
                raise v2_errors.DuplicateListenerError
            return listener
    listener = original(**deepcopy(request))  # moto writes in the actions
    listener.request = {**request, "tags": None}
    _drop_unused_tls_settings(listener)
    return listener


@around(v2.ELBv2Backend, "modify_listener")
def _modify_listener(
    self: Any,
    original: Method,
    arn: str,
    port: int | None,
    protocol: str | None,
    policy: str | None,
    certificates: list[Json],
    actions: list[Json],
) -> Any:
    """TLS and UDP listeners can be changed too, and a new default certificate leaves the list for
    SNI alone. moto: UnsupportedProtocol, and empties an HTTPS listener's list."""
    for_sni = self.describe_listeners(None, [arn])[0].certificates[1:]
    listener = original(arn, port, None, policy, certificates, actions)
    listener.request = None
    listener.protocol = protocol or listener.protocol
    listener.ssl_policy = listener.ssl_policy or "ELBSecurityPolicy-2016-08"
    if certificates:
        listener.certificate = certificates[0]["CertificateArn"]
        listener.certificates = [listener.certificate, *for_sni]
    _drop_unused_tls_settings(listener)
    return listener


@around(ELBV2Response, "modify_listener")
def _modify_alpn_policy(self: Any, original: Method) -> Any:
    """A listener's ALPN policy can be changed. moto: ignores it."""
    answer = original()
    if policy := self._get_param("AlpnPolicy"):
        [listener] = self.elbv2_backend.describe_listeners(None, [self._get_param("ListenerArn")])
        listener.alpn_policy = policy
    return answer


def _drop_unused_tls_settings(listener: Any) -> None:
    if listener.protocol not in ("TLS", "HTTPS"):
        listener.ssl_policy, listener.certificate, listener.certificates = None, None, []
        listener.alpn_policy = []


@around(v2.ELBv2Backend, "describe_listener_attributes")
def _describe_attributes(self: Any, original: Method, listener_arn: str) -> Any:
    """A listener has the attributes of its protocol. moto: every one has TCP's idle timeout."""
    [listener] = self.describe_listeners(None, [listener_arn])
    written, defaults = original(listener_arn), _ATTRIBUTES.get(listener.protocol, {})
    return {key: written.get(key, default) for key, default in defaults.items()}


@around(v2.ELBv2Backend, "modify_listener_attributes")
def _modify_attributes(self: Any, original: Method, listener_arn: str, attrs: list[Json]) -> Any:
    """The key must be one that the listener has, and the timeout in range. moto: takes anything."""
    known = self.describe_listener_attributes(listener_arn)
    for key, value in ((each["Key"], each.get("Value", "")) for each in attrs):
        if key not in known:
            raise v2_errors.ValidationError(f"Listener attribute key '{key}' is not recognized")
        if key == _IDLE_TIMEOUT and not (value.isdecimal() and 60 <= int(value) <= 6000):
            raise v2_errors.ValidationError(f"'{key}' must be between '60-6000' inclusive")
    original(listener_arn, [{"Value": ""} | each for each in attrs])
    return self.describe_listener_attributes(listener_arn)
