"""TargetGroupBindings, and the load balancers that someone makes for them outside the cluster."""

from rig import Json
from rig.pods import PORT
from rig.vpc import Vpc

BINDINGS = "/apis/elbv2.k8s.aws/v1beta1/namespaces/default/targetgroupbindings"
# The fields of `World.apply` for a Service that needs no load balancer of its own.
SERVICE: Json = {"type": "ClusterIP", "ports": [{"name": "web", "port": 80, "targetPort": PORT}]}


class OutsideBalancer:
    """An internal Network load balancer in the security group `sg:outside`."""

    def __init__(self, vpc: Vpc, name: str) -> None:
        self._vpc, self._elbv2 = vpc, vpc.aws.elbv2
        self._next_port = 80
        self.security_group = vpc.resource("sg:outside")
        [made] = self._elbv2.create_load_balancer(
            Name=name,
            Type="network",
            Scheme="internal",
            Subnets=[vpc.resource(f"subnet:private-{zone}") for zone in "abc"],
            SecurityGroups=[self.security_group],
        )["LoadBalancers"]
        self._arn = made["LoadBalancerArn"]

    def add_group(self, name: str, target_type: str = "ip", port: int = PORT) -> str:
        """A target group behind a listener of its own. Gives its ARN."""
        [made] = self._elbv2.create_target_group(
            Name=name, Protocol="TCP", Port=port, VpcId=self._vpc.vpc_id, TargetType=target_type
        )["TargetGroups"]
        self._elbv2.create_listener(
            LoadBalancerArn=self._arn,
            Protocol="TCP",
            Port=self._next_port,
            DefaultActions=[{"Type": "forward", "TargetGroupArn": made["TargetGroupArn"]}],
        )
        self._next_port += 1
        return str(made["TargetGroupArn"])

    def networking(self, port: int = PORT) -> Json:
        """The field of a binding that lets this load balancer reach the targets."""
        source = {"securityGroup": {"groupID": self.security_group}}
        return {"ingress": [{"from": [source], "ports": [{"protocol": "TCP", "port": port}]}]}


def consent(vpc: Vpc, group: str) -> None:
    """Let elbow fill a target group for the namespace `default`."""
    tag = {"Key": f"elbow/cluster/{vpc.cluster}", "Value": "default"}
    vpc.aws.elbv2.add_tags(ResourceArns=[group], Tags=[tag])


def binding(name: str, **spec: object) -> Json:
    """For port 80 of the Service with the same name."""
    return {
        "apiVersion": "elbv2.k8s.aws/v1beta1",
        "kind": "TargetGroupBinding",
        "metadata": {"name": name},
        "spec": {"serviceRef": {"name": name, "port": 80}, **spec},
    }


def targets(vpc: Vpc, group: str) -> set[str]:
    """The addresses or instances in a target group, without those that are draining."""
    found = vpc.aws.elbv2.describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
    return {each["Target"]["Id"] for each in found if each["TargetHealth"]["State"] != "draining"}
