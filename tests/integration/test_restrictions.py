"""Prefix lists, with EC2's own answers on the wire."""

import pytest

from harness import events
from harness.story import texts

LISTS = "security-group-prefix-lists"
BOTH_CLASSES = pytest.mark.parametrize("kind", [{}, {"type": "nlb"}], ids=["classic", "network"])


def prefix_list(aws, size):
    made = aws.ec2.create_managed_prefix_list(
        PrefixListName=f"offices-{size}",
        MaxEntries=size,
        AddressFamily="IPv4",
        Entries=[{"Cidr": "192.0.2.0/24"}],
    )
    return made["PrefixList"]["PrefixListId"]


def admitted(aws, port):
    """The ranges and the prefix lists that any group admits to this port."""
    groups = aws.ec2.describe_security_groups()["SecurityGroups"]
    return {
        peer.get("CidrIp") or peer["PrefixListId"]
        for group in groups
        for rule in group["IpPermissions"]
        if rule.get("FromPort") == port
        for peer in rule["IpRanges"] + rule["PrefixListIds"]
    }


@BOTH_CLASSES
def test_a_prefix_list_decides_who_connects(aws, story, kind):
    offices = prefix_list(aws, 5)
    story.apply(events.service("web", None, kind | {LISTS: offices}))
    assert (admitted(aws, 80), admitted(aws, 30080)) == ({offices}, set())

    story.apply(events.service("web", None, kind, loadBalancerSourceRanges=["203.0.113.0/24"]))
    assert admitted(aws, 80) == {"203.0.113.0/24"}


@BOTH_CLASSES
@pytest.mark.parametrize("reason", ["maximum size", "no prefix list"])
def test_a_refused_prefix_list_cuts_nobody_off(aws, story, kind, reason):
    offices = prefix_list(aws, 5)
    story.play(events.service_changed(events.service("web", None, kind | {LISTS: offices})))
    wrong = prefix_list(aws, 61) if reason == "maximum size" else "pl-0123abcd"

    story.play(events.service_changed(web := events.service("web", None, kind | {LISTS: wrong})))

    assert story.result(web)["outcome"] == "refused"
    assert reason in texts(story.result(web))
    assert admitted(aws, 80) == {offices}
