"""What users of the last release's template rely on is still there."""

import filecmp
import math
import re

import pytest

from harness import template
from harness.release import CURRENT, MERGED_POLICIES, RELEASED
from integration.test_parameters import PATTERNED, a_function_reads

# The intended changes: each parameter's released default, and its present one.
NEW_DEFAULTS = {
    "Mode": ("enforce", "required"),
    "PodCidrs": ("", "required"),
    "NlbSecurityGroups": ("false", "true"),
    "LegacyClusterTag": ("false", "auto"),
    "RelaySilenceAlarmSeconds": ("1800", "120"),
}
NEW_CHOICES = {"LegacyClusterTag": ["auto", "true", "false"]}


def accepts(parameter, value):
    """Whether CloudFormation lets this parameter have this value."""
    if parameter["Type"] == "Number":
        least, most = parameter.get("MinValue", -math.inf), parameter.get("MaxValue", math.inf)
        if not least <= float(value) <= most:
            return False
    choices = [str(choice) for choice in parameter.get("AllowedValues", [value])]
    return value in choices and bool(re.fullmatch(parameter.get("AllowedPattern", ".*"), value))


def test_the_released_binaries_are_not_this_checkouts():
    names = (*RELEASED.functions(), "elbow-relay")
    assert not all(filecmp.cmp(RELEASED.binary(name), CURRENT.binary(name)) for name in names)


def test_only_the_intended_defaults_change_and_new_parameters_have_one():
    def defaults(release):
        parameters = release.template()["Parameters"].items()
        return {name: str(each.get("Default", "required")) for name, each in parameters}

    old, new = defaults(RELEASED), defaults(CURRENT)
    assert {name: (old[name], new[name]) for name in old if old[name] != new[name]} == NEW_DEFAULTS
    assert "required" not in {new[name] for name in new.keys() - old.keys()}


def was_released(variable):
    return template.parameter_name(variable) in RELEASED.template()["Parameters"]


@pytest.mark.parametrize("variable", list(filter(was_released, PATTERNED)))
def test_a_value_that_worked_still_does(variable):
    name = template.parameter_name(variable)
    old, new = (release.template()["Parameters"][name] for release in (RELEASED, CURRENT))
    worked = [
        value
        for value in PATTERNED[variable]
        if accepts(old, value) and a_function_reads(variable, value, RELEASED)
    ]
    assert worked
    for value in worked:
        assert accepts(new, value), value
        assert a_function_reads(variable, value), value


def test_the_other_parameters_allow_what_they_did():
    old, new = RELEASED.template()["Parameters"], CURRENT.template()["Parameters"]
    for name in old.keys() - set(map(template.parameter_name, PATTERNED)):
        ignored = {"Description": "", "Default": ""}
        widened = {"AllowedValues": NEW_CHOICES[name]} if name in NEW_CHOICES else {}
        assert old[name] | ignored | widened == new[name] | ignored, name
        assert all(accepts(new[name], str(each)) for each in old[name].get("AllowedValues", []))


def test_outputs_keep_their_values():
    old, new = RELEASED.template()["Outputs"], CURRENT.template()["Outputs"]
    assert {name: new[name]["Value"] for name in old} == {name: old[name]["Value"] for name in old}


def test_resources_keep_their_logical_ids():
    old, new = RELEASED.template()["Resources"], CURRENT.template()["Resources"]
    assert old.keys() - new.keys() == MERGED_POLICIES
    kept = old.keys() - MERGED_POLICIES
    assert {name: new[name]["Type"] for name in kept} == {name: old[name]["Type"] for name in kept}
