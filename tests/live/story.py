"""A cluster's story, told with two instances, and checked against AWS after each step."""

from ipaddress import IPv4Network

from harness import events
from live import objects, say
from live.certificate import self_signed
from live.checks import Checks
from live.ingress_story import IngressStory
from live.pod_story import PodStory, backend_group
from live.run import Run
from live.scratch import (
    HEALTH_PORT,
    HTTP_PORT,
    HTTPS_PORT,
    PLAIN_PORT,
    PROXIED_PORT,
    Scratch,
)
from live.stack import Stack
from live.traffic import Listener
from live.view import View

# Ranges for documentation, so the API's load balancer is open to no one.
_OFFICE, _VPN = "203.0.113.0/24", "198.51.100.0/24"


class Story:
    def __init__(self, run: Run, scratch: Scratch, stack: Stack, client: IPv4Network) -> None:
        self._run, self._scratch, self._stack, self._client = run, scratch, stack, client
        self._view, self._expect = View(run.account, scratch), run.expect
        self._checks = Checks(run, self._view, stack, client)
        self._nodes = {name: events.node(machine) for name, machine in scratch.machines.items()}
        self._nodes_group, self._masters_group = f"nodes.{run.cluster}", f"masters.{run.cluster}"
        self._certificate = self_signed(run.cluster)
        self._certificate_arn = arn = run.account.client("acm").import_certificate(
            Certificate=self._certificate.pem, PrivateKey=self._certificate.key, Tags=run.tags()
        )["CertificateArn"]
        self._stale_ingress, self._ingress = objects.ingress(run, client, arn)
        self._classic = events.balancer_name(self._ingress)
        self._network = objects.network(run, client)

    def play(self) -> None:
        self._list_the_cluster()
        classic = self._add_ingress()
        network = self._add_network_service()
        self._join_a_node(network)
        self._connect(classic, network)
        self._repeat_events()
        self._delete_services()
        PodStory(self._run, self._scratch, self._stack, self._client).play()
        certificate = self._certificate, self._certificate_arn
        IngressStory(self._run, self._scratch, self._stack, self._client, certificate).play()
        api = self._apply_manifest()
        self._narrow_access()
        self._replace_control_plane(api)
        self._delete_api_balancer()
        self._expect("dead letters", self._stack.dead_letters, 0, minutes=0)

    def _list_the_cluster(self) -> None:
        say("\n== The relay lists a cluster of one node")
        self._announce("node-1")
        self._stack.publish(events.snapshot([], [self._nodes["node-1"]]))
        self._expect("routes", self._view.routes, {"10.244.1.0/24": "node-1"})

    def _add_ingress(self) -> str:
        say("\n== An ingress controller asks for TLS and PROXY")
        result = self._stack.publish(events.service_changed(self._ingress, "ADDED"))
        self._expect_classic("node-1")
        group = f"k8s-elb-{self._classic}"
        self._expect_open_to_the_client(group)
        self._checks.rules(self._nodes_group, [f"all {group}"])
        return str(result["hostname"])

    def _add_network_service(self) -> str:
        say("\n== A Service asks for a Network load balancer, with PROXY on one port")
        hostname = self._stack.publish(events.service_changed(self._network, "ADDED"))["hostname"]
        self._expect_network(hostname, "node-1")
        group = self._view.network_group(hostname)
        self._expect_open_to_the_client(group)
        rules = [f"tcp {port}-{port} {group}" for port in (PROXIED_PORT, PLAIN_PORT)]
        self._checks.rules(self._nodes_group, [*rules, f"all k8s-elb-{self._classic}"])
        return str(hostname)

    def _join_a_node(self, network: str) -> None:
        say("\n== A node joins")
        self._announce("node-2")
        routes = {"10.244.1.0/24": "node-1", "10.244.2.0/24": "node-2"}
        self._expect("routes", self._view.routes, routes)
        view = self._view
        self._expect("its source/destination check", lambda: view.checks_source("node-2"), False)
        self._expect_classic("node-1", "node-2")
        self._expect_network(network, "node-1", "node-2")

    def _connect(self, classic: str, network: str) -> None:
        say("\n== Clients connect")
        view, nodes = self._view, list(self._nodes)
        in_service = dict.fromkeys(nodes, "InService")
        healthy = {f"{n}:{port}": "healthy" for n in nodes for port in (PROXIED_PORT, PLAIN_PORT)}
        self._expect("Classic health", lambda: view.classic_health(self._classic), in_service, 10)
        self._expect("Network health", lambda: view.network_health(network), healthy, 10)
        for listener in (
            Listener(classic, 80, proxy_version=1),
            Listener(classic, 443, proxy_version=1, certificate=self._certificate),
            Listener(network, 80, proxy_version=2),
            Listener(network, 443, proxy_version=None),
        ):
            self._checks.answers(listener, nodes)

    def _repeat_events(self) -> None:
        say("\n== A duplicate and a stale event arrive, and elbow looks for drift")
        for what, event in (
            ("the duplicate", events.service_changed(self._ingress, "ADDED")),
            ("the stale event", events.service_changed(self._stale_ingress, "ADDED")),
            ("the look for drift", objects.drift_check([self._ingress, self._network])),
        ):
            self._checks.no_writes(what, event)
        self._expect_classic("node-1", "node-2")

    def _delete_services(self) -> None:
        say("\n== The Services are deleted")
        for service in (self._ingress, self._network):
            self._stack.publish(objects.deletion(service), "deleted")
        self._checks.no_leftovers()

    def _apply_manifest(self) -> str:
        say("\n== A kops manifest asks for the API's load balancer")
        self._promote("node-1")
        result = self._stack.publish(objects.manifest(self._run, self._scratch, [_OFFICE, _VPN]))
        self._expect_api(result["hostname"], "node-1")
        self._expect_api_access(_OFFICE, _VPN)
        return str(result["hostname"])

    def _narrow_access(self) -> None:
        say("\n== A range is dropped from kubernetesApiAccess")
        self._stack.publish(objects.manifest(self._run, self._scratch, [_OFFICE]))
        self._expect_api_access(_OFFICE)

    def _replace_control_plane(self, api: str) -> None:
        say("\n== The control-plane instance is replaced, and only EC2 says so")
        self._promote("node-2")
        old = self._scratch.machines["node-1"].instance_id
        self._run.account.client("ec2").terminate_instances(InstanceIds=[old])
        self._stack.speak_for_local_ec2(events.instance_state(old, "terminated"))
        self._expect_api(api, "node-2")
        self._expect("routes", self._view.routes, {"10.244.2.0/24": "node-2"}, minutes=10)

    def _delete_api_balancer(self) -> None:
        say("\n== The API's load balancer is deleted")
        deletion = objects.manifest(self._run, self._scratch, [_OFFICE], "DELETED")
        self._stack.publish(deletion, "deleted")
        self._checks.no_leftovers(backend_group(self._run.cluster))

    def _announce(self, node: str) -> None:
        for event in (events.node_changed, events.route_needed):
            self._stack.publish(event(self._nodes[node], "ADDED"))

    def _promote(self, node: str) -> None:
        """Give an instance the tag of a control plane."""
        self._run.account.client("ec2").create_tags(
            Resources=[self._scratch.machines[node].instance_id],
            Tags=[{"Key": "k8s.io/role/control-plane", "Value": "1"}],
        )
        self._run.pause(15)  # No event tells of a tag, so elbow's next read must already show it.

    def _expect_classic(self, *nodes: str) -> None:
        expected = {
            "subnets": sorted(subnet.id for subnet in self._scratch.subnets),
            "listeners": [f"SSL:443 -> TCP:{HTTPS_PORT}", f"TCP:80 -> TCP:{HTTP_PORT}"],
            "PROXY": [HTTP_PORT, HTTPS_PORT],
            "health check": f"HTTP:{HEALTH_PORT}/healthz",
            "instances": list(nodes),
        }
        self._expect("Classic", lambda: self._view.classic(self._classic), expected)

    def _expect_network(self, hostname: str, *nodes: str) -> None:
        expected = {
            "TCP:80": {"targets": [f"{node}:{PROXIED_PORT}" for node in nodes], "PROXY": True},
            "TCP:443": {"targets": [f"{node}:{PLAIN_PORT}" for node in nodes], "PROXY": False},
        }
        self._expect("Network", lambda: self._view.network(hostname), expected)

    def _expect_api(self, hostname: str, node: str) -> None:
        expected = {"TCP:443": {"targets": [f"{node}:443"], "PROXY": False}}
        self._expect("the API's", lambda: self._view.network(hostname), expected, minutes=10)

    def _expect_api_access(self, *clients: str) -> None:
        def admitting(*peers: str) -> list[str]:
            return [f"{each} {peer}" for peer in peers for each in ("icmp 3-4", "tcp 443-443")]

        group = f"api-elb.{self._run.cluster}"
        self._checks.rules(group, [*admitting(*clients), f"icmp 3-4 {self._masters_group}"])
        self._checks.rules(self._masters_group, admitting(group))

    def _expect_open_to_the_client(self, group: str) -> None:
        opened = [f"{each} {self._client}" for each in ("icmp 3-4", "tcp 443-443", "tcp 80-80")]
        self._checks.rules(group, opened)
