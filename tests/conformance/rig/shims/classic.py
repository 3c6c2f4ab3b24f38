"""Classic load balancers."""

import re
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.models import ec2_backends
from moto.elb import models as elb
from moto.elb.exceptions import LoadBalancerNotFoundError, PolicyNotFoundError
from moto.elb.responses import ELBResponse

from rig import Json, moto_health
from rig.shims import Method, around


def install() -> None:
    del elb.FakeListener.instance_protocol  # read-only there; _keep_instance_protocols sets it


@around(elb.ELBBackend, "get_load_balancer")
def _find_classic(self: Any, original: Method, name: str) -> Any:
    """A call on a balancer that is gone gives LoadBalancerNotFound. moto: HTTP 500, mostly."""
    if name not in self.load_balancers:
        raise LoadBalancerNotFoundError(name)
    return original(name)


def _keep_instance_protocols(balancer: Any, ports: list[Json]) -> None:
    """A listener has an InstanceProtocol of its own. moto: repeats the front-end protocol."""
    asked = {port["LoadBalancerPort"]: port.get("InstanceProtocol") for port in ports}
    for listener in balancer.listeners:
        if listener.load_balancer_port in asked:
            default = "HTTP" if listener.protocol.startswith("HTTP") else "TCP"
            listener.instance_protocol = (asked[listener.load_balancer_port] or default).upper()


@around(elb.ELBBackend, "create_load_balancer")
def _create_classic(self: Any, original: Method, **request: Any) -> Any:
    """A new balancer has a default TCP health check. moto: none, which crashes the peer."""
    balancer = original(**request)
    _keep_instance_protocols(balancer, request["ports"])
    target = f"TCP:{balancer.listeners[0].instance_port}"
    self.configure_health_check(balancer.name, 5, 10, 2, 30, target)
    return balancer


@around(elb.ELBBackend, "create_load_balancer_listeners")
def _create_classic_listeners(self: Any, original: Method, name: str, ports: list[Json]) -> Any:
    balancer = original(name, ports)
    _keep_instance_protocols(balancer, ports)
    return balancer


@around(elb.ELBBackend, "delete_load_balancer_listeners")
def _delete_classic_listeners(self: Any, original: Method, name: str, ports: list[int]) -> None:
    """Several ports can go in one call. moto: keeps them, and duplicates the other listeners."""
    for port in ports:
        original(name, [port])


@around(ELBResponse, "set_load_balancer_policies_for_backend_server")
def _set_backend_policies(self: Any, original: Method) -> Any:
    """Any instance port takes policies, which must exist. moto: ignores ports added later."""
    balancer = self.elb_backend.get_load_balancer(self._get_param("LoadBalancerName"))
    defined = {policy.policy_name for policy in balancer.policies}
    if not defined.issuperset(self._get_param("PolicyNames", [])):
        raise PolicyNotFoundError
    port = self._get_int_param("InstancePort")
    if all(backend.instance_port != port for backend in balancer.backends):
        balancer.backends.append(elb.FakeBackend(port))
    return original()


@around(
    ELBResponse, "register_instances_with_load_balancer", "deregister_instances_from_load_balancer"
)
def _change_classic_instances(self: Any, original: Method) -> Any:
    """Instances are a set, and the answer lists it. moto: keeps repeats, answers with no ids."""
    balancer = self.elb_backend.get_load_balancer(self._get_param("LoadBalancerName"))
    original()
    balancer.instance_sparse_ids = list(dict.fromkeys(balancer.instance_sparse_ids))
    return ActionResult({"Instances": balancer.instances})


@around(elb.ELBBackend, "modify_load_balancer_attributes")
def _modify_classic_attributes(self: Any, original: Method, name: str, **request: Any) -> None:
    """The draining timeout is the one that was set. moto: stores its default beside it."""
    if draining := request.get("connection_draining"):
        request["connection_draining"] = {key.lower(): value for key, value in draining.items()}
    original(name, **request)


@around(ELBResponse, "describe_instance_health")
def _check_classic_instances(self: Any, original: Method) -> Any:
    """An instance is in service if it passes the check. moto: if it runs, and never says why."""
    answer = original()
    balancer = self.elb_backend.get_load_balancer(self._get_param("LoadBalancerName"))
    ec2 = ec2_backends[self.current_account][self.region]
    subnets = [ec2.get_subnet(subnet) for subnet in balancer.subnets]
    port = int(re.split("[:/]", balancer.health_check.target)[1])
    for entry in answer.result["InstanceStates"]:
        if entry["InstanceId"] in balancer.instance_ids:
            instance = ec2.get_instance(entry["InstanceId"])
            found = moto_health.check(instance, port, subnets, balancer.security_groups)
            entry["State"], entry["ReasonCode"], entry["Description"] = moto_health.CLASSIC[found]
    return answer
