"""What stands in for pods: echo servers, each on an address of its own on an instance."""

from dataclasses import dataclass

POD_PORT = 8080


@dataclass(frozen=True)
class Pod:
    name: str  # what its echo server answers with
    node: str
    address: str


# As the VPC CNI would place them. A t3.micro's interface has room for one further address.
IN_VPC = {
    "node-1": Pod("vpc-pod-1", "node-1", "10.0.0.11"),
    "node-2": Pod("vpc-pod-2", "node-2", "10.0.1.11"),
}
# As kubenet would: in their Nodes' ranges, which only elbow's routes lead to.
ROUTED = {
    "node-1": Pod("routed-pod-1", "node-1", "10.244.1.11"),
    "node-2": Pod("routed-pod-2", "node-2", "10.244.2.11"),
}
# For the experiments. It is outside PodCidrs, so elbow neither writes nor removes its routes.
OUTSIDER = Pod("outsider", "node-2", "10.245.0.11")
PODS = (*IN_VPC.values(), *ROUTED.values(), OUTSIDER)
