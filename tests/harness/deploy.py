"""Deploys template.yaml to ministack, with the built binaries as its functions."""

import io
import json
import re
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path

from harness import template
from harness.process import wait_for
from harness.release import CURRENT, Release
from harness.sam import sam
from harness.stack import Site, Stack
from rig import RigError

Parameters = Mapping[str, object]


def by_cloudformation(
    site: Site, parameters: Parameters, name: str = "elbow", release: Release = CURRENT
) -> Stack:
    """The quick way."""
    site.client("s3").create_bucket(Bucket=template.CODE_BUCKET)
    site.client("cloudformation").create_stack(
        StackName=name,
        TemplateURL=_upload(site, release),
        Parameters=[
            {"ParameterKey": k, "ParameterValue": v} for k, v in _texts(parameters).items()
        ],
        Capabilities=["CAPABILITY_IAM"],
    )
    return _wait_until_done(site, name, "CREATE")


def update(stack: Stack, release: Release = CURRENT, **changed: object) -> Stack:
    """Gives a stack another release or parameters. As with `sam deploy`, the others are kept."""
    cloudformation = stack.site.client("cloudformation")
    [deployed] = cloudformation.describe_stacks(StackName=stack.name)["Stacks"]
    names = {each["ParameterKey"] for each in deployed["Parameters"]}
    kept = names & release.template()["Parameters"].keys() - changed.keys()
    cloudformation.update_stack(
        StackName=stack.name,
        TemplateURL=_upload(stack.site, release),
        Parameters=[
            *({"ParameterKey": name, "UsePreviousValue": True} for name in kept),
            *({"ParameterKey": k, "ParameterValue": v} for k, v in _texts(changed).items()),
        ],
        Capabilities=["CAPABILITY_IAM"],
    )
    return _wait_until_done(stack.site, stack.name, "UPDATE")


def by_sam(site: Site, parameters: Parameters, scratch: Path, name: str = "elbow") -> Stack:
    """A real `sam deploy`."""
    return sam_deploy(site, parameters, str(lay_out(site, scratch)), name)


def lay_out(site: Site, directory: Path, release: Release = CURRENT) -> Path:
    """Fills the directory as `sam build` would, and gives the template in it."""
    text = release.source().decode()
    for function in release.functions():
        (directory / f"{function}.zip").write_bytes(_package(site, function, release))
        before, marker, after = text.partition(f"{template.logical_id(function, 'Function')}:\n")
        text = before + marker + re.sub("CodeUri: .*", f"CodeUri: {function}.zip", after, count=1)
    (directory / "template.yaml").write_text(text)
    return directory / "template.yaml"


def sam_deploy(site: Site, parameters: Parameters, path: str, name: str = "elbow") -> Stack:
    """Creates the stack, or updates it, from a template whose functions are already built."""
    sam(
        "deploy",
        f"--template-file={path}",
        f"--stack-name={name}",
        "--resolve-s3",
        "--no-confirm-changeset",
        *("--capabilities", "CAPABILITY_IAM"),
        *("--parameter-overrides", *(f'{k}="{v}"' for k, v in _texts(parameters).items())),
        environment={"AWS_ENDPOINT_URL": site.ministack.url},
    )
    site.deployed()
    return Stack(site, name)


def _upload(site: Site, release: Release) -> str:
    """Gives the template's URL. CloudFormation sees new code only under a new key."""
    s3, text = site.client("s3"), json.dumps(release.template())
    for function in release.functions():
        key = f"{release.name}/{function}.zip"
        s3.put_object(Bucket=template.CODE_BUCKET, Key=key, Body=_package(site, function, release))
        text = text.replace(f'"{function}.zip"', f'"{key}"')
    s3.put_object(Bucket=template.CODE_BUCKET, Key="template.json", Body=text.encode())
    return f"{site.ministack.url}/{template.CODE_BUCKET}/template.json"


def _wait_until_done(site: Site, name: str, operation: str) -> Stack:
    cloudformation = site.client("cloudformation")

    def done() -> bool:
        [stack] = cloudformation.describe_stacks(StackName=name)["Stacks"]
        status: str = stack["StackStatus"].removeprefix(f"{operation}_")
        if status not in ("IN_PROGRESS", "COMPLETE_CLEANUP_IN_PROGRESS", "COMPLETE"):
            events = cloudformation.describe_stack_events(StackName=name)["StackEvents"]
            reasons = [e["ResourceStatusReason"] for e in events if "FAILED" in e["ResourceStatus"]]
            raise RigError(f"the stack failed: {reasons}")
        return status == "COMPLETE"

    wait_for("the stack", done)
    site.deployed()
    return Stack(site, name)


def _texts(parameters: Parameters) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in parameters.items()}


def _package(site: Site, function: str, release: Release = CURRENT) -> bytes:
    """A zip whose `bootstrap` runs the binary where it lies: a debug build is too big to copy."""
    variables = map("=".join, site.environment(function).items())
    command = ["env", *variables, str(release.binary(function))]
    log = shlex.quote(str(site.log(function)))
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o100755 << 16
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(entry, f"#!/bin/sh\nexec {shlex.join(command)} >>{log} 2>&1\n")
    return package.getvalue()
