"""docs/migrating-from-lbc.md, "Keeping LBC for Ingress", with the real controller."""

import pytest

from harness import kubectl
from harness.peer import LBC
from harness.process import wait_for
from peers.gated_pods import GatedPods
from peers.lbc_steps import CLASS, GUIDE, KEEPING, to_pods
from peers.watch import disruptive

pytestmark = pytest.mark.skipif(bool(LBC.obstacle()), reason=LBC.obstacle() or "")

SERVICES = {"web": to_pods(8080), "plain": {"ports": [{"port": 80, "nodePort": 30080}]}}
CLASSES = "/apis/networking.k8s.io/v1/ingressclasses"
INGRESSES = "/apis/networking.k8s.io/v1/namespaces/default/ingresses"
SHOP_PORT = 3000  # below the Services' ports, so LBC's rule narrows when it has only this one


@pytest.fixture
def shop(world, running):
    """The pods behind the Ingress `shop`."""
    kube = world.kube
    if not kube.exists(f"{CLASSES}/alb"):
        spec = {"controller": "ingress.k8s.aws/alb"}
        kube.call("POST", CLASSES, {"metadata": {"name": "alb"}, "spec": spec})
    world.apply({"shop": {"type": "ClusterIP", "ports": to_pods(SHOP_PORT)["ports"]}})
    yield GatedPods(world, "shop", SHOP_PORT)
    running.close()
    kube.clear()
    if kube.exists(f"{INGRESSES}/shop"):
        kube.call("PATCH", f"{INGRESSES}/shop", {"metadata": {"finalizers": None}})
        kube.call("DELETE", INGRESSES)


def add_ingress(world, steps):
    annotations = {"alb.ingress.kubernetes.io/target-type": "ip"}
    backend = {"service": {"name": "shop", "port": {"number": 80}}}
    ingress = {
        "metadata": {"name": "shop", "annotations": annotations},
        "spec": {"ingressClassName": "alb", "defaultBackend": backend},
    }
    world.kube.call("POST", INGRESSES, ingress)
    steps.wait_for_lbc(["shop"])


def delete_ingress(world, watch):
    balancers = world.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    watch.may_leave(*(x["LoadBalancerName"] for x in balancers if x["Type"] == "application"))
    world.kube.call("DELETE", f"{INGRESSES}/shop")


def wait_until_ingress_is_gone(world):
    wait_for("the Ingress to go", lambda: not world.kube.exists(f"{INGRESSES}/shop"))


def migrate(world, steps, watch, names):
    """Up to the last step of the section, which starts LBC again."""
    watch.start()
    steps.observe()
    steps.stop_lbc()
    steps.enforce(names)
    steps.protect_rules()
    steps.remove_bindings()
    assert watch.check() == []


def flags(world):
    groups = world.aws.ec2.describe_security_groups()["SecurityGroups"]
    [backend] = [x["GroupId"] for x in groups if x["GroupName"].startswith("k8s-traffic-")]
    return [
        GUIDE.quotes(KEEPING, "--feature-gates=EnableServiceController=false"),
        GUIDE.quotes(KEEPING, "--backend-security-group=ID").replace("ID", backend),
    ]


def test_lbc_keeps_its_ingress_and_leaves_the_services(world, steps, installation, watch, shop):
    kube, web = world.kube, GatedPods(world, "web", 8080)
    web.start("web-1")
    shop.start("shop-1")
    steps.start_lbc()
    world.apply(SERVICES)
    steps.wait_for_lbc(SERVICES)
    add_ingress(world, steps)
    watch.wait_until_serving(4)
    address = kube.call("GET", f"{INGRESSES}/shop")["status"]

    migrate(world, steps, watch, SERVICES)
    [binding] = kube.bindings()
    assert "k8s-default-shop-" in binding
    steps.start_lbc(*flags(world))
    steps.wait_for_lbc(["shop"])

    # Each follows its own pods. The webhook adds a gate only where there is a binding.
    shop.start("shop-2", "node-2")
    web.start("web-2", "node-2")
    assert (len(shop.gates("shop-2")), web.gates("web-2")) == (1, {})
    shop.wait_until_ready("shop-2")
    watch.wait_until_serving(6)
    installation.sweep()
    assert disruptive(watch.check()) == []
    assert kube.call("GET", f"{INGRESSES}/shop")["status"] == address

    # The webhook still gives a new Service its class, and elbow serves that. Its port is the
    # Ingress's, which only LBC's rule admits so far.
    GatedPods(world, "new", SHOP_PORT).start("new-1")
    world.apply({"new": to_pods(SHOP_PORT)})
    assert kubectl.service(kube, "new")["spec"]["loadBalancerClass"] == CLASS
    watch.wait_until_serving(7)
    installation.settle()
    assert not any(write.startswith("lbc:") for write in watch.check())
    names = [*SERVICES, "new"]
    assert [steps.finalizers(name) for name in names] == [[kubectl.FINALIZER]] * len(names)

    delete_ingress(world, watch)
    wait_until_ingress_is_gone(world)
    assert "lbc:DeleteLoadBalancer" in watch.check()
    assert len(watch.healthy()) == 5


def test_an_adopted_service_does_not_come_to_rely_on_a_rule_for_an_ingress(
    world, steps, installation, watch, shop
):
    """A new pod listens on the Ingress's port, which LBC admits only while it has the Ingress."""
    shop.start("shop-1")
    steps.start_lbc()
    GatedPods(world, "web", 8080).start("web-1")
    world.apply({"web": to_pods("http")})
    steps.wait_for_lbc(["web"])
    watch.wait_until_serving(1)
    migrate(world, steps, watch, ["web"])
    steps.start_lbc(*flags(world))
    add_ingress(world, steps)
    watch.wait_until_serving(2)

    GatedPods(world, "web", SHOP_PORT).start("web-2")
    watch.wait_until_serving(3)
    installation.sweep()
    watch.check()

    delete_ingress(world, watch)
    wait_until_ingress_is_gone(world)
    watch.check()


def test_the_last_ingress_hangs_unless_lbc_is_given_the_group(aws, world, steps, watch, shop):
    shop.start("shop-1")
    steps.start_lbc()
    world.apply({"plain": SERVICES["plain"]})
    steps.wait_for_lbc(["plain"])
    migrate(world, steps, watch, ["plain"])
    gate, group = flags(world)
    steps.start_lbc(gate)
    add_ingress(world, steps)

    delete_ingress(world, watch)

    backend = group.partition("=")[2]

    def refusals():
        calls = (x for x in aws.calls if x.error == "DependencyViolation")
        return [call for call in calls if call.parameters.get("GroupId") == backend]

    wait_for("LBC to try again to delete the group", lambda: len(refusals()) > 1)
    assert world.kube.exists(f"{INGRESSES}/shop")
    steps.start_lbc(gate, group)
    wait_until_ingress_is_gone(world)
    watch.check()
