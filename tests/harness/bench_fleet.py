"""A cluster too large for moto: copied instances, what refers to them, and Nodes of a real size."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness import ACCOUNT
from rig import Json
from rig.host import REGION
from rig.proxy import Call, Proxy, Reply
from rig.vpc import Vpc

POD_CIDRS = "100.64.0.0/10"
_IMAGES = 50  # the most that a kubelet reports
_TAGS = 15  # a few more than kops and Auto Scaling give an instance
_TIME = "2026-01-01T00:00:00Z"


def _identity(number: int) -> dict[str, str]:
    high, low = divmod(number, 250)
    return {
        "serial": f"0f{number:015x}",
        "zone": REGION + "abc"[number % 3],
        "address": f"10.0.{100 + high}.{4 + low}",
        "hostname": f"ip-10-0-{100 + high}-{4 + low}.ec2.internal",
        "pods": f"100.{64 + high}.{low}.0/24",
    }


def _instances(vpc: Vpc, size: int) -> dict[str, str]:
    """Copies of moto's XML for one instance that it really has, by id."""
    tags = {f"example.com/a-tag-of-ordinary-length-{n}": vpc.cluster for n in range(_TAGS)}
    model_id = vpc.launch("model", tags=tags).instance_id
    bodies: list[str] = []

    def keep(http_response: Any, **_: Any) -> None:
        bodies.append(http_response.text)

    vpc.aws.ec2.meta.events.register("after-call.ec2.DescribeInstances", keep)
    [reservation] = vpc.aws.ec2.describe_instances(InstanceIds=[model_id])["Reservations"]
    [model], [xml] = reservation["Instances"], re.findall("<reservationSet>(.*)</res", bodies[0])

    def copy(own: dict[str, str]) -> str:
        return str(
            xml.replace(model_id, f"i-{own['serial']}")
            .replace(model["PrivateDnsName"], own["hostname"])
            .replace(model["PrivateIpAddress"], own["address"])
            .replace(model["Placement"]["AvailabilityZone"], own["zone"])
            .replace(model["SubnetId"], vpc.resource(f"subnet:private-{own['zone'][-1]}"))
        )

    return {f"i-{own['serial']}": copy(own) for own in map(_identity, range(size))}


class Fleet(Proxy):
    """Stands before moto, and adds `size` running instances to the VPC.

    It also keeps their routes and every registration, which moto would take minutes to list.
    """

    def __init__(self, upstream_port: int, vpc: Vpc, size: int) -> None:
        self._table = vpc.resource("rtb:private")
        self._instances = _instances(vpc, size)
        self.routes: dict[str, str] = {}
        # By a Classic load balancer's name, or a target group's ARN.
        self.members: dict[str, frozenset[str]] = defaultdict(frozenset)
        super().__init__(upstream_port)

    def exchange(self, call: Call, forward: Callable[[], Reply]) -> Reply:
        asked = call.parameters
        instance = asked.get("InstanceId", "")
        match call.action:
            case "DescribeInstances" if "NextToken" in asked:
                return _reply(call, self._page(int(asked["NextToken"]), int(asked["MaxResults"])))
            case "DescribeInstances":
                return _insert(forward(), "(?=</DescribeInstancesResponse>)", lambda _: _token(0))
            case "ModifyInstanceAttribute" if instance in self._instances:
                checking, stopped = "<sourceDestCheck>true", "<sourceDestCheck>false"
                self._instances[instance] = self._instances[instance].replace(checking, stopped)
                return _reply(call, "<return>true</return>")
            case "CreateRoute" if instance in self._instances:
                self.routes[asked["DestinationCidrBlock"]] = instance
                return _reply(call, "<return>true</return>")
            case "DescribeRouteTables":
                routes = "".join(_route(*route) for route in self.routes.copy().items())
                table = f"{self._table}</routeTableId><routeSet>"
                return _insert(forward(), table, lambda _: routes)
            case "RegisterTargets" | "RegisterInstancesWithLoadBalancer":
                pool = asked.get("TargetGroupArn") or asked["LoadBalancerName"]
                self.members[pool] |= {value for key, value in asked.items() if key.endswith("Id")}
                return _result(call, "")
            case "DescribeTargetHealth":
                targets = "".join(map(_target, self.members[asked["TargetGroupArn"]]))
                listed = f"<TargetHealthDescriptions>{targets}</TargetHealthDescriptions>"
                return _result(call, listed)
            case "DescribeLoadBalancers" if call.service == "elb":
                reply = forward()
                reply = replace(reply, body=reply.body.replace(b"<Instances/>", b""))
                return _insert(reply, "<LoadBalancerName>(.+?)</LoadBalancerName>", self._classic)
            case _:
                return forward()

    def _page(self, start: int, size: int) -> str:
        instances = "".join(list(self._instances.values())[start : start + size])
        more = _token(start + size) if start + size < len(self._instances) else ""
        return f"<reservationSet>{instances}</reservationSet>{more}"

    def _classic(self, name: re.Match[str]) -> str:
        members = (f"<member><InstanceId>{i}</InstanceId></member>" for i in self.members[name[1]])
        return f"<Instances>{''.join(members)}</Instances>"


