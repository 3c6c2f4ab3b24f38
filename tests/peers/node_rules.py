"""What the pages do to security group rules with the AWS CLI.

moto cannot change a rule by its id, and lists one that names a group without its description. So
a page's query runs on a listing that is made here, in which a rule's id is the rule itself.
"""

import re

import jmespath

_SOURCES = (("IpRanges", "CidrIp"), ("UserIdGroupPairs", "GroupId"))


def rename(ec2, script):
    """Do as a page's block that lists rules and then describes them. Gives the description."""
    [query] = re.findall(r'"(SecurityGroupRules\[.*)"', script)
    [description] = re.findall(r"Description=([^=']+)'$", script, re.MULTILINE)
    describe(ec2, jmespath.search(query, {"SecurityGroupRules": _listing(ec2)}), description)
    return description


def described(ec2, *descriptions):
    rules = (rule for rule in _listing(ec2) if rule["Description"] in descriptions)
    return [(rule["GroupId"], rule["SecurityGroupRuleId"]) for rule in rules]


def describe(ec2, rules, description):
    assert rules
    for group, (traffic, kind, source) in rules:
        permission = traffic | {kind: [source | {"Description": description}]}
        ec2.update_security_group_rule_descriptions_ingress(
            GroupId=group, IpPermissions=[permission]
        )


def revoke(ec2, rules):
    for group, (traffic, kind, source) in rules:
        ec2.revoke_security_group_ingress(GroupId=group, IpPermissions=[traffic | {kind: [source]}])


def _listing(ec2):
    return [
        {
            "GroupId": group["GroupId"],
            "Description": source.get("Description"),
            "ReferencedGroupInfo": source if field == "GroupId" else None,
            "SecurityGroupRuleId": (
                {key: value for key, value in permission.items() if not isinstance(value, list)},
                kind,
                {field: source[field]},
            ),
        }
        for group in ec2.describe_security_groups()["SecurityGroups"]
        for permission in group["IpPermissions"]
        for kind, field in _SOURCES
        for source in permission[kind]
    ]
