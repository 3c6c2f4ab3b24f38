"""Deploys elbow to a local AWS, plays stories to it, and checks AWS after each step."""

import json
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import FUNCTIONS, deploy, events, process, trail
from harness.cli import Cli
from harness.local_aws import LocalAws, read_back
from harness.sample_cluster import (
    ENFORCE,
    SampleCluster,
    add_pod_address,
    silence_address,
    stack_parameters,
)
from harness.stack import Stack
from rig import Json, RigError

_PROXY = "k8s-proxyprotocol-enabled"
_OFFICE, _VPN = "203.0.113.0/24", "198.51.100.0/24"
_PARAMETERS = {"NodePortRange": "30000-32767", "ExternalServices": "true"}


class Demo:
    def __init__(self, aws: LocalAws, cluster: SampleCluster, stack: Stack, elbow: Cli) -> None:
        self.aws, self.cluster, self.stack, self._elbow = aws, cluster, stack, elbow
        self.results: list[Json] = []  # of the last step
        elbow.use(stack)

    def watch(self, title: str) -> None:
        print(f"\n== {title}")
        self.stack.watch()
        self.stack.results()
        self.aws.expect_no_denials()

    def show(self, line: str, *expected: str) -> None:
        """Run `elbow LINE`, whose output must hold each of these."""
        run = self._elbow(line)
        print(textwrap.indent(str(run), "   "), end="")
        if missing := [text for text in expected if text not in run.out]:
            raise RigError(f"elbow {line} should say {missing}")

    def step(self, title: str, *samples: str) -> Json:
        """Put the samples on the bus, and read AWS back once the functions have finished."""
        print(f"\n== {title}")
        for name in samples:
            print(f"   put   events/{name}.json")
        return self.play(*map(events.sample, samples))

    def play(self, *sent: Json, hurried: bool = False) -> Json:
        self.aws.calls.clear()
        self.stack.put(*sent)
        if hurried:
            self.stack.hurry()
        self.results = results = sorted(self.stack.play(), key=lambda result: int(result["time"]))
        self.aws.expect_no_denials()
        _print_steps(results)
        for result in _latest(results):
            said = (result.get(key) for key in ("kind", "name", "outcome", "hostname"))
            print(f"   said  {' '.join(filter(None, said))}")
            for message in result.get("messages", []):
                print(f"           {message['severity']}: {message['text']}")
        if letters := self.stack.dead_letters():
            raise RigError(f"dead letters: {letters}")
        return read_back(self.cluster)


def _latest(results: list[Json]) -> list[Json]:
    """The last result about each thing. Those about drift each tell of something else."""
    latest = {(r["kind"], r["uid"], r["kind"] == "Drift" and n): r for n, r in enumerate(results)}
    return list(latest.values())


def _print_steps(results: list[Json]) -> None:
    """Each step of a replacement, with the warnings that it began with."""
    firsts: dict[str, Json] = {}
    for result in results:
        if "replacement" in result:
            firsts.setdefault(result["replacement"]["message"], result)
    seen = set()
    for step, result in firsts.items():
        print(f"   step  {step}")
        for message in result["messages"]:
            if message["severity"] == "warning" and message["text"] not in seen:
                seen.add(message["text"])
                print(f"           warning: {message['text']}")


def _expect(what: str, found: Any, expected: Any) -> None:
    print(f"   read  {what}: {json.dumps(found)}")
    if found != expected:
        raise RigError(f"{what} should be {json.dumps(expected)}")


def _ingress(state: Json, group: str) -> list[str]:
    return sorted(state["security_groups"].get(group, {}).get("ingress", {}))


