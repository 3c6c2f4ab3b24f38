"""A measured figure beside its target."""

from dataclasses import dataclass

MB = 1e6


@dataclass(frozen=True)
class Verdict:
    what: str
    measured: float
    limit: float

    @property
    def met(self) -> bool:
        return self.measured <= self.limit

    def __str__(self) -> str:
        measured, limit = (f"{round(figure, 2):g}" for figure in (self.measured, self.limit))
        return f"{'met' if self.met else 'MISSED':8}{self.what:66}{measured:>8}  at most {limit}"
