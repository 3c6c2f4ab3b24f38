"""`make demo`: shows elbow on a local AWS to someone new to it, and checks AWS after each step."""

import json
import re
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from harness import FUNCTIONS, deploy, events, process, trail
from harness.cli import Cli, planned_calls
from harness.local_aws import LocalAws, read_back
from harness.sample_cluster import ENFORCE, SampleCluster, stack_parameters
from harness.stack import Stack
from harness.story import Story, ingress
from rig import Json, RigError

_WIDTH = 96
_NODES = ("node-1", "node-2")
_PARAMETERS = {"Ingresses": "true", "PublicServices": "shop/*", "NodePortRange": "30000-32767"}
_LONG_ID = re.compile(r"\b([0-9a-f]{6})(?:[0-9a-f]{11}|[0-9a-f]{26})\b")

_OPENING = """\
elbow gives a Kubernetes cluster its AWS load balancers and pod routes from Lambda. A relay in the
cluster only reports what is there, so the cluster needs no permission to change the network.

Here the functions and the elbow command are real, AWS is emulated on this machine, and the demo
stands in for the cluster and its relay. Lines marked "In AWS" are read back from the emulator.
It takes about a minute.

Deploying the stack with sam. Its guardrail PublicServices=shop/* keeps other namespaces private."""
_CLOSING = """\
AWS was as expected after every step, and the stack's IAM policies allowed every call.
To run elbow on a cluster of your own, see "Get started" in README.md."""

_SERVICE = """\
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: LoadBalancer
  ports: [{port: 80, nodePort: 30080}]
"""
_INGRESS = """\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: store, namespace: shop}
spec:
  ingressClassName: alb
  rules:
    - host: shop.example.com
      http:
        paths:
          - {path: /cart, pathType: Prefix, backend: {service: {name: cart, port: {number: 80}}}}
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
"""


