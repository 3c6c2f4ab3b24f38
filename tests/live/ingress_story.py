"""The story's part about an Ingress, with one path to pods and one to the nodes."""

from ipaddress import IPv4Network

from harness import events
from live import objects, say
from live.certificate import Certificate
from live.checks import Checks
from live.pod_story import backend_group
from live.pods import IN_VPC, POD_PORT, ROUTED
from live.run import Run
from live.scratch import PLAIN_PORT, Scratch
from live.stack import Stack
from live.traffic import Listener, Page
from live.view import View
from rig import Json

_PODS = (IN_VPC["node-1"], ROUTED["node-2"])


class IngressStory:
    """It needs both nodes, with their routes, and no other load balancer."""

    def __init__(
        self,
        run: Run,
        scratch: Scratch,
        stack: Stack,
        client: IPv4Network,
        certificate: tuple[Certificate, str],
    ) -> None:
        """`certificate` comes with its ARN."""
        self._run, self._scratch, self._stack, self._client = run, scratch, stack, client
        self._view, self._expect = View(run.account, scratch), run.expect
        self._checks = Checks(run, self._view, stack, client)
        self._certificate, self._certificate_arn = certificate
        self._backend, self._services = backend_group(run.cluster), objects.backends(run)
        self._servers = {"pods": [pod.name for pod in _PODS], "nodes": list(scratch.machines)}

    def play(self) -> None:
        say("\n== An Ingress has HTTP and HTTPS, a path to pods and a path to the nodes")
        self._edit({"/nodes": "nodes", "/": "pods"})
        self._send("ADDED", "waiting")  # for its pods
        self._send_pods()
        hostname = str(self._send("ADDED", "ready")["hostname"])
        self._expect_rules(hostname)
        self._expect_access(hostname)
        self._connect(hostname, {"/nodes/1": "nodes", "/nodes1": "pods"})

        say("\n== It gets a third path, and elbow looks for drift")
        self._edit({"/nodes/1": "pods", **self._paths})
        self._send("MODIFIED", "ready")
        self._expect_rules(hostname)
        self._connect(hostname, {"/nodes/1": "pods"})
        drift_check = objects.drift_check([self._ingress], "ingress-changed")
        self._checks.no_writes("the look for drift", drift_check, "ingress-changed")

        say("\n== The Ingress is deleted")
        self._edit(self._paths)
        self._send("DELETED", "deleted")
        self._checks.no_leftovers(self._backend)

    def _edit(self, paths: dict[str, str]) -> None:
        """Make its next version. `paths` has each prefix with its Service, the longest first."""
        self._paths = paths
        self._ingress = objects.site(self._run, self._client, self._certificate_arn, paths)

    def _send(self, change: str, outcome: str) -> Json:
        event = events.ingress_changed(self._ingress, self._services, change)
        return self._stack.publish(event, outcome)

    def _send_pods(self) -> None:
        pods = [events.pod(pod.address, self._scratch.machines[pod.node]) for pod in _PODS]
        subset = events.subset(pods, {"http": POD_PORT})
        self._stack.publish(events.ingress_pods(self._ingress, {"pods": subset}))

    def _expect_rules(self, hostname: str) -> None:
        ports = {"pods": POD_PORT, "nodes": PLAIN_PORT}
        rules = [
            {
                "path": f"{prefix.rstrip('/')}/*",
                "targets": {
                    f"{name}:{ports[service]}": "healthy" for name in self._servers[service]
                },
            }
            for prefix, service in self._paths.items()
        ]
        expected = {"HTTP:80": rules, "HTTPS:443": rules}
        self._expect("Application", lambda: self._view.application(hostname), expected, minutes=10)

    def _expect_access(self, hostname: str) -> None:
        own = self._view.network_group(hostname, beside=self._backend)
        self._checks.rules(own, [f"tcp {port}-{port} {self._client}" for port in (80, 443)])
        # One rule spans all the ports that the shared group needs.
        rule = f"tcp {POD_PORT}-{PLAIN_PORT} {self._backend}"
        self._checks.rules(f"nodes.{self._run.cluster}", [rule])

    def _connect(self, hostname: str, paths: dict[str, str]) -> None:
        for path, service in paths.items():
            for port, certificate in ((80, None), (443, self._certificate)):
                page = Page(self._run.cluster, path)
                listener = Listener(hostname, port, None, certificate, page)
                self._checks.answers(listener, self._servers[service])