def _service_story(demo: Demo) -> None:
    name = events.balancer_name(events.sample("service-changed.added")["detail"]["object"])
    demo.cluster.names[name] = "ingress"
    routes = {"10.244.1.0/24": "node-1", "10.244.2.0/24": "node-2"}

    state = before = demo.step(
        "The relay lists a cluster of two nodes",
        "instance-launched.node-1",
        "instance-launched.node-2",
        "route-needed.node-1",
        "route-needed.node-2",
        "sweep.snapshot",
    )
    _expect("routes", state["routes"].get("rtb:private"), routes)

    state = demo.step("An ingress controller asks for TLS and PROXY", "service-changed.added")
    _expect("load balancers", list(state["classic"]), ["ingress"])
    balancer = state["classic"]["ingress"]
    _expect("subnets", balancer["subnets"], [f"subnet:public-{zone}" for zone in "abc"])
    listeners = {
        "80": {"protocol": "TCP", "backend": "TCP:30080"},
        "443": {
            "protocol": "SSL",
            "backend": "TCP:30443",
            "certificate": "cert:demo",
            "policies": ["k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01"],
        },
    }
    _expect("listeners", balancer["listeners"], listeners)
    _expect("PROXY", balancer["backend_policies"], {"30080": [_PROXY], "30443": [_PROXY]})
    _expect("health check", balancer["health_check"]["Target"], "HTTP:32254/healthz")
    _expect("instances", balancer["instances"], ["node-1", "node-2"])
    open_to_all = [f"{traffic} 0.0.0.0/0" for traffic in ("icmp 3-4", "tcp 443-443", "tcp 80-80")]
    _expect("its group admits", _ingress(state, "sg:k8s-elb-ingress"), open_to_all)
    node_ports = [f"tcp {port}-{port} sg:k8s-elb-ingress" for port in (30080, 30443, 32254)]
    _expect("the nodes admit", _ingress(state, "sg:nodes"), node_ports)

    _guardrail_story(demo)
    _drift_story(demo)

    demo.cluster.add_node()
    state = demo.step(
        "A node launches",
        "instance-launched.ec2-running",
        "instance-launched.node-3",
        "route-needed.node-3",
    )
    _expect("routes", state["routes"]["rtb:private"], routes | {"10.244.3.0/24": "node-3"})
    _expect("its source/destination check", state["source_dest_check"]["node-3"], False)
    _expect("instances", state["classic"]["ingress"]["instances"], ["node-1", "node-2", "node-3"])

    title = "A duplicate and a stale event arrive"
    state = demo.step(title, "service-changed.added", "service-changed.stale")
    _expect("writes", demo.aws.writes(), [])
    _expect("listeners", state["classic"]["ingress"]["listeners"], listeners)

    _health_story(demo)

    state = demo.step("The Service is deleted", "service-changed.deleted")
    _expect("load balancers", list(state["classic"]), [])
    _expect_no_leftovers(state, before)


def _guardrail_story(demo: Demo) -> None:
    print("\n== Someone with the relay's credentials asks for the nodes' port 22, open to all")
    forged = events.service("kube-system/backdoor", {22: 22})
    state = demo.play(events.service_changed(forged))
    _expect("outcome", sorted({result["outcome"] for result in demo.results}), ["refused"])
    _expect("writes", demo.aws.writes(), [])
    _expect("load balancers", list(state["classic"]), ["ingress"])
    demo.stack.play(events.service_changed(events.service("kube-system/backdoor"), "DELETED"))


def _drift_story(demo: Demo) -> None:
    before, group, admin = read_back(demo.cluster), "sg:k8s-elb-ingress", trail.session_arn("admin")
    [balancer] = demo.aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]

    print("\n== Someone removes the rule for port 443 by hand")
    event = trail.close_port(demo.aws, "admin", balancer["SecurityGroups"][0], 443)
    left = [rule for rule in _ingress(before, group) if "443" not in rule]
    _expect("its group admits", _ingress(read_back(demo.cluster), group), left)

    print("\n== CloudTrail's event arrives")
    state = demo.play(event)
    _expect("writes", demo.aws.writes(), ["ec2:AuthorizeSecurityGroupIngress"])
    _expect("its group admits", _ingress(state, group), _ingress(before, group))
    demo.show("history --limit 2", "drift", "repair", admin)


def _health_story(demo: Demo) -> None:
    service = events.sample("service-changed.added")["detail"]["object"]
    name = "{namespace}/{name}".format(**service["metadata"])
    nodes = [demo.cluster.machines[f"node-{number}"] for number in (1, 2, 3)]

    demo.watch("The watch of every minute reads what the health checks say")
    demo.show(f"status {name}", "3/3")

    for node in nodes:
        demo.aws.silence(node, service["spec"]["healthCheckNodePort"])
    demo.watch("The ingress controller's pods crash, and every target fails its check")
    demo.stack.prolong_outages(minutes=1)
    demo.watch("The next watch finds the same (the demo skips the minute between them)")
    demo.show(f"status {name}", "0/3", "health checks consecutively", "no node has a ready pod")

    demo.aws.silence(nodes[0])
    print("\n== A pod comes back on one node")
    demo.show(f"status {name} --live", "1/3", "every listener has a healthy target", "as is normal")


