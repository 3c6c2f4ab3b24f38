"""The commands of docs/upgrading.md, as the page gives them."""

import re
import shlex
import subprocess

import pytest

from harness import ROOT, events, template, tool
from harness.deploy import lay_out, sam_deploy
from harness.release import COMMIT, CURRENT, MERGED_POLICIES, RELEASED, UPGRADE_PARAMETERS
from harness.sam import sam
from harness.sample_cluster import ENFORCE, stack_parameters
from harness.stack import Stack

PAGE = (ROOT / "docs/upgrading.md").read_text().replace("\\\n", "")


def arguments(start):
    """Of the page's one command that starts so."""
    [command] = re.findall(rf"\b{start} [^`\n]+", PAGE)
    return shlex.split(command)[1:]


@pytest.fixture
def by_the_page(aws, tmp_path, monkeypatch):
    """Gives two steps: deploying the last release, and running the page's `sam deploy` over it."""
    dist = tmp_path / "dist"
    dist.mkdir()
    monkeypatch.chdir(tmp_path)

    def install(parameters):
        return sam_deploy(aws.site, parameters, str(lay_out(aws.site, dist, RELEASED)))

    def upgrade():
        lay_out(aws.site, dist, CURRENT)
        sam(*arguments("sam deploy"), environment={"AWS_ENDPOINT_URL": aws.site.ministack.url})
        aws.site.deployed()
        return Stack(aws.site, "elbow")

    return install, upgrade


def changed(old, new):
    """The parameters behind the settings that differ, with their new values."""
    return {template.parameter_name(name): new[name] for name in old if old[name] != new[name]}


def test_sam_upgrades_with_the_other_parameters_kept(aws, cluster, elbow, by_the_page):
    install, upgrade = by_the_page
    old = install(
        stack_parameters(cluster) | ENFORCE | {"SettleSeconds": 0, "QuotaRulesPerGroup": 90}
    )
    nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
    old.play(*events.listing([events.service("web")], nodes))
    settings, resources = old.settings(), old.resources
    aws.calls.clear()

    new = upgrade()

    assert changed(settings, new.settings()) == UPGRADE_PARAMETERS
    assert {name for name, _ in resources.items() - new.resources.items()} <= MERGED_POLICIES
    new.sweep()
    assert aws.writes() == []
    elbow.use(new)
    elbow("doctor")
    assert re.search(r"^default/web +ready ", elbow("status").out, re.MULTILINE)


def test_a_stack_that_never_named_its_mode_or_pod_ranges_keeps_them(cluster, by_the_page):
    install, upgrade = by_the_page
    settings = install({"ClusterName": cluster.cluster, "VpcId": cluster.vpc_id}).settings()
    assert (settings["ELBOW_MODE"], settings["ELBOW_POD_CIDRS"]) == ("enforce", "")

    new = upgrade()

    assert changed(settings, new.settings()) == UPGRADE_PARAMETERS
    assert "RoutesPolicy" not in new.resources


def test_helm_needs_the_mode_and_changes_only_the_image(world, require, tmp_path):
    require("helm")
    chart = subprocess.check_output(["git", "archive", COMMIT, "relay/chart"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=chart, check=True)

    def helm(*given, directory=ROOT, status=0):
        environment = {"HOME": str(tmp_path), "KUBECONFIG": str(world.kube.kubeconfig)}
        command = [tool("helm", "helm"), *given]
        done = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    def relay():
        path = "/apis/apps/v1/namespaces/kube-system/deployments/elbow-relay"
        [container] = world.kube.call("GET", path)["spec"]["template"]["spec"]["containers"]
        return container

    release = ["elbow-relay", "--namespace=kube-system"]
    values = "--values=relay/chart/tests/values.yaml"  # which name no mode
    helm("install", *release, "relay/chart", values, directory=tmp_path)
    try:
        old = relay()
        refusal = helm("upgrade", *release, "relay/chart", "--reset-then-reuse-values", status=1)
        assert "mode is required" in refusal
        assert relay() == old

        helm(*arguments("helm upgrade"))
        new = relay()
        assert new["image"] == "registry.example.com/elbow-relay:NEW_TAG"
        assert [each for each in old["env"] if each not in new["env"]] == []
    finally:
        helm("uninstall", *release)
