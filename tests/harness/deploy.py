"""Deploys template.yaml to ministack, with the built binaries as its functions."""

import io
import json
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path

from harness import FUNCTIONS, binary, template
from harness.process import wait_for
from harness.sam import sam
from harness.stack import Site, Stack
from rig import RigError

Parameters = Mapping[str, object]


def by_cloudformation(site: Site, parameters: Parameters, name: str = "elbow") -> Stack:
    """The quick way."""
    s3, cloudformation = site.client("s3"), site.client("cloudformation")
    s3.create_bucket(Bucket=template.CODE_BUCKET)
    files = {f"{function}.zip": _package(site, function) for function in FUNCTIONS}
    files["template.json"] = json.dumps(template.expanded()).encode()
    for key, content in files.items():
        s3.put_object(Bucket=template.CODE_BUCKET, Key=key, Body=content)
    cloudformation.create_stack(
        StackName=name,
        TemplateURL=f"{site.ministack.url}/{template.CODE_BUCKET}/template.json",
        Parameters=[
            {"ParameterKey": k, "ParameterValue": v} for k, v in _texts(parameters).items()
        ],
        Capabilities=["CAPABILITY_IAM"],
    )

    def created() -> bool:
        [stack] = cloudformation.describe_stacks(StackName=name)["Stacks"]
        if stack["StackStatus"] not in ("CREATE_IN_PROGRESS", "CREATE_COMPLETE"):
            events = cloudformation.describe_stack_events(StackName=name)["StackEvents"]
            reasons = [e["ResourceStatusReason"] for e in events if "FAILED" in e["ResourceStatus"]]
            raise RigError(f"the stack failed: {reasons}")
        return bool(stack["StackStatus"] == "CREATE_COMPLETE")

    wait_for("the stack", created)
    site.deployed()
    return Stack(site, name)


def by_sam(site: Site, parameters: Parameters, scratch: Path, name: str = "elbow") -> Stack:
    """A real `sam deploy`, of a directory laid out as `sam build` leaves one."""
    text = template.TEMPLATE.read_text()
    for function in FUNCTIONS:
        (scratch / f"{function}.zip").write_bytes(_package(site, function))
        before, marker, after = text.partition(f"{template.logical_id(function, 'Function')}:\n")
        text = before + marker + after.replace("CodeUri: .", f"CodeUri: {function}.zip", 1)
    (scratch / "template.yaml").write_text(text)
    return sam_deploy(site, parameters, str(scratch / "template.yaml"), name)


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


def _texts(parameters: Parameters) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in parameters.items()}


def _package(site: Site, function: str) -> bytes:
    """A zip whose `bootstrap` runs the binary where it lies: a debug build is too big to copy."""
    command = ["env", *map("=".join, site.environment(function).items()), str(binary(function))]
    log = shlex.quote(str(site.log(function)))
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o100755 << 16
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(entry, f"#!/bin/sh\nexec {shlex.join(command)} >>{log} 2>&1\n")
    return package.getvalue()
