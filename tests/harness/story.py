"""The steps that tests of the functions share: tell the stack something, and read AWS back."""

from harness import events
from harness.local_aws import LocalAws, read_back
from harness.stack import Stack
from rig import Json, RigError
from rig.vpc import Vpc


class Story:
    """Each step clears `aws.calls`, so that afterwards they hold only what that step caused."""

    def __init__(self, aws: LocalAws, cluster: Vpc, stack: Stack) -> None:
        self.aws, self.cluster, self.stack = aws, cluster, stack
        self.nodes: dict[str, Json] = {}
        self.results: list[Json] = []  # of the last step

    def list_nodes(self, *names: str) -> Json:
        """Play a listing of these machines' Nodes, whose snapshot allows removals."""
        self.nodes = {name: events.node(self.cluster.machines[name]) for name in names}
        return self.play(*events.listing([], list(self.nodes.values())))

    def tell_node(self, node: Json, kind: str = "MODIFIED") -> Json:
        return self.play(events.node_changed(node, kind), events.route_needed(node, kind))

    def play(self, *sent: Json) -> Json:
        """Put events, wait for rest, and give the state of AWS."""
        self.aws.calls.clear()
        self.results = self.stack.play(*sent)
        return read_back(self.cluster)

    def sweep(self) -> Json:
        self.aws.calls.clear()
        self.results = self.stack.sweep()
        return read_back(self.cluster)

    def result(self, subject: Json) -> Json:
        """The last step's last result for an object or a kops Cluster, or a Node's routes."""
        kinds = {"Node": "Route", "Cluster": "ApiLoadBalancer", "TargetGroupBinding": "Binding"}
        kind = kinds.get(subject["kind"], subject["kind"])
        about = (kind, subject["metadata"].get("uid", "api"))
        found = [result for result in self.results if (result["kind"], result["uid"]) == about]
        if not found:
            raise RigError(f"no result is about {about}: {self.results}")
        return max(found, key=lambda result: int(result["time"]))

    def apply(self, service: Json) -> Json:
        """Give the Service's load balancer, once it is ready and a sweep has found it right."""
        self.cluster.names[events.balancer_name(service)] = name = service["metadata"]["name"]
        state = self.settle(service, events.service_changed(service))
        return dict((state["classic"] | state["network"])[name])

    def settle(self, subject: Json, event: Json) -> Json:
        """Play an event that makes `subject` ready, and then a sweep that must write nothing.

        The sweep shows that what elbow reads from AWS equals what it wrote. It is not a step.
        """
        state = self.play(event)
        if self.result(subject)["outcome"] != "ready":
            raise RigError(f"not ready: {self.result(subject)}")
        self.expect_no_drift()
        return state

    def expect_no_drift(self) -> None:
        calls = self.aws.calls.copy()
        self.aws.calls.clear()
        results = self.stack.sweep()
        if all(call.caller == "sweep" for call in self.aws.calls if call.cloud):
            raise RigError("the sweep made no function look at AWS")
        if not self.nodes:  # a stack that has never had a listing rightly asks for one
            results = [
                r for r in results if not (r["kind"] == "Snapshot" and "listingWantedAt" in r)
            ]
        if self.aws.writes() or any(r["outcome"] in ("failed", "waiting") for r in results):
            raise RigError(f"a sweep wrote {self.aws.writes()}, and said {results}")
        self.aws.calls[:] = calls


def ingress(state: Json, group: str) -> set[str]:
    """A security group's inbound rules, such as `tcp 80-80 0.0.0.0/0`."""
    return set(state["security_groups"][group]["ingress"])


def targets(state: Json) -> dict[str, list[str]]:
    """The instances of each load balancer, which must be the same for all of its ports."""
    found = {name: balancer["instances"] for name, balancer in state["classic"].items()}
    for name, balancer in state["network"].items():
        groups = (listener["target_group"] for listener in balancer["listeners"].values())
        [members] = {tuple(target.split(":")[0] for target in g["targets"]) for g in groups}
        found[name] = list(members)
    return found


def texts(result: Json, severity: str = "error") -> str:
    """A result's messages of one severity, a line for each."""
    messages = (message for message in result["messages"] if message["severity"] == severity)
    return "\n".join(f"{message.get('field', '')}: {message['text']}" for message in messages)
