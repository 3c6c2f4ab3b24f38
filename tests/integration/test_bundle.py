"""What `scripts/dist` assembles is all that a user needs."""

import shutil
import subprocess

from harness import FUNCTIONS, ROOT, binary, events, iam_identity
from harness.deploy import sam_deploy
from harness.local_aws import read_back
from harness.sample_cluster import ENFORCE, stack_parameters
from harness.template import logical_id


def test_the_bundle_deploys_from_elsewhere_and_makes_a_load_balancer(
    aws, cluster, elbow, require, tmp_path, monkeypatch
):
    require("helm")
    built, bundle = tmp_path / "built", tmp_path / "downloads/elbow"
    stripped = tmp_path / "stripped"  # as a release is, which leaves a third less to compress
    stripped.mkdir()
    for name in (*FUNCTIONS, "elbow", "elbow-relay"):
        subprocess.run(["strip", "-o", stripped / name, binary(name)], check=True)
    subprocess.run([ROOT / "scripts/dist", "--from", stripped, "--out", built], check=True)
    shutil.rmtree(stripped)
    shutil.move(built, bundle)
    monkeypatch.chdir(bundle.parent)
    stack = sam_deploy(aws.site, stack_parameters(cluster) | ENFORCE, "elbow/template.yaml")

    # These zips hold the bare binaries, which have yet to be told where the local AWS is.
    client = aws.site.client("lambda")
    for function in FUNCTIONS:
        name = stack.resources[logical_id(function, "Function")]
        variables = client.get_function_configuration(FunctionName=name)["Environment"]["Variables"]
        variables |= {k: v for k, v in aws.site.environment(function).items() if "_URL" in k}
        client.update_function_configuration(
            FunctionName=name, Environment={"Variables": variables}
        )

    web = events.service("web")
    stack.play(*events.listing([web], [events.node(cluster.machines["node-1"])]))
    made = read_back(cluster)
    assert made["classic"][events.balancer_name(web)]["instances"] == ["node-1"]
    assert len(made["routes"]["rtb:private"]) == 1
    assert {iam_identity.is_judged(call.token) for call in aws.history} == {True}

    status = subprocess.check_output(
        [bundle / "bin/elbow", "status", "--stack=elbow"], env=elbow.environment, text=True
    )
    assert status.splitlines()[1].split()[:3] == ["default/web", "ready", "Classic"]
    shutil.rmtree(bundle)  # pytest keeps its directories, and debug builds are large
