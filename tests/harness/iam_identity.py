"""Session tokens that tell the local AWS's IAM whose policies apply to a call."""

_PREFIX = "judged:"


def of_role(name: str) -> str:
    return f"{_PREFIX}/{name}"


def with_policies(stack: str, *logical_ids: str) -> str:
    """A role that has these managed policies of a stack, and nothing else."""
    return f"{_PREFIX}{stack}/{'+'.join(logical_ids)}"


def is_judged(token: str) -> bool:
    return token.startswith(_PREFIX)


def parse(token: str) -> tuple[str | None, list[str]]:
    """The stack and its policies' logical ids, or None and the name of a role."""
    stack, _, names = token.removeprefix(_PREFIX).partition("/")
    return stack or None, names.split("+")
