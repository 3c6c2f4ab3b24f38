"""docs/admission-policy.yaml, in a real API server."""

import copy
import itertools
from contextlib import ExitStack

import pytest
import yaml

from harness import ROOT, events
from harness.kubectl import FINALIZER
from harness.process import wait_for
from rig.kube import ApiError, Kube, service_path

SETTINGS, *POLICIES = yaml.safe_load_all((ROOT / "docs/admission-policy.yaml").read_text())
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
STRICT = {
    "PublicServices": "shop/web-*, default/front",
    "AllowedSourceRanges": "192.0.2.0/24, 2001:db8::/32",
    "NodePortRange": "30000-30999",
    "LoadBalancerClass": "example.com/elbow",
}
INTERNAL = {"internal": "true"}
_probes = itertools.count(1)


def service(name="shop/web-1", ports=None, annotations=None, clients=("192.0.2.0/24",), **spec):
    made = events.service(name, ports, annotations, loadBalancerSourceRanges=list(clients), **spec)
    kept = ("namespace", "name", "annotations", "finalizers")
    return made | {"metadata": {key: made["metadata"][key] for key in kept}}


def refusal(kube, method, path, body):
    """Why the policy refuses a request, or "" if it passes. Nothing is stored."""
    try:
        kube.call(method, f"{path}?dryRun=All", body)
    except ApiError as error:
        if error.status != 403:
            raise
        return str(error)
    return ""


def collection(manifest):
    return f"/api/v1/namespaces/{manifest['metadata']['namespace']}/services"


def creating(kube, manifest):
    return refusal(kube, "POST", collection(manifest), manifest)


def configure(kube, **values):
    """The API server learns of new values a moment later, and a marker shows when."""
    marker = f"probe/p{next(_probes)}"
    data = SETTINGS["data"] | values
    data["PublicServices"] = f"{marker},{values.get('PublicServices', 'shop/*')}"
    kube.call("PATCH", f"{CONFIG_MAPS}/elbow-guardrails", {"data": data})
    probe = service("default/probe", {80: 30999})
    wait_for("the new values", lambda: f"is {marker}," in creating(kube, probe))


@pytest.fixture(scope="module")
def kube(require, tmp_path_factory):
    """A server of its own, so that the policy binds no other test."""
    require("kube-current")
    with ExitStack() as cleanup:
        kube = Kube(tmp_path_factory.mktemp("admission"), cleanup, "kube-current")
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
        wait_for("kube-system", lambda: kube.exists("/api/v1/namespaces/kube-system"))
        kube.call("POST", CONFIG_MAPS, SETTINGS)
        for policy, binding in zip(POLICIES[::2], POLICIES[1::2], strict=True):
            kube.call("POST", f"{ADMISSION}/validatingadmissionpolicies", policy)
            kube.call("POST", f"{ADMISSION}/validatingadmissionpolicybindings", binding)
        yield kube


LOCAL = {"externalTrafficPolicy": "Local"}
ALLOWED = {
    "within every bound": service(),
    "a whole name": service("default/front"),
    "internal": service("shop/db", None, INTERNAL, []),
    "internal by its scheme": service("shop/db", None, {"scheme": " Internal "}, []),
    "internal the old way": service("shop/db", None, {"internal": "0.0.0.0/0"}, []),
    "not a load balancer": service("shop/db", {80: 32000}, clients=[], type="NodePort"),
    "another class": service("shop/db", {80: 32000}, loadBalancerClass="example.com/other"),
    "another controller": service("shop/db", {80: 32000}, {"type": "external"}),
    "narrower ranges": service(clients=["192.0.2.128/25", "2001:db8:1::/48"]),
    "ranges by annotation": service(annotations={RANGES: "192.0.2.0/25, 192.0.2.9/32"}, clients=[]),
    "a prefix list": service(annotations={"security-group-prefix-lists": "pl-0a"}, clients=[]),
    "a given group": service(annotations={"security-groups": "sg-0a"}, clients=[]),
    "the ends of the range": service(ports={80: 30000, 443: 30999}),
    "kube-proxy's check": service(annotations={"healthcheck-port": "10256"}),
    "a check of its own port": service(annotations={"healthcheck-port": "80"}),
    "a local check": service(healthCheckNodePort=30500, **LOCAL),
}
REFUSED = {
    "another name": (service("shop/db"), "so shop/db may not"),
    "a longer name": (service("default/front-2"), "so default/front-2 may not"),
    "another namespace": (service("default/web-1"), "so default/web-1 may not"),
    "not internal": (service("shop/db", None, {"internal": "False"}), "PublicServices"),
    "our class": (service("shop/db", loadBalancerClass="example.com/elbow"), "PublicServices"),
    "everyone": (service(clients=[]), "does not hold 0.0.0.0/0"),
    "a wider range": (service(clients=["192.0.2.0/23"]), "does not hold 192.0.2.0/23"),
    "one range of two": (service(clients=["192.0.2.0/24", "::/0"]), "does not hold ::/0"),
    "by annotation": (service(annotations={RANGES: "10.0.0.0/8"}, clients=[]), "hold 10.0.0.0/8"),
    "beside a group": (
        service(annotations={"security-groups": "sg-0a"}, clients=["10.0.0.0/8"]),
        "does not hold 10.0.0.0/8",
    ),
    "a node port": (service(ports={80: 31000}), "30000-30999, which does not hold 31000"),
    "an internal node port": (service("shop/db", {80: 31000}, INTERNAL), "NodePortRange"),
    "a check of ssh": (service(annotations={"healthcheck-port": "22"}), "does not hold 22"),
    "a local check": (service(healthCheckNodePort=31000, **LOCAL), "does not hold 31000"),
}


