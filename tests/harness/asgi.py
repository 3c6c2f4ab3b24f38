"""Serves ministack's application at a fraction of hypercorn's cost. No answer is streamed."""

import asyncio
import traceback
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from rig import Json
from rig.wire import CONTINUE, Reply, Request, encode_reply, parse_head

Application = Callable[[Json, Any, Any], Coroutine[Any, Any, None]]


async def serve(application: Application, port: int) -> None:
    """On loopback, for ever."""
    received: asyncio.Queue[Json] = asyncio.Queue()
    sent: asyncio.Queue[Json] = asyncio.Queue()
    received.put_nowait({"type": "lifespan.startup"})
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(application({"type": "lifespan"}, received.get, sent.put))
        await sent.get()
        converse = partial(_converse, application)
        server = await asyncio.start_server(converse, "127.0.0.1", port, backlog=512)
        await server.serve_forever()


async def _converse(
    application: Application, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
        while True:
            (method, target, _version), headers = parse_head(await reader.readuntil(b"\r\n\r\n"))
            if "expect" in headers:
                writer.write(CONTINUE)
            request = Request(method, target, headers, await _read_body(reader, headers))
            # A task has a context of its own, where ministack keeps the caller's account.
            reply = await asyncio.create_task(_answer(application, request))
            writer.write(encode_reply(reply, method))
            await writer.drain()
            if headers.get("connection") == "close":
                return


async def _read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    if headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    chunks = []
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        chunks.append((await reader.readexactly(size + 2))[:size])
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass
    return b"".join(chunks)


async def _answer(application: Application, request: Request) -> Reply:
    path, _, query = request.target.partition("?")
    scope = {
        "type": "http",
        "scheme": "http",
        "method": request.method,
        "path": unquote(path),
        "raw_path": path.encode("latin-1"),
        "query_string": query.encode("latin-1"),
        "headers": [(k.encode("latin-1"), v.encode("latin-1")) for k, v in request.headers.items()],
    }
    sent: list[Json] = []

    async def receive() -> Json:
        return {"type": "http.request", "body": request.body}

    async def send(message: Json) -> None:
        sent.append(message)

    try:
        await application(scope, receive, send)
    except Exception:
        traceback.print_exc()
        return Reply(500, [], b"")
    start, *parts = sent
    headers = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in start["headers"]]
    return Reply(start["status"], headers, b"".join(part.get("body", b"") for part in parts))
