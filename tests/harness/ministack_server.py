"""Runs ministack, corrected, on $GATEWAY_PORT until standard input closes.

It needs ministack's own Python. Signals are ignored, by the functions too: stopping the process
group stands for stopping the cluster, which does not interrupt AWS.
"""

import asyncio
import copy
import gc
import http.server  # noqa: F401 - ministack imports this late, in threads that race each other
import importlib
import json
import os
import signal
import sys
import threading
import time
from functools import lru_cache
from typing import Any

import yaml
from ministack.app import app
from ministack.core import lambda_runtime
from ministack.services import dynamodb, lambda_svc

from harness import asgi, ministack_shims
from harness.ministack import CONTROL
from rig import Json
from rig.host import GC_THRESHOLD


def _running() -> list[Any]:
    pools = list(lambda_runtime._workers.values())
    return [worker for pool in pools for worker in pool if worker.in_use]


def _messages() -> list[Json]:
    return [m for _mapping, queue in ministack_shims.mapped_queues() for m in queue["messages"]]


def _control(command: str) -> Json:
    """What `harness.ministack.Ministack` asks for, and no AWS call can do."""
    if command == "halt":
        lambda_svc._esms.clear()
    if command in ("halt", "kill"):
        for worker in _running():
            lambda_runtime._signal(worker._proc)
    if command == "hurry":
        for message in _messages():
            message["visible_at"] = min(message["visible_at"], time.time())
    if command == "watch":
        ministack_shims.watch()
    if command == "keep-watch":
        ministack_shims.keeps_watch.set()
    batches = sum(lambda_svc._esm_inflight.values())
    return {"running": len(_running()), "batches": batches, "queued": len(_messages())}


async def _await_rest() -> Json:
    """The activity as soon as there is none, or after a second. Looking from here costs little."""
    deadline = time.monotonic() + 1
    while any((activity := _control("activity")).values()) and time.monotonic() < deadline:
        await asyncio.sleep(0.025)
    return activity


async def _application(scope: Json, receive: Any, send: Any) -> None:
    if not scope.get("path", "").startswith(CONTROL):
        await app(scope, receive, send)
        return
    command = scope["path"].removeprefix(CONTROL)
    body = json.dumps(await _await_rest() if command == "rest" else _control(command)).encode()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})


def _end_with_parent() -> None:
    sys.stdin.read()
    lambda_runtime.reset()
    os._exit(0)


def _remember_parses() -> None:
    """Every test brings the same templates and conditions."""
    dynamodb._condition_syntax_error = lru_cache(dynamodb._condition_syntax_error)
    load, remembered = yaml.load, lru_cache(8)(yaml.load)

    def load_once(stream: Any, Loader: Any) -> Any:
        if isinstance(stream, str):
            return copy.deepcopy(remembered(stream, Loader))
        return load(stream, Loader)

    yaml.load = load_once


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    ministack_shims.install()
    _remember_parses()
    importlib.import_module("ministack.services.cloudformation")  # while the client loads boto3
    asyncio.run(asgi.serve(_application, int(os.environ["GATEWAY_PORT"])))


if __name__ == "__main__":
    main()