def _token(start: int) -> str:
    return f"<nextToken>{start}</nextToken>"


def _route(destination: str, instance: str) -> str:
    return (
        f"<item><destinationCidrBlock>{destination}</destinationCidrBlock>"
        f"<instanceId>{instance}</instanceId><instanceOwnerId>{ACCOUNT}</instanceOwnerId>"
        f"<networkInterfaceId>eni{instance[1:]}</networkInterfaceId>"
        "<state>active</state><origin>CreateRoute</origin></item>"
    )


def _target(instance: str) -> str:
    return (
        f"<member><Target><Id>{instance}</Id><Port>30000</Port></Target>"
        "<HealthCheckPort>30000</HealthCheckPort>"
        "<TargetHealth><State>healthy</State></TargetHealth></member>"
    )


def _reply(call: Call, content: str) -> Reply:
    body = f"<{call.action}Response>{content}</{call.action}Response>"
    return Reply(200, [("Content-Type", "text/xml")], body.encode())


def _result(call: Call, content: str) -> Reply:
    """ELB's answers have one more layer than EC2's."""
    return _reply(call, f"<{call.action}Result>{content}</{call.action}Result>")


def _insert(reply: Reply, after: str, content: Callable[[re.Match[str]], str]) -> Reply:
    body = re.sub(after, lambda match: match[0] + content(match), reply.body.decode())
    return replace(reply, headers=[("Content-Type", "text/xml")], body=body.encode())


def node(number: int) -> Json:
    """The Node of one of the fleet's instances, as its kubelet would report it."""
    own = _identity(number)
    labels = {
        "kubernetes.io/hostname": own["hostname"],
        "kops.k8s.io/instancegroup": f"nodes-{own['zone']}",
        "node-role.kubernetes.io/node": "",
        "topology.ebs.csi.aws.com/zone": own["zone"],
    }
    for prefix in ("kubernetes.io", "beta.kubernetes.io"):
        labels |= {f"{prefix}/arch": "amd64", f"{prefix}/os": "linux"}
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io"):
        labels |= {f"{prefix}/region": REGION, f"{prefix}/zone": own["zone"]}
    for prefix in ("node.kubernetes.io", "beta.kubernetes.io"):
        labels[f"{prefix}/instance-type"] = "m5.large"
    annotations = {
        "csi.volume.kubernetes.io/nodeid": f'{{"ebs.csi.aws.com":"i-{own["serial"]}"}}',
        "node.alpha.kubernetes.io/ttl": "60",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    return {
        "metadata": {"name": own["hostname"], "labels": labels, "annotations": annotations},
        "spec": {"providerID": f"aws:///{own['zone']}/i-{own['serial']}", "podCIDR": own["pods"]},
        "status": _status(own),
    }


def _status(own: dict[str, str]) -> Json:
    resources = {"cpu": "2", "memory": "7865464Ki", "ephemeral-storage": "128Gi", "pods": "110"}
    conditions = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    return {
        "addresses": [
            {"type": "InternalIP", "address": own["address"]},
            {"type": "InternalDNS", "address": own["hostname"]},
            {"type": "Hostname", "address": own["hostname"]},
        ],
        "capacity": resources,
        "allocatable": resources,
        "conditions": [
            {
                "type": kind,
                "status": str(kind == "Ready"),
                "reason": f"Kubelet{kind}",
                "message": f"the kubelet has checked for {kind}",
                "lastHeartbeatTime": _TIME,
                "lastTransitionTime": _TIME,
            }
            for kind in conditions
        ],
        "images": [_image(number) for number in range(_IMAGES)],
        "nodeInfo": {
            **dict.fromkeys(("bootID", "machineID", "systemUUID"), own["serial"] * 2),
            "architecture": "amd64",
            "containerRuntimeVersion": "containerd://1.7.28",
            "kernelVersion": "6.8.0-1036-aws",
            "kubeletVersion": "v1.25.3",
            "operatingSystem": "linux",
            "osImage": "Ubuntu 24.04.3 LTS",
        },
    }


def _image(number: int) -> Json:
    name = f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/applications/service-{number}"
    digest = hashlib.sha256(name.encode()).hexdigest()
    return {"names": [f"{name}@sha256:{digest}", f"{name}:v1.2.3"], "sizeBytes": 123_456_789}
