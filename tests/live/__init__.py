"""Tries the release bundle in a scratch VPC of an AWS account. See docs/live-test.md."""

from contextlib import suppress


class LiveError(Exception):
    """Why the run cannot go on."""


def say(text: str = "") -> None:
    """Print, if anyone still listens: a closed terminal or pipe must not stop the removal."""
    with suppress(OSError):
        print(text, flush=True)
