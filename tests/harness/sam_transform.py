"""Prints the SAM template on standard input as plain CloudFormation. Needs ministack's Python."""

import json
import sys
from types import SimpleNamespace

from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse

from harness import FUNCTIONS
from harness.template import CODE_BUCKET, logical_id


def main() -> None:
    template = yaml_parse(sys.stdin.read())
    for function in FUNCTIONS:
        # An earlier release may lack it.
        if resource := template["Resources"].get(logical_id(function, "Function")):
            resource["Properties"]["CodeUri"] = f"s3://{CODE_BUCKET}/{function}.zip"
    json.dump(transform(template, {}, SimpleNamespace(load=dict)), sys.stdout)


if __name__ == "__main__":
    main()
