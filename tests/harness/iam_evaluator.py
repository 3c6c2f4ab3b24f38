"""Decides a request by a role's policies, with ministack's IAM evaluator."""

import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from harness import ACCOUNT, tool
from harness.iam_requests import Request
from rig import Json
from rig.host import REGION


@cache
def _evaluator() -> Any:
    """One file from ministack's environment, which needs only the standard library."""
    environment = tool("ministack", "python").parents[1]
    [path] = environment.glob("lib/python*/site-packages/ministack/core/iam_evaluator.py")
    spec = importlib.util.spec_from_file_location("ministack_iam_evaluator", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Role:
    def __init__(
        self, arn: str, statements: Iterable[Json], boundary: Iterable[Json] | None = None
    ) -> None:
        self.arn = arn
        self._statements = _parse(statements)
        self._limits = [] if boundary is None else [[_parse(boundary)]]

    def allows(self, request: Request, resource_policy: str | None = None) -> bool:
        return self._decide(self._statements, request, resource_policy)

    def could_allow(self, request: Request) -> bool:
        """Whether it would allow the request if every condition of an Allow held."""
        hopeful = [
            replace(s, conditions={}) if s.effect == "Allow" else s for s in self._statements
        ]
        return self._decide(hopeful, request, None)

    def _decide(self, statements: list[Any], request: Request, resource_policy: str | None) -> bool:
        evaluator = _evaluator()
        context = evaluator.EvalContext(
            principal_arn=self.arn,
            principal_type="AssumedRole",
            principal_account=ACCOUNT,
            action=request.action,
            resource_arn=request.resource,
            region=REGION,
            # Left out, aws:TagKeys would be an empty list, which the evaluator takes as present.
            service_context={"aws:tagkeys": None} | {k.lower(): v for k, v in request.keys.items()},
        )
        result = evaluator.evaluate(context, [statements], *self._limits)
        if resource_policy:
            result = evaluator.combine_resource_policy(
                result, context, resource_policy, ACCOUNT, limits=tuple(self._limits)
            )
        return bool(result.decision == "Allow")


def _parse(statements: Iterable[Json]) -> list[Any]:
    return list(_evaluator().parse_policy_document({"Statement": list(statements)}))