def test_a_new_service_is_refused_only_past_a_bound(kube):
    configure(kube, **STRICT)
    assert {name: creating(kube, each) for name, each in ALLOWED.items()} == dict.fromkeys(
        ALLOWED, ""
    )
    for name, (manifest, reason) in REFUSED.items():
        assert reason in creating(kube, manifest), name


def test_none_allows_nothing_public(kube):
    configure(kube, AllowedSourceRanges="none")
    assert "AllowedSourceRanges is none" in creating(kube, service())
    kube.call("PATCH", f"{CONFIG_MAPS}/elbow-guardrails", {"data": {"PublicServices": "none"}})
    wait_for("the new value", lambda: "PublicServices is none" in creating(kube, service()))
    assert creating(kube, service(annotations=INTERNAL)) == ""


def test_the_values_as_shipped_refuse_nothing(kube):
    configure(kube, **STRICT)
    kube.call("PATCH", f"{CONFIG_MAPS}/elbow-guardrails", {"data": SETTINGS["data"]})
    wait_for("the new values", lambda: not creating(kube, service("shop/db")))
    assert {creating(kube, manifest) for manifest, _ in REFUSED.values()} == {""}


@pytest.mark.parametrize(
    "bound",
    [
        {"PublicServices": "shop/other"},
        {"AllowedSourceRanges": "203.0.113.0/24"},
        {"NodePortRange": "30000-30999"},
    ],
    ids=str,
)
def test_a_service_that_is_out_of_bounds_can_be_kept_narrowed_and_deleted(kube, bound):
    def editing(**patch):
        return refusal(kube, "PATCH", path, patch)

    configure(kube)
    old, path = service("shop/old", {80: 32000}), service_path("shop/old")
    kube.call("POST", collection(old), old)
    configure(kube, **bound)
    [name] = bound

    assert editing(metadata={"annotations": {"team": "shop"}}) == ""
    assert editing(spec={"loadBalancerSourceRanges": ["192.0.2.0/25"]}) == ""
    assert name in editing(spec={"loadBalancerSourceRanges": ["192.0.2.0/23"]})
    assert name in editing(spec={"ports": service(ports={80: 32000, 81: 32001})["spec"]["ports"]})

    for finalizers in (None, [FINALIZER, "service.k8s.aws/resources"], [FINALIZER]):
        kube.call("PATCH", path, {"metadata": {"finalizers": finalizers}})
    ingress = [{"hostname": "old.example.com"}]
    kube.call("PATCH", f"{path}/status", {"status": {"loadBalancer": {"ingress": ingress}}})
    kube.call("DELETE", path)
    kube.call("PATCH", path, {"metadata": {"finalizers": None}})
    assert not kube.exists(path)


def test_an_edit_cannot_take_a_service_out_of_bounds(kube):
    configure(kube, **STRICT)
    for name, manifest, patch in (
        (
            "inner",
            service("shop/inner", {80: 30101}, INTERNAL),
            {"metadata": {"annotations": None}},
        ),
        (
            "plain",
            service("shop/plain", {80: 30102}, clients=[], type="NodePort"),
            {"spec": {"type": "LoadBalancer"}},
        ),
    ):
        kube.call("POST", collection(manifest), manifest)
        assert "PublicServices" in refusal(kube, "PATCH", service_path(f"shop/{name}"), patch)


def as_account(kube, name):
    """The same server, for calls by a new service account."""
    accounts = "/api/v1/namespaces/shop/serviceaccounts"
    kube.call("POST", accounts, {"metadata": {"name": name}})
    issued = kube.call("POST", f"{accounts}/{name}/token", {"spec": {}})
    other = copy.copy(kube)
    other._token, other._connection = issued["status"]["token"], None
    return other


def test_of_a_pod_the_relay_may_change_only_the_conditions_of_its_gates(kube):
    def patching(caller, patch):
        return refusal(caller, "PATCH", path, patch)

    def conditions(**changed):
        kept = {"Ready": "False", "example.com/gate": "False"} | changed
        listed = [{"type": name, "status": status} for name, status in kept.items() if status]
        return {"status": {"conditions": listed}}

    relay, other = as_account(kube, "prod-elbow-relay"), as_account(kube, "default")
    pods, path = "/api/v1/namespaces/shop/pods", "/api/v1/namespaces/shop/pods/web/status"
    spec = {"containers": [{"name": "web", "image": "web"}]}
    made = kube.call("POST", pods, {"metadata": {"name": "web"}, "spec": spec})
    kube.call("PATCH", path, {"status": conditions()["status"] | {"message": "starting"}})
    forbidden = [
        conditions(Ready="True"),
        conditions(Ready=None),
        conditions(**{"elbow/target-health": "True", "example.com/other": "True"}),
        {"status": {"podIP": "10.0.0.9", "podIPs": [{"ip": "10.0.0.9"}]}},
        {"status": {"phase": "Failed"}},
        {"status": {"message": None}},
        {"metadata": {"labels": {"app": "web"}}},
    ]
    wait_for("the policy", lambda: patching(relay, forbidden[0]))
    for patch in forbidden:
        assert "only the target-health conditions" in patching(relay, patch), patch
        assert patching(other, patch) == ""

    gates = ("elbow/target-health", "target-health.elbv2.k8s.aws/k8s-shop-web-0123456789")
    for status in ("False", "True"):
        patch = conditions(**dict.fromkeys(gates, status))
        relay.call("PATCH", path, patch | {"metadata": {"uid": made["metadata"]["uid"]}})
