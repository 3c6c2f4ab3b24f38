"""boto3 clients of an emulator, with a cheaper transport.

boto3 still checks, writes and reads each call. It neither signs nor retries one, and a connection
that fails raises OSError.
"""

import pickle
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode, urlsplit

import boto3
from botocore.awsrequest import AWSResponse, HeadersDict
from botocore.config import Config
from botocore.parsers import PROTOCOL_PARSERS
from botocore.utils import parse_timestamp

from rig import Json
from rig.host import REGION
from rig.wire import Connection, Request

_TIMEOUT = 120
_STREAMING = ("lambda", "s3")  # these keep boto3's own transport


def client(service: str, url: str) -> Any:
    """Threads may share it."""
    config = Config(
        retries={"total_max_attempts": 1}, read_timeout=_TIMEOUT, max_pool_connections=32
    )
    made = boto3.client(service, region_name=REGION, endpoint_url=url, config=config)
    if service not in _STREAMING:
        made.meta.events.register_last("before-call", _Transport(made).call)
    return made


class _Transport:
    def __init__(self, client: Any) -> None:
        address = urlsplit(client.meta.endpoint_url)
        # The emulators read the region and the service from this, and check no signature.
        scope = f"dummy/20250101/{REGION}/{client.meta.service_model.signing_name}/aws4_request"
        authorization = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"
        self._headers = {"host": address.netloc, "authorization": authorization}
        self._port: int = address.port
        self._idle: list[Connection] = []

    def call(self, model: Any, params: Json, **_: Any) -> tuple[Any, Json]:
        """An answer from a handler of `before-call` takes the place of boto3's own request."""
        body = params["body"]
        headers = {name.lower(): value for name, value in params["headers"].items()}
        request = Request(
            params["method"],
            params["url_path"],
            headers | self._headers,
            urlencode(body).encode() if isinstance(body, dict) else body,
        )
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._port, _TIMEOUT)
        reply = connection.ask(request)
        self._idle.append(connection)
        kept = tuple(header for header in reply.headers if header[0] != "date")
        response = AWSResponse(params["url"], reply.status, dict(kept), None)
        response._content = reply.body
        return response, pickle.loads(_parse(model, reply.status, kept, reply.body))


@lru_cache(maxsize=128)
def _parse(model: Any, status: int, headers: tuple[tuple[str, str], ...], body: bytes) -> bytes:
    """Pickled, so that each caller gets a copy of its own. moto repeats itself until a write."""
    response = {"status_code": status, "headers": HeadersDict(headers), "body": body}
    parser = PROTOCOL_PARSERS[model.service_model.resolved_protocol](timestamp_parser=_time)
    return pickle.dumps(parser.parse(response, model.output_shape))


def _time(value: Any) -> datetime:
    in_utc = isinstance(value, str) and value.endswith("Z")
    parsed: datetime = datetime.fromisoformat(value) if in_utc else parse_timestamp(value)
    return parsed
