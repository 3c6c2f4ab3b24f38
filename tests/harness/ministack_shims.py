"""Corrections to ministack 1.5.33. Each docstring says what AWS does and what ministack does."""

import asyncio
import json
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from ministack.core import lambda_runtime
from ministack.core.responses import json_response
from ministack.services import eventbridge, iam, lambda_svc, sqs
from ministack.services.cloudformation import provisioners

from harness import iam_identity
from harness.ministack import SENT_BY_AWS
from rig import Json

Function = Callable[..., Any]
_SHIMS: list[tuple[object, str, Function]] = []
_TICK = 0.02  # how late a delayed message or a batch may be
_PROTECTED = "DeletionProtectionEnabled"


def _around(owner: object, name: str) -> Callable[[Function], Function]:
    """Replace a module's function, or a method, with `shim(original, ...)`."""

    def register(shim: Function) -> Function:
        _SHIMS.append((owner, name, shim))
        return shim

    return register


def install() -> None:
    def wrap(original: Function, shim: Function) -> Function:
        return lambda *args, **kwargs: shim(original, *args, **kwargs)

    for owner, name, shim in _SHIMS:
        setattr(owner, name, wrap(getattr(owner, name), shim))
    sqs._HANDLERS["ReceiveMessage"] = partial(_long_poll, sqs._HANDLERS["ReceiveMessage"])
    roles = provisioners._RESOURCE_HANDLERS["AWS::IAM::Role"]
    roles["create"] = partial(_create_role, roles["create"])
    tables = provisioners._RESOURCE_HANDLERS["AWS::DynamoDB::Table"]
    tables["create"] = partial(_create_table, tables["create"])
    tables["delete"] = partial(_delete_table, tables["delete"])


def mapped_queues() -> list[tuple[Json, Json]]:
    """Each event source mapping, with its queue."""
    mappings = [mapping for _account, _region, mapping in lambda_svc._iter_all_esms()]
    pairs = [(mapping, sqs._queue_by_arn(mapping["EventSourceArn"])) for mapping in mappings]
    return [(mapping, queue) for mapping, queue in pairs if queue]


# CloudFormation


def _create_role(original: Function, logical_id: str, properties: Json, stack: str) -> Any:
    """A role gets its permissions boundary. ministack: drops it."""
    name, attributes = original(logical_id, properties, stack)
    iam._roles[name]["PermissionsBoundary"] = properties.get("PermissionsBoundary")
    return name, attributes


def _create_table(original: Function, logical_id: str, properties: Json, stack: str) -> Any:
    """CloudFormation turns a parameter's text into a boolean. ministack: takes "false" as true."""
    return original(logical_id, properties | {_PROTECTED: _is_protected(properties)}, stack)


def _delete_table(original: Function, name: str, properties: Json) -> None:
    """A table with deletion protection fails its stack's deletion. ministack: deletes it."""
    if _is_protected(properties):
        raise ValueError(f"{name} is protected against deletion")
    original(name, properties)


def _is_protected(table: Json) -> bool:
    return table.get(_PROTECTED) in (True, "true")


@_around(provisioners, "_cw_metric_alarm_record")
def _alarm_with_metric_math(original: Function, name: str, properties: Json) -> Json:
    """An alarm may watch an expression. ministack: fails the stack."""
    if "Metrics" not in properties:
        return dict(original(name, properties))
    stand_in = {"Metrics": None, "Namespace": "none", "MetricName": "none"}
    return {**original(name, properties | stand_in), "Metrics": properties["Metrics"]}


# Event source mappings


@_around(lambda_svc, "_sqs_esm_concurrency")
def _concurrency_from_parameter(original: Function, *arguments: Any) -> int:
    """CloudFormation turns a parameter's text into a number. ministack: delivers nothing."""
    return int(original(*arguments))


@_around(lambda_svc, "_poll_loop")
def _deliver_on_time(_original: Function) -> None:
    """A deferred message is delivered when it becomes visible. ministack: up to a second later."""
    while True:
        lambda_svc._esm_wake.clear()
        try:
            if lambda_svc._poll_sqs():
                continue
        except Exception:  # as when a queue goes away with its stack
            traceback.print_exc()
        due = [m["visible_at"] for _mapping, queue in mapped_queues() for m in queue["messages"]]
        # Nothing wakes this loop when a message's time is brought forward.
        pause = min(max(min(due) - time.time(), _TICK), 10 * _TICK) if due else 1
        lambda_svc._esm_wake.wait(pause)


