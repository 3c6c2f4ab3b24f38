"""The story's part about an external Service, whose targets are pods."""

import hashlib
from collections.abc import Collection
from ipaddress import IPv4Network

from harness import events
from live import LiveError, objects, say
from live.checks import Checks
from live.pods import IN_VPC, POD_PORT, ROUTED, Pod
from live.run import Run
from live.scratch import Scratch
from live.stack import Stack
from live.traffic import Listener
from live.view import View
from rig import Json

_OLD = (IN_VPC["node-1"], ROUTED["node-2"])
_NEW = (IN_VPC["node-2"], ROUTED["node-1"])


def backend_group(cluster: str) -> str:
    """The name of the shared backend group, as the AWS Load Balancer Controller makes it."""
    letters = "".join(filter(str.isalnum, cluster))
    return f"k8s-traffic-{letters}-{hashlib.sha256(cluster.encode()).hexdigest()[:10]}"


class PodStory:
    """It needs both nodes, with their routes, and no other load balancer."""

    def __init__(self, run: Run, scratch: Scratch, stack: Stack, client: IPv4Network) -> None:
        self._run, self._scratch, self._stack, self._client = run, scratch, stack, client
        self._view, self._expect = View(run.account, scratch), run.expect
        self._checks = Checks(run, self._view, stack, client)
        self._service, self._backend = objects.external(run, client), backend_group(run.cluster)

    def play(self) -> None:
        hostname = self._add_service()
        self._connect(hostname, _OLD)
        self._start_gated_pods(hostname)
        self._end_old_pods(hostname)
        self._connect(hostname, _NEW)
        self._delete_service()

    def _add_service(self) -> str:
        say("\n== An external Service has one pod on an address of the VPC, and one routed")
        result = self._stack.publish(events.service_changed(self._service, "ADDED"))
        followed = [each["service"]["uid"] for each in result.get("follows", [])]
        if followed != [self._service["metadata"]["uid"]]:
            raise LiveError(f"the result should ask for the Service's pods, but follows {followed}")
        hostname = str(result["hostname"])
        self._send(_OLD)
        self._expect_targets(hostname, _OLD)
        self._expect_tags(hostname)
        own = self._view.network_group(hostname, beside=self._backend)
        self._checks.rules(own, [f"tcp 80-80 {self._client}"])
        self._checks.rules(self._backend, [])
        self._expect_node_rule()
        return hostname

    def _connect(self, hostname: str, pods: Collection[Pod]) -> None:
        say("\n== Clients connect to the pods")
        self._expect_healthy(hostname, pods, minutes=10)
        self._checks.answers(Listener(hostname, 80, proxy_version=2), [pod.name for pod in pods])

    def _start_gated_pods(self, hostname: str) -> None:
        say("\n== Two new pods wait for their readiness gates")
        gates = self._send((*_OLD, *_NEW), gated=_NEW)
        if set(gates) != {pod.name for pod in _NEW} or "open" in gates.values():
            raise LiveError(f"the gates of pods that AWS has yet to check are {gates}, not shut")
        say(f"   read  gates: {gates}")
        # The relay, too, sends the set again for as long as a gate is shut.
        opened = {pod.name: "open" for pod in _NEW}
        self._expect("gates", lambda: self._send((*_OLD, *_NEW), gated=_NEW), opened, minutes=10)
        # Far less than a new target takes: only a read that lags may still disagree.
        self._expect_healthy(hostname, (*_OLD, *_NEW), minutes=0.25)

    def _end_old_pods(self, hostname: str) -> None:
        say("\n== The old pods terminate, and elbow looks for drift")
        self._send((*_OLD, *_NEW), terminating=_OLD)
        self._expect_targets(hostname, _NEW)
        self._send(_NEW)
        self._expect_node_rule()
        self._checks.no_writes("the look for drift", objects.drift_check([self._service]))

    def _delete_service(self) -> None:
        say("\n== The external Service is deleted")
        self._stack.publish(objects.deletion(self._service), "deleted")
        self._checks.no_leftovers(self._backend)  # Only `elbow teardown` deletes that group.

    def _send(
        self, pods: Collection[Pod], gated: Collection[Pod] = (), terminating: Collection[Pod] = ()
    ) -> dict[str, str]:
        """Send the whole set. Gives each waiting pod's gate: `open`, or the code of its reason."""
        entries = [
            events.pod(
                pod.address,
                self._scratch.machines[pod.node],
                gated=pod.name if pod in gated else None,  # Its name serves as its UID.
                terminating=pod in terminating,
            )
            for pod in pods
        ]
        subset = events.subset(entries, {"http": POD_PORT})
        result = self._stack.publish(events.pod_targets(self._service, subset))
        return {
            pod: gate["shut"]["code"] if gate.get("shut") else "open"
            for gate in result.get("gates", [])
            for pod in gate["pods"]
        }

    def _expect_targets(self, hostname: str, pods: Collection[Pod]) -> None:
        expected = {"TCP:80": {"targets": _as_targets(pods), "PROXY": True}}
        self._expect("Network", lambda: self._view.network(hostname), expected)

    def _expect_healthy(self, hostname: str, pods: Collection[Pod], minutes: float) -> None:
        healthy = dict.fromkeys(_as_targets(pods), "healthy")
        self._expect("pod health", lambda: self._view.network_health(hostname), healthy, minutes)

    def _expect_node_rule(self) -> None:
        rule = f"tcp {POD_PORT}-{POD_PORT} {self._backend}"
        self._checks.rules(f"nodes.{self._run.cluster}", [rule])

    def _expect_tags(self, hostname: str) -> None:
        cluster = {"elbv2.k8s.aws/cluster": self._run.cluster}
        stack = "{namespace}/{name}".format(**self._service["metadata"])

        def of(resource: str) -> Json:
            return cluster | {"service.k8s.aws/stack": stack, "service.k8s.aws/resource": resource}

        expected = {
            "load balancer": of("LoadBalancer"),
            "listener": of("80"),
            "target group": of(f"{stack}:80"),
            self._view.network_group(hostname, self._backend): of("ManagedLBSecurityGroup"),
            self._backend: cluster | {"elbv2.k8s.aws/resource": "backend-sg"},
        }
        self._expect("tags", lambda: self._view.controller_tags(hostname), expected)


def _as_targets(pods: Collection[Pod]) -> list[str]:
    return sorted(f"{pod.name}:{POD_PORT}" for pod in pods)
