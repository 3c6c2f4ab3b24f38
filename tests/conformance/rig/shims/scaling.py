"""Auto Scaling."""

from typing import Any

from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import EmptyResult


def install() -> None:
    AutoScalingResponse.complete_lifecycle_action = _complete_lifecycle_action


def _complete_lifecycle_action(_response: Any) -> Any:
    """A waiting hook can be completed. moto: HTTP 500. It runs no hooks, so any is accepted."""
    return EmptyResult()