class Demo:
    """The steps of the story, in order. Each ends by comparing AWS with what it has said."""

    def __init__(self, aws: LocalAws, cluster: SampleCluster, stack: Stack, elbow: Cli) -> None:
        self._aws, self._cluster, self._stack, self._elbow = aws, cluster, stack, elbow
        self._story = Story(aws, cluster, stack)
        self._web = events.service("shop/web", yaml.safe_load(_SERVICE)["spec"]["ports"])
        self._cart = events.service("shop/cart", {80: 30081}, type="NodePort")
        self._store = events.ingress("shop/store", **yaml.safe_load(_INGRESS)["spec"])
        self._steps = 0
        self._was_fact = False
        elbow.use(stack)

    def play(self) -> None:
        before = self._route_pods()
        self._apply_service(self._plan_service())
        self._apply_ingress()
        self._meet_a_guardrail()
        self._break_and_repair()
        self._ask_doctor()
        self._delete_all(before)

    def _route_pods(self) -> Json:
        self._step("The relay reports two Nodes, and elbow routes their pods' addresses")
        state = self._story.list_nodes(*_NODES)
        routes = [f"{pods} -> {node}" for pods, node in state["routes"]["rtb:private"].items()]
        self._has("routes", sorted(routes), ["10.244.1.0/24 -> node-1", "10.244.2.0/24 -> node-2"])
        return state

    def _plan_service(self) -> list[str]:
        self._step("You write a Service, and ask what elbow would do")
        self._cat("web.yaml", _SERVICE)
        self._aws.calls.clear()
        plan = self._run("plan -f web.yaml", "create internet-facing Classic load balancer")
        self._show(_wrapped(_LONG_ID.sub(r"\1..", plan), indent=4))
        self._has("load balancers", list(read_back(self._cluster)["classic"]), [])
        _expect("the writes of a plan", self._aws.writes(), [])
        return planned_calls(self._elbow("plan -f web.yaml -o json").json())

    def _apply_service(self, planned: list[str]) -> None:
        self._step("You apply it, and a function makes exactly the calls that were planned")
        state = self._send(events.service_changed(self._web, "ADDED"))
        _expect("the calls", sorted(self._aws.writes()), planned)
        [balancer] = state["classic"].values()
        listeners = [f"{port} -> {to['backend']}" for port, to in balancer["listeners"].items()]
        self._has("load balancer", [f"{balancer['scheme']} Classic"], ["internet-facing Classic"])
        self._has("listener", listeners, ["80 -> TCP:30080"])
        self._has("targets", balancer["instances"], list(_NODES))
        self._has("open ports", self._open_ports(), ["80 to 0.0.0.0/0"])

    def _apply_ingress(self) -> None:
        self._step("You add an Ingress, which gets an Application Load Balancer")
        self._cat("store.yaml", _INGRESS)
        state = self._send(events.ingress_changed(self._store, [self._cart, self._web], "ADDED"))
        [balancer] = state["application"].values()
        self._has("load balancer", [f"{balancer['scheme']} Application"], ["internal Application"])
        rules = balancer["listeners"]["80"]["rules"].values()
        expected = [("/cart | /cart/*", 30081), ("/*", 30080)]
        for rule, (paths, port) in zip(rules, expected, strict=True):
            host, path = (condition.partition(" ")[2] for condition in rule["when"])
            [group] = (balancer["target_groups"][name] for name in rule["forward"]["weights"])
            found = f"{host} {path} -> {', '.join(sorted(group['targets']))}"
            targets = ", ".join(f"{node} port {port}" for node in _NODES)
            self._has("rule", [found], [f"shop.example.com {paths} -> {targets}"])

        self._step("You ask where a request would go")
        url = "http://shop.example.com/cart/42"
        self._show(self._run(f"status {url}", "Service cart:80", "shop/store"))

    def _meet_a_guardrail(self) -> None:
        self._step(
            "Someone makes batch/db public. The stack refuses, and the cluster cannot overrule it"
        )
        before, database = read_back(self._cluster), events.service("batch/db", {5432: 30432})
        _expect("AWS", self._send(events.service_changed(database, "ADDED")), before)
        result = self._story.result(database)
        _expect("its outcome", result["outcome"], "refused")
        self._show(_wrapped(f"Event on batch/db: {result['messages'][0]['text']}"))
        self._has("changes", self._aws.writes(), [])
        self._send(events.service_changed(database, "DELETED"))

    def _break_and_repair(self) -> None:
        self._step("Someone closes port 80 of shop/web by hand, in AWS")
        before = read_back(self._cluster)
        [balancer] = self._aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
        event = trail.close_port(self._aws, "ann", balancer["SecurityGroups"][0], 80)
        self._has("open ports", self._open_ports(), [])

        self._step("CloudTrail reports the call. elbow repairs the damage, and names who did it")
        _expect("AWS", self._send(event), before)
        _expect("the calls", self._aws.writes(), ["ec2:AuthorizeSecurityGroupIngress"])
        drift = max(
            (result for result in self._story.results if result["kind"] == "Drift"),
            key=lambda result: int(result["time"]),
        )
        self._show(_wrapped(f"Event on shop/web: {drift['messages'][0]['text']}"))
        self._run("history --limit 2", "drift", "repair", trail.session_arn("ann"))
        self._has("open ports", self._open_ports(), ["80 to 0.0.0.0/0"])

    def _ask_doctor(self) -> None:
        self._step("You ask whether all is well, and learn what is left to set up")
        self._story.expect_no_drift()
        self._stack.watch()
        self._show(self._run("doctor", "0 errors, 1 warning", "AlarmTopicArn"))

    def _delete_all(self, before: Json) -> None:
        self._step("You delete the Ingress and the Service, and elbow clears up")
        state = self._send(
            events.ingress_changed(events.ingress("shop/store"), [], "DELETED"),
            events.service_changed(events.service("shop/web"), "DELETED"),
        )
        self._has("load balancers", [*state["classic"], *state.get("application", {})], [])
        self._has("target groups", state["unused_target_groups"], [])
        [shared] = state["security_groups"].keys() - before["security_groups"].keys()
        _expect("the group that is left", shared.startswith("sg:k8s-traffic-"), True)
        _expect("its rules", state["security_groups"].pop(shared)["ingress"], {})
        _expect("AWS", state, before)
        self._show("One empty security group stays, for the next load balancers to share.")

    def _step(self, title: str) -> None:
        self._aws.expect_no_denials()
        self._steps += 1
        bold, plain = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("", "")
        print(f"\n{bold}{self._steps}. {title}{plain}")
        self._was_fact = False

    def _send(self, *sent: Json) -> Json:
        """Put events on the bus as the relay does, and read AWS once the functions are done."""
        self._aws.calls.clear()
        self._stack.put(*sent)
        self._stack.hurry()
        self._story.results = self._stack.results()
        _expect("the dead letters", self._stack.dead_letters(), [])
        return read_back(self._cluster)

    def _open_ports(self) -> list[str]:
        """Those of the Service's load balancer."""
        state = read_back(self._cluster)
        [balancer] = state["classic"].values()
        rules = (rule.split() for rule in sorted(ingress(state, balancer["security_groups"][0])))
        return [f"{ports.split('-')[0]} to {peer}" for kind, ports, peer in rules if kind == "tcp"]

    def _cat(self, name: str, manifest: str) -> None:
        (self._elbow.directory / name).write_text(manifest)
        self._show(f"$ cat {name}\n{manifest}")

    def _run(self, line: str, *expected: str) -> str:
        """`elbow LINE` and its output, which must hold each of these."""
        run = self._elbow(line)
        if missing := [text for text in expected if text not in run.out]:
            raise RigError(f"this should say {missing}:\n{run}")
        return str(run)

    def _has(self, what: str, found: list[str], expected: list[str]) -> None:
        if not self._was_fact:
            print()
        self._was_fact = True
        print(f"   In AWS  {what + ':':16}{', '.join(found) or 'none'}")
        _expect(what, found, expected)

    def _show(self, text: str) -> None:
        print("", textwrap.indent(text.rstrip("\n"), "   "), sep="\n")
        self._was_fact = False


def _wrapped(text: str, indent: int = 2) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.splitlines()))


def _expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise RigError(f"{what} should be {json.dumps(expected)}, not {json.dumps(found)}")


def _play(scratch: Path, cleanup: ExitStack) -> None:
    print(_OPENING)
    aws = LocalAws(scratch, cleanup)
    cluster = SampleCluster(aws)
    stack = deploy.by_sam(aws.site, stack_parameters(cluster) | ENFORCE | _PARAMETERS, scratch)
    try:
        Demo(aws, cluster, stack, Cli(scratch, aws.site.environment("cli"))).play()
        aws.expect_no_denials()
    except RigError:
        print(*aws.iam.take_denials(), sep="\n")
        for function in FUNCTIONS:
            for line in stack.logs(function)[-10:]:
                print(f"{function}: {json.dumps(line)}")
        raise
    print(f"\n{_CLOSING}")


if __name__ == "__main__":
    process.run(_play)
