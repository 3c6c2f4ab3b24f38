"""A load balancer that was made outside the cluster, for a TargetGroupBinding to fill."""

from harness.workload import PORT
from rig import Json
from rig.vpc import Vpc


class Foreign:
    """It has one listener, and a target group and a security group that share its name.

    `kind` is `network` or `application`. `consent` is the value of the group's consent tag, and
    `options` go to CreateTargetGroup.
    """

    def __init__(
        self,
        vpc: Vpc,
        name: str = "web",
        target_type: str = "ip",
        kind: str = "network",
        consent: str | None = "default",
        **options: object,
    ) -> None:
        self._vpc, self._elbv2 = vpc, vpc.aws.elbv2
        self.name, self.target_type = name, target_type
        self.security_group = vpc.resource(f"sg:{name}")
        listener = {"Protocol": "HTTP" if kind == "application" else "TCP", "Port": 80}
        [group] = self._elbv2.create_target_group(
            Name=name,
            TargetType=target_type,
            VpcId=vpc.vpc_id,
            **{**listener, "HealthCheckPort": "traffic-port", **options},
        )["TargetGroups"]
        self.arn: str = group["TargetGroupArn"]
        [balancer] = self._elbv2.create_load_balancer(
            Name=name,
            Type=kind,
            Scheme="internal",
            Subnets=[vpc.resource(f"subnet:private-{zone}") for zone in "abc"],
            SecurityGroups=[self.security_group],
        )["LoadBalancers"]
        self._elbv2.create_listener(
            LoadBalancerArn=balancer["LoadBalancerArn"],
            DefaultActions=[{"Type": "forward", "TargetGroupArn": self.arn}],
            **listener,
        )
        if consent is not None:
            self.consent(consent)

    def consent(self, namespaces: str) -> None:
        tag = {"Key": f"elbow/cluster/{self._vpc.cluster}", "Value": namespaces}
        self._elbv2.add_tags(ResourceArns=[self.arn], Tags=[tag])

    def register(self, target: str, port: int = PORT) -> str:
        """Add an address or an instance as someone else would. Gives its key in `targets`."""
        self._elbv2.register_targets(
            TargetGroupArn=self.arn, Targets=[{"Id": target, "Port": port}]
        )
        return self._key({"Id": target, "Port": port})

    def targets(self) -> dict[str, str]:
        """The state of each target, by `ADDRESS:PORT` or `MACHINE:PORT`."""
        found = self._elbv2.describe_target_health(TargetGroupArn=self.arn)
        return {
            self._key(each["Target"]): each["TargetHealth"]["State"]
            for each in found["TargetHealthDescriptions"]
        }

    def _key(self, target: Json) -> str:
        return f"{self._vpc.names.get(target['Id'], target['Id'])}:{target['Port']}"
