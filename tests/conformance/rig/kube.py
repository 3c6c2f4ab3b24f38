"""A real etcd and kube-apiserver on loopback, and a minimal client for them."""

import base64
import json
import secrets
import ssl
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from http.client import HTTPSConnection
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rig import Json, RigError
from rig.host import TOOLS, Child, free_port

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations"
INGRESS_CLASSES = "/apis/networking.k8s.io/v1/ingressclasses"
CLASS_PARAMS = "/apis/elbv2.k8s.aws/v1beta1/ingressclassparams"
_INGRESSES = "/apis/networking.k8s.io/v1/{}ingresses"
_BINDINGS = "/apis/elbv2.k8s.aws/v1beta1/{}targetgroupbindings"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_COORDINATION = "/apis/coordination.k8s.io/v1"
_NODE_PORTS_KEY = base64.b64encode(b"/registry/ranges/servicenodeports").decode()
_IDLE_SECONDS = 30  # well before the API server would close an unused connection


class ApiError(OSError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Kubernetes answered {status}: {message}")
        self.status = status


class Api:
    """A client of an API server on loopback."""

    def __init__(self, port: int, token: str, read_authority: Callable[[], str]) -> None:
        self._port, self._token, self._read_authority = port, token, read_authority
        self._connection: HTTPSConnection | None = None  # needs the server's certificate to exist
        self._last_sent = 0.0

    @staticmethod
    def of(kubeconfig: Path) -> "Api":
        """From a file that `Kube.write_kubeconfig` wrote."""
        config = json.loads(kubeconfig.read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        return Api(int(cluster["server"].rpartition(":")[2]), token, lambda: authority)

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        answer: Json = json.loads(self._send(method, path, body))
        return answer

    def exists(self, path: str) -> bool:
        try:
            self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def define(self, crd: Json) -> None:
        """Install a CRD, in the place of any other of its name, and wait until it is served."""
        path, spec = f"{_CRDS}/{crd['metadata']['name']}", crd["spec"]
        if self.exists(path):
            self.call("PATCH", path, {"spec": spec})
        else:
            self.call("POST", _CRDS, crd)
        listing = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        deadline = time.monotonic() + 60
        while not self.exists(listing):
            if time.monotonic() > deadline:
                raise RigError(f"the API server never served {listing}")
            time.sleep(0.05)

    def _send(self, method: str, path: str, body: Json | None = None) -> bytes:
        if self._connection is None:
            tls = ssl.create_default_context(cadata=self._read_authority())
            self._connection = HTTPSConnection("127.0.0.1", self._port, context=tls, timeout=60)
        if time.monotonic() - self._last_sent > _IDLE_SECONDS:
            self._connection.close()  # it reopens by itself
        self._last_sent = time.monotonic()
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media_type}
        content = None if body is None else json.dumps(body).encode()
        try:
            self._connection.request(method, path, content, headers)
            response = self._connection.getresponse()
            answer = response.read()
        except OSError:
            self._connection.close()
            raise
        if response.status >= 400:
            raise ApiError(response.status, answer.decode())
        return answer


class Kube(Api):
    def __init__(
        self, directory: Path, cleanup: ExitStack, tool: str = "kube", flags: Sequence[str] = ()
    ) -> None:
        """`tool` is a name that scripts/tools installs, and `flags` go to the API server."""
        tools = TOOLS / tool / "bin"
        etcd_url, etcd_peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port = free_port()
        self.kubeconfig = directory / "kubeconfig"
        self._etcd_url = etcd_url
        self._url = f"https://127.0.0.1:{port}"
        self._authority = directory / "certificates" / "apiserver.crt"
        super().__init__(port, secrets.token_hex(16), self._authority.read_text)

        tokens, signing_key = directory / "tokens.csv", directory / "signing.key"
        tokens.write_text(f"{self._token},rig,rig,system:masters\n")
        signing_key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        etcd = [
            str(tools / "etcd"),
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={etcd_peer_url}",
            f"--initial-advertise-peer-urls={etcd_peer_url}",
            f"--initial-cluster=default={etcd_peer_url}",
            "--unsafe-no-fsync",
        ]
        cleanup.callback(Child(etcd, directory / "etcd.log").stop)
        apiserver = Child(
            [
                str(tools / "kube-apiserver"),
                f"--etcd-servers={etcd_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={port}",
                f"--cert-dir={self._authority.parent}",
                f"--token-auth-file={tokens}",
                f"--service-account-issuer={self._url}",
                f"--service-account-key-file={signing_key}",
                f"--service-account-signing-key-file={signing_key}",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--endpoint-reconciler-type=none",
                # Nothing here would ever lift the not-ready taint that this puts on new Nodes.
                "--disable-admission-plugins=TaintNodesByCondition",
                *flags,
            ],
            directory / "kube-apiserver.log",
        )
        cleanup.callback(apiserver.stop)
        apiserver.wait_until(lambda: self._send("GET", "/readyz"))
        apiserver.wait_until(lambda: self.call("GET", "/api/v1/namespaces/default"))
        self.write_kubeconfig(self.kubeconfig, self._token)
        self._no_node_ports = self._etcd("range", key=_NODE_PORTS_KEY)["kvs"][0]["value"]

    def items(self, plural: str) -> list[Json]:
        return list(self.call("GET", f"/api/v1/{plural}")["items"])

    def services(self) -> dict[str, Json]:
        """Every Service but the API server's own, by namespace/name."""
        found = {
            "{namespace}/{name}".format(**service["metadata"]): service
            for service in self.items("services")
        }
        found.pop("default/kubernetes", None)
        return found

    def ingresses(self) -> dict[str, Json]:
        """Every Ingress, by namespace/name."""
        found = self.call("GET", _INGRESSES.format(""))["items"]
        return {"{namespace}/{name}".format(**each["metadata"]): each for each in found}

    def bindings(self) -> list[str]:
        """The paths of the TargetGroupBindings. Their kind is unknown until it is defined."""
        if not self.exists(_BINDINGS.format("")):
            return []
        found = (each["metadata"] for each in self.call("GET", _BINDINGS.format(""))["items"])
        return [
            (_BINDINGS.format("namespaces/{namespace}/") + "/{name}").format(**m) for m in found
        ]

    def clear(self) -> None:
        """Remove what a scenario left behind. No controller may be running."""
        for kind in ("mutating", "validating"):
            self.call("DELETE", WEBHOOKS.format(kind))
        paths = [service_path(name) for name in self.services()]
        paths += [f"/api/v1/nodes/{node['metadata']['name']}" for node in self.items("nodes")]
        paths += [*self.bindings(), *map(ingress_path, self.ingresses())]
        for collection in filter(self.exists, (INGRESS_CLASSES, CLASS_PARAMS)):
            self.call("DELETE", collection)
        for path in paths:
            self.call("DELETE", path)
            if self.exists(path):
                self.call("PATCH", path, {"metadata": {"finalizers": None}})
        for namespace in {event["metadata"]["namespace"] for event in self.items("events")}:
            self.call("DELETE", f"/api/v1/namespaces/{namespace}/events")
        for lease in self.call("GET", f"{_COORDINATION}/leases")["items"]:
            path = "namespaces/{namespace}/leases/{name}".format(**lease["metadata"])
            self.call("DELETE", f"{_COORDINATION}/{path}")
        # This API server keeps a deleted Service's node ports for minutes if the last finalizer
        # was removed through /status, which is how the peer does it.
        self._etcd("put", key=_NODE_PORTS_KEY, value=self._no_node_ports)

    def _etcd(self, operation: str, **request: str) -> Json:
        url = f"{self._etcd_url}/v3/kv/{operation}"
        with urllib.request.urlopen(url, json.dumps(request).encode()) as response:
            return dict(json.load(response))

    def write_kubeconfig(self, path: Path, token: str) -> None:
        authority = base64.b64encode(self._authority.read_bytes()).decode()
        cluster = {"server": self._url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        }
        path.write_text(json.dumps(config))


def qualified(service: str) -> str:
    return service if "/" in service else f"default/{service}"


def service_path(service: str) -> str:
    return "/api/v1/namespaces/{}/services/{}".format(*qualified(service).split("/"))


def ingress_path(ingress: str) -> str:
    namespace, name = qualified(ingress).split("/")
    return f"{_INGRESSES.format(f'namespaces/{namespace}/')}/{name}"
