"""The cluster that the files in events/ speak of. `LocalAws` gives it the same ids each time."""

from rig import Json
from rig.vpc import POD_CIDR, Aws, Machine, Vpc

CLUSTER = "demo.example.com"
LIFECYCLE_HOOK = "elbow-drain"


def stack_parameters(vpc: Vpc) -> Json:
    return {"ClusterName": vpc.cluster, "VpcId": vpc.vpc_id, "PodCidrs": POD_CIDR}


class SampleCluster(Vpc):
    """It starts with node-1, node-2 and control-plane-1."""

    def __init__(self, aws: Aws) -> None:
        super().__init__(aws, CLUSTER)
        self.resource("cert:demo")
        name = f"masters.{CLUSTER}"
        tags = {"Name": name, "KubernetesCluster": CLUSTER, self.cluster_tag: "owned"}
        self.add_group("masters", name, tags)
        self.launch("node-1")
        self.launch("node-2")
        self._launch_control_plane("control-plane-1")

    def add_node(self) -> Machine:
        return self.launch("node-3", pod_cidr="10.244.3.0/24")

    def add_control_plane(self) -> Machine:
        """Call this after `add_node`: an instance's address, and so its id, follows the order."""
        return self._launch_control_plane("control-plane-2")

    def add_ipv6(self) -> None:
        """Give each public subnet an IPv6 range."""
        for index, zone in enumerate("abc"):
            self.aws.ec2.associate_subnet_cidr_block(
                SubnetId=self.resource(f"subnet:public-{zone}"),
                Ipv6CidrBlock=f"2001:db8:0:{index}::/64",
            )

    def _launch_control_plane(self, name: str) -> Machine:
        tags = {
            "KubernetesCluster": CLUSTER,
            "k8s.io/role/master": "1",
            "k8s.io/role/control-plane": "1",
            "kops.k8s.io/instancegroup": "control-plane",
        }
        return self.launch(name, group="masters", tags=tags)
