"""A model of how CloudWatch judges a deployed stack's alarms, as the local AWS judges none.

Time is in whole minutes. It knows only the metric math that template.yaml uses.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from harness.stack import Stack
from rig import Json, RigError

DELAY = 1  # from the end of a minute until CloudWatch has its samples and has judged them

_Key = tuple[str, str, frozenset[tuple[str, str]]]
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "Sum": sum,
    "Maximum": max,
    "Minimum": min,
    "SampleCount": len,
}
_COMPARISONS = {
    "GreaterThanThreshold": operator.gt,
    "GreaterThanOrEqualToThreshold": operator.ge,
    "LessThanThreshold": operator.lt,
}


class CloudWatch:
    def __init__(self, stack: Stack) -> None:
        names = {name: logical_id for logical_id, name in stack.resources.items()}
        deployed = stack.site.client("cloudwatch").describe_alarms()["MetricAlarms"]
        self.alarms: dict[str, Json] = {names[alarm["AlarmName"]]: alarm for alarm in deployed}
        self._samples: dict[_Key, dict[int, float]] = defaultdict(dict)

    def put(self, namespace: str, name: str, samples: Mapping[int, float], **where: str) -> None:
        """`samples` has a value for each minute that has one, and `where` the dimensions."""
        self._samples[namespace, name, frozenset(where.items())].update(samples)

    def take(self, line: Json, minutes: Iterable[int]) -> None:
        """As if a function had logged this line of embedded metrics in each of these minutes."""
        [directive] = line["_aws"]["CloudWatchMetrics"]
        [dimensions] = directive["Dimensions"]
        where, when = {dimension: line[dimension] for dimension in dimensions}, list(minutes)
        for name in (metric["Name"] for metric in directive["Metrics"]):
            self.put(directive["Namespace"], name, dict.fromkeys(when, float(line[name])), **where)

    def fired(self, minutes: Iterable[int]) -> dict[str, int]:
        """Each alarm that is on at the start of any of these minutes, with the first of them."""
        first: dict[str, int] = {}
        for now in minutes:
            for name, alarm in self.alarms.items():
                if name not in first and self._is_on(alarm, now - DELAY):
                    first[name] = now
        return first

    def _is_on(self, alarm: Json, now: int) -> bool:
        queries = _queries(alarm)
        [seconds] = {int(q["MetricStat"]["Period"]) for q in queries if "MetricStat" in q}
        length, periods = seconds // 60, alarm["EvaluationPeriods"]
        breaches = 0
        for end in range(now, now - periods * length, -length):
            value = self._value(queries, range(end - length, end))
            if value is None:
                breaches += alarm["TreatMissingData"] == "breaching"
            else:
                breaches += _COMPARISONS[alarm["ComparisonOperator"]](value, alarm["Threshold"])
        return bool(breaches >= (alarm.get("DatapointsToAlarm") or periods))

    def _value(self, queries: list[Json], period: range) -> float | None:
        by_id = {query["Id"]: query for query in queries}

        def present(ids: Iterable[str]) -> list[float]:
            return [found for found in map(value, ids) if found is not None]

        def value(name: str) -> float | None:
            if "MetricStat" in by_id[name]:
                return self._statistic(by_id[name]["MetricStat"], period)
            expression = by_id[name]["Expression"]
            if expression == "SUM(METRICS())":
                found = present(query["Id"] for query in queries if "MetricStat" in query)
                return sum(found) if found else None
            if match := re.fullmatch(r"MAX\(\[(.+)\]\)", expression):
                return max(present(match[1].split(", ")), default=None)
            if match := re.fullmatch(r"FILL\((\w+), 0\)", expression):
                return value(match[1]) or 0
            if match := re.fullmatch(r"IF\((\w+) > 0, (\w+), 0\)", expression):
                return value(match[2]) if value(match[1]) else 0
            raise RigError(f"the model of CloudWatch does not know {expression}")

        [watched] = (query["Id"] for query in queries if query.get("ReturnData", True))
        return value(watched)

    def _statistic(self, query: Json, period: range) -> float | None:
        metric = query["Metric"]
        where = frozenset((each["Name"], each["Value"]) for each in metric["Dimensions"])
        samples = self._samples[metric["Namespace"], metric["MetricName"], where]
        found = [samples[minute] for minute in period if minute in samples]
        return _STATISTICS[query["Stat"]](found) if found else None


def _queries(alarm: Json) -> list[Json]:
    """An alarm on one metric has its query in its own fields."""
    if alarm.get("Metrics"):
        return list(alarm["Metrics"])
    query = {"Metric": alarm, "Period": alarm["Period"], "Stat": alarm["Statistic"]}
    return [{"Id": "only", "MetricStat": query}]