@_around(sqs, "_receive_messages_for_esm")
def _gather_batch(_original: Function, url: str, size: int) -> list[Json]:
    """A batch goes when it is full or its window has passed. ministack: at once, and 10 at most.

    AWS may hold a batch on a quiet queue for up to 20 seconds whatever the window; this does not.
    """
    with sqs._queues_lock:
        queue = sqs._get_q(url)
        if not queue["messages"]:
            return []
        sqs._dlq_sweep(queue)
        windows = (m["MaximumBatchingWindowInSeconds"] for m, q in mapped_queues() if q is queue)
        now = time.time()
        ages = [now - m["visible_at"] for m in queue["messages"] if m["visible_at"] <= now]
        if len(ages) < size and max(ages, default=0) < next(windows, 0):
            return []
        return list(sqs._collect_msgs(queue, size, int(queue["attributes"]["VisibilityTimeout"])))


# Long polling

_arrivals = threading.local()  # `event` exists on the thread that serves requests


async def _long_poll(original: Function, request: Json, url: str) -> Json:
    """A long poll returns as a message arrives. ministack: looks ten times a second."""
    if not request.get("WaitTimeSeconds"):
        return dict(await original(request, url))
    deadline = time.monotonic() + int(request["WaitTimeSeconds"])
    while True:
        answer: Json = await original(request | {"WaitTimeSeconds": 0}, url)
        if answer or time.monotonic() >= deadline:
            return answer
        _arrivals.event = getattr(_arrivals, "event", None) or asyncio.Event()
        with suppress(TimeoutError):  # for messages that become visible again
            await asyncio.wait_for(_arrivals.event.wait(), 0.5)


@_around(eventbridge, "_dispatch_to_sqs")
def _end_long_polls(original: Function, *arguments: Any) -> None:
    original(*arguments)
    if event := vars(_arrivals).pop("event", None):
        event.set()


# EventBridge

_entry_time: ContextVar[float | None] = ContextVar("entry_time", default=None)


@_around(eventbridge, "_put_events")
def _put_events(original: Function, request: Json, allow_aws_source: bool = False) -> Any:
    """An event keeps the time that it was sent with. ministack: stamps it with the time now.

    This also lets the harness speak for EC2 and Auto Scaling, as moto's send no events.
    """
    if len(request.get("Entries", [])) > 10:
        return original(request)
    results = []
    for entry in request.get("Entries", []):
        token = _entry_time.set(entry.get("Time"))
        try:
            as_aws = allow_aws_source or entry.get("TraceHeader") == SENT_BY_AWS
            _status, _headers, body = original({"Entries": [entry]}, as_aws)
        finally:
            _entry_time.reset(token)
        results += json.loads(body)["Entries"]
    failed = sum("ErrorCode" in result for result in results)
    return json_response({"FailedEntryCount": failed, "Entries": results})


@_around(eventbridge, "_now_ts")
def _event_time(original: Function) -> float:
    return float(_entry_time.get() or original())


keeps_watch = threading.Event()


def _watch_rules() -> list[Any]:
    rules = list(eventbridge._rules._data.items())
    return [key for key, rule in rules if rule.get("ScheduleExpression") == "rate(1 minute)"]


@_around(eventbridge, "_tick_scheduled_rules")
def _watch_when_asked(original: Function, asked: bool = False) -> None:
    """Unlike on AWS, the rule for every minute waits to be asked: it would add to any count."""
    if asked or not keeps_watch.is_set():
        eventbridge._rule_last_fired.update(
            dict.fromkeys(_watch_rules(), 0 if asked else time.time())
        )
    original()


def watch() -> None:
    eventbridge._tick_scheduled_rules(asked=True)


# Execution environments


@_around(lambda_runtime, "execution_credentials")
@_around(lambda_svc, "execution_credentials")
def _run_as_the_role(original: Function, function: Json) -> Json:
    """A function has its role's credentials. ministack: the account's."""
    role = function["Role"].rpartition("/")[2]
    return {**original(function), "AWS_SESSION_TOKEN": iam_identity.of_role(role)}


@_around(lambda_runtime.ProvidedWorker, "_build_handler_class")
def _answer_at_once(original: Function, *arguments: Any) -> Any:
    """The runtime API adds no delay. ministack: 40 ms an invocation, from Nagle's algorithm."""
    handler = original(*arguments)
    handler.disable_nagle_algorithm = True
    return handler


@_around(lambda_runtime.ProvidedWorker, "_drain_stderr_bounded")
def _do_not_wait_for_output(_original: Function, worker: Any, **_waits: float) -> str:
    """An invocation ends with its response. ministack: waits 50 ms more in case it logs."""
    return str(worker._drain_stderr())


@_around(lambda_runtime, "_signal")
def _stop_without_warning(_original: Function, process: Any) -> None:
    """A runtime with no extension is killed outright. ministack: gets SIGTERM first."""
    if process:
        process.kill()
