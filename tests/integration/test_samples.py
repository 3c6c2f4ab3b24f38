"""The files in events/, as shipped."""

import re

import pytest

from harness import events

NAMES = sorted(path.stem for path in events.SAMPLES.glob("*.json"))
# On a new stack, only this one needs another event.
WAITS = {"sweep.snapshot": ["2 objects in the snapshot are not recorded yet"]}


@pytest.fixture
def whole_cluster(cluster):
    cluster.add_node()
    cluster.add_control_plane()
    return cluster


def test_the_local_aws_holds_all_that_they_name(whole_cluster):
    text = "".join(path.read_text() for path in events.SAMPLES.glob("*.json"))
    named = set(re.findall(r'\b(?:i|vpc|subnet|rtb)-[0-9a-f]{8,}|arn:aws:acm:[^"]+', text))
    assert named
    assert named <= whole_cluster.names.keys()


@pytest.mark.parametrize("name", NAMES)
def test_each_is_answered_on_its_own(deploy, whole_cluster, name):
    answer = deploy(whole_cluster).invoke(name.partition(".")[0], events.sample(name))
    assert answer["waiting"] == WAITS.get(name, [])
    assert answer["outcome"] == ("waiting" if name in WAITS else "done")
    assert "failed" not in [result["outcome"] for result in answer["results"]]


def test_the_digest_matches_the_snapshot(deploy, whole_cluster):
    """Its hashes were made from the description in docs/events.md, and not by elbow."""
    stack = deploy(whole_cluster)
    for name in ("instance-launched.node-1", "instance-launched.node-2", "sweep.snapshot"):
        stack.invoke(name.partition(".")[0], events.sample(name))

    [result] = stack.invoke("sweep", events.sample("sweep.digest"))["results"]

    assert (result["outcome"], result.get("differing")) == ("ready", None)
