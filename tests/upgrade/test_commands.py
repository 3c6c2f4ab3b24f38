"""The commands of docs/upgrading.md, as the page gives them."""

import re
import shlex
import subprocess

from harness import ROOT, events, tool
from harness.deploy import lay_out, sam_deploy
from harness.release import COMMIT, CURRENT, RELEASED
from harness.sam import sam
from harness.sample_cluster import stack_parameters
from harness.stack import Stack

PAGE = (ROOT / "docs/upgrading.md").read_text().replace("\\\n", "")


def arguments(start):
    """Of the page's one command that starts so."""
    [command] = re.findall(rf"\b{start} [^`\n]+", PAGE)
    return shlex.split(command)[1:]


def test_sam_upgrades_and_goes_back_with_the_parameters_kept(
    aws, cluster, elbow, tmp_path, monkeypatch
):
    dist = tmp_path / "dist"
    dist.mkdir()
    monkeypatch.chdir(tmp_path)

    def deploy(release):
        lay_out(aws.site, dist, release)
        sam(*arguments("sam deploy"), environment={"AWS_ENDPOINT_URL": aws.site.ministack.url})
        aws.site.deployed()
        aws.iam.lone_source_is_text = release is RELEASED
        return Stack(aws.site, "elbow")

    parameters = stack_parameters(cluster) | {"SettleSeconds": 0, "QuotaRulesPerGroup": 90}
    old = sam_deploy(aws.site, parameters, str(lay_out(aws.site, dist, RELEASED)))
    aws.iam.lone_source_is_text = True
    nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
    old.play(*events.listing([events.service("web")], nodes))
    settings, resources = old.settings(), old.resources

    new = deploy(CURRENT)
    assert settings.items() <= new.settings().items()
    assert resources.items() < new.resources.items()
    elbow.use(new)
    elbow("doctor")
    assert re.search(r"^default/web +ready ", elbow("status").out, re.MULTILINE)

    back = deploy(RELEASED)
    assert (back.settings(), back.resources) == (settings, resources)


def test_helm_changes_the_image_and_goes_back_with_the_values_kept(world, require, tmp_path):
    require("helm")
    chart = subprocess.check_output(["git", "archive", COMMIT, "relay/chart"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=chart, check=True)

    def helm(*given, directory=ROOT):
        environment = {"HOME": str(tmp_path), "KUBECONFIG": str(world.kube.kubeconfig)}
        subprocess.run([tool("helm", "helm"), *given], cwd=directory, env=environment, check=True)

    def relay():
        path = "/apis/apps/v1/namespaces/kube-system/deployments/elbow-relay"
        [container] = world.kube.call("GET", path)["spec"]["template"]["spec"]["containers"]
        return container

    release = ["elbow-relay", "--namespace=kube-system"]
    values = ["--values=relay/chart/tests/values.yaml", "--set=mode=observe"]
    helm("install", *release, "relay/chart", *values, directory=tmp_path)
    try:
        old = relay()
        helm(*arguments("helm upgrade"))
        new = relay()
        assert new["image"] == "registry.example.com/elbow-relay:NEW_TAG"
        assert [each for each in old["env"] if each not in new["env"]] == []

        helm(*arguments("helm rollback"))
        assert relay() == old
    finally:
        helm("uninstall", *release)
