"""The release bundle, and how it becomes a stack.

`sam deploy` would find credentials by itself, and leave a bucket and a stack of its own. So this
makes the same calls with the account's checked clients.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from live import LiveError
from live.run import Run

_CODE_URI = re.compile(r"(?<=CodeUri: )functions/[\w-]+\.zip")


class Bundle:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._template = self._file("template.yaml").read_text()
        self._zips = {key: self._file(key) for key in _CODE_URI.findall(self._template)}
        if not self._zips:
            raise LiveError(f"{directory}/template.yaml names no built function: run make dist")

    def deploy(self, run: Run, parameters: Mapping[str, str]) -> None:
        cloudformation = run.account.client("cloudformation")
        cloudformation.create_stack(
            StackName=run.name,
            TemplateURL=self._upload(run),
            Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
            Tags=run.tags(),
        )
        for _ in run.attempts(minutes=20):
            [stack] = cloudformation.describe_stacks(StackName=run.name)["Stacks"]
            if stack["StackStatus"] != "CREATE_IN_PROGRESS":
                break
        if stack["StackStatus"] != "CREATE_COMPLETE":
            reasons = "\n".join(_failures(run)) or stack.get("StackStatusReason", "no reason")
            raise LiveError(f"stack {run.name} is {stack['StackStatus']}:\n{reasons}")

    def _upload(self, run: Run) -> str:
        """Gives the template's URL."""
        s3, region = run.account.client("s3"), run.account.region
        location = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=run.bucket, **({} if region == "us-east-1" else location))
        files = {key: path.read_bytes() for key, path in self._zips.items()}
        files["template.yaml"] = _CODE_URI.sub(rf"s3://{run.bucket}/\g<0>", self._template).encode()
        for key, body in files.items():
            s3.put_object(Bucket=run.bucket, Key=key, Body=body, ExpectedBucketOwner=run.account.id)
        return f"{s3.meta.endpoint_url}/{run.bucket}/template.yaml"

    def _file(self, name: str) -> Path:
        path = self.directory / name
        if not path.is_file():
            raise LiveError(f"{path} is missing: run make dist")
        return path


def _failures(run: Run) -> list[str]:
    events = run.account.listing(
        "cloudformation", "describe_stack_events", "StackEvents", StackName=run.name
    )
    return [
        f"  {event['LogicalResourceId']}: {event.get('ResourceStatusReason')}"
        for event in reversed(events)
        if event["ResourceStatus"].endswith("FAILED")
    ]