def _replacement_story(demo: Demo) -> None:
    before = read_back(demo.cluster)

    def edit(title: str, annotations: dict[str, str], shown: str | None = None) -> list[str]:
        """Send the Service, whose status has the hostname `shown`. Gives the classes in AWS."""
        print(f"\n== {title}")
        service = events.service("shop/web", annotations=annotations)
        service["status"] = {"loadBalancer": {"ingress": [{"hostname": shown}] if shown else []}}
        state = demo.play(events.service_changed(service), hurried=True)
        return [kind for kind in ("classic", "network") for _ in state[kind]]

    def hostname() -> str:
        return str(demo.results[-1]["hostname"])

    _expect("load balancers", edit("A Service has a Classic load balancer", {}), ["classic"])
    old, annotations = hostname(), {"type": "nlb"}
    edit("It asks for a Network Load Balancer, which AWS cannot turn that into", annotations, old)
    _expect("outcome", demo.results[-1]["outcome"], "refused")
    _expect("writes", demo.aws.writes(), [])

    annotations["elbow/replace"] = "true"
    title = "It allows a replacement (the demo skips the 25 seconds between elbow's looks)"
    _expect("load balancers", edit(title, annotations, old), ["classic", "network"])
    [balancer] = demo.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    _expect("hostname", new := hostname(), balancer["DNSName"])

    title = "The Service shows the new hostname, and the old one serves on for a day"
    _expect("load balancers", edit(title, annotations, new), ["classic", "network"])
    demo.show("status shop/web", "retiring the old one")

    annotations["elbow/replace-keep-seconds"] = "0"
    title = "DNS has moved, so elbow/replace-keep-seconds is set to 0"
    _expect("load balancers", edit(title, annotations, new), ["network"])

    print("\n== The Service is deleted")
    state = demo.play(events.service_changed(events.service("shop/web"), "DELETED"))
    _expect("load balancers", list(state["network"]), [])
    _expect_no_leftovers(state, before)


def _rollout_story(demo: Demo) -> None:
    cluster, before = demo.cluster, read_back(demo.cluster)
    ports = [{"name": "port-80", "protocol": "TCP", "port": 80, "targetPort": 8080}]
    service = events.service("shop/cart", ports, {"type": "nlb-ip"})
    nodes = [cluster.machines[name] for name in ("node-1", "node-2")]
    old, new = (add_pod_address(cluster, name) for name in ("node-1", "node-2"))
    serving, waiting = events.pod(old, nodes[0]), events.pod(new, nodes[1], gated="new-pod")

    def tell(title: str, *pods: Json) -> list[str]:
        """Send the Service's pods as the relay does, and give the targets."""
        print(f"\n== {title}")
        state = demo.play(events.pod_targets(service, events.subset(pods)))
        [balancer] = state["network"].values()
        return sorted(balancer["listeners"]["80"]["target_group"]["targets"])

    def gate() -> str:
        answers = (result for result in demo.results if result["kind"] == "Pods")
        [only] = max(answers, key=lambda result: int(result["time"]))["gates"]
        return f"shut: {only['shut']['code']}" if only.get("shut") else "open"

    def ask_until(title: str, expected: str) -> None:
        """The relay sends the set again for as long as a gate is shut."""

        def has_changed() -> bool:
            demo.results = demo.stack.play(
                events.pod_targets(service, events.subset([serving, waiting]))
            )
            return gate() != earlier

        print(f"\n== {title}")
        earlier = gate()
        process.wait_for("news of the gate", has_changed)
        _expect("its gate", gate(), expected)

    print("\n== A Service written for the AWS Load Balancer Controller asks for pods as targets")
    state = demo.play(events.service_changed(service, "ADDED"))
    _expect("schemes", [balancer["scheme"] for balancer in state["network"].values()], ["internal"])
    _expect("targets", tell("Its pod is ready", serving), [f"{old}:8080"])

    silence_address(cluster, new, 8080)
    title = "A rollout starts a pod with the readiness gate elbow/target-health"
    _expect("targets", tell(title, serving, waiting), sorted([f"{old}:8080", f"{new}:8080"]))
    _expect("its gate", gate(), "shut: Elb.RegistrationInProgress")
    ask_until("It fails AWS's checks, so the rollout waits", "shut: Target.FailedHealthChecks")
    silence_address(cluster, new)
    ask_until("It passes them", "open")

    pods = events.pod(old, nodes[0], terminating=True), events.pod(new, nodes[1])
    _expect("targets", tell("Only now does Kubernetes stop the old pod", *pods), [f"{new}:8080"])

    print("\n== The Service is deleted")
    state = demo.play(events.service_changed(events.service("shop/cart"), "DELETED"))
    _expect("load balancers", list(state["network"]), [])
    _expect("the nodes admit", _ingress(state, "sg:nodes"), _ingress(before, "sg:nodes"))


def _api_story(demo: Demo) -> None:
    def targets(state: Json) -> Any:
        [balancer] = state["network"].values()
        return balancer["listeners"]["443"]["target_group"]["targets"]

    def admitted(*clients: str) -> list[str]:
        return sorted(f"{each} {peer}" for peer in clients for each in ("icmp 3-4", "tcp 443-443"))

    def expect_access(state: Json, *clients: str) -> None:
        group = f"sg:api-elb.{demo.cluster.cluster}"
        rules = sorted([*admitted(*clients), "icmp 3-4 sg:masters"])
        _expect("its group admits", _ingress(state, group), rules)
        _expect("the control plane admits", _ingress(state, "sg:masters"), admitted(group))

    before = read_back(demo.cluster)
    state = demo.step(
        "A kops manifest asks for the API's load balancer", "api-load-balancer.applied"
    )
    _expect("load balancers", list(state["network"]), ["api-demo-example-com-e58mr3"])
    [balancer] = state["network"].values()
    _expect("subnets", sorted(balancer["subnets"]), [f"subnet:public-{zone}" for zone in "abc"])
    _expect(
        "listeners", {k: v["protocol"] for k, v in balancer["listeners"].items()}, {"443": "TCP"}
    )
    _expect("targets", targets(state), ["control-plane-1:443"])
    expect_access(state, _OFFICE, _VPN)

    state = demo.step("A range is dropped from kubernetesApiAccess", "api-load-balancer.narrowed")
    expect_access(state, _OFFICE)

    demo.cluster.terminate(["control-plane-1"])
    demo.cluster.add_control_plane()
    state = demo.step(
        "The control-plane instance is replaced, with no help from the cluster",
        "api-load-balancer.ec2-terminated",
        "api-load-balancer.ec2-running",
    )
    _expect("targets", targets(state), ["control-plane-2:443"])

    state = demo.step("The API's load balancer is deleted", "api-load-balancer.deleted")
    _expect("load balancers", list(state["network"]), [])
    _expect("target groups", state["unused_target_groups"], [])
    _expect_no_leftovers(state, before)


def _expect_no_leftovers(state: Json, before: Json) -> None:
    found, expected = ({g: _ingress(s, g) for g in s["security_groups"]} for s in (state, before))
    _expect("security groups and their rules", found, expected)


def _play(scratch: Path, cleanup: ExitStack) -> None:
    print("Starting a local AWS, with a VPC, two nodes and a control-plane instance")
    aws = LocalAws(scratch, cleanup)
    cluster = SampleCluster(aws)
    print(f"Running sam deploy, with a guardrail and pods as targets: {json.dumps(_PARAMETERS)}")
    stack = deploy.by_sam(aws.site, stack_parameters(cluster) | ENFORCE | _PARAMETERS, scratch)
    demo = Demo(aws, cluster, stack, Cli(scratch, aws.site.environment("cli")))
    try:
        _service_story(demo)
        _replacement_story(demo)
        _rollout_story(demo)
        _api_story(demo)
    except RigError:
        print(*aws.iam.take_denials(), sep="\n")
        for function in FUNCTIONS:
            for line in stack.logs(function)[-10:]:
                print(f"{function}: {json.dumps(line)}")
        raise
    print("\nAWS was as it should be after every step, and IAM allowed every call.")


if __name__ == "__main__":
    process.run(_play)
