"""A recording proxy that can also fail calls as AWS and the network do."""

import json
from collections.abc import Callable
from enum import Enum, auto

from harness.iam_judge import Judge, JudgedProxy
from rig.proxy import Call, Reply, error_reply


class Fault(Enum):
    THROTTLE = auto()
    SERVER_ERROR = auto()
    LOST_REPLY = auto()  # the call is carried out, and the connection then closes
    FAILED_ENTRY = auto()  # a PutEvents of one event gets HTTP 200, and that entry has failed


Interference = Callable[[Call], Fault | None]


class FaultyProxy(JudgedProxy):
    def __init__(self, upstream_port: int, judge: Judge, interfere: Interference) -> None:
        self._interfere = interfere
        super().__init__(upstream_port, judge)

    def exchange(self, call: Call, forward: Callable[[], Reply]) -> Reply | None:
        match self._interfere(call):
            case Fault.THROTTLE if call.service == "ec2":
                return _error(call, 503, "RequestLimitExceeded")
            case Fault.THROTTLE:
                return _error(call, 400, "Throttling" if call.parameters else "ThrottlingException")
            case Fault.SERVER_ERROR:
                return _error(call, 500, "InternalFailure")
            case Fault.LOST_REPLY:
                super().exchange(call, forward)
                return None
            case Fault.FAILED_ENTRY:
                entry = {"ErrorCode": "InternalFailure", "ErrorMessage": "injected"}
                body = json.dumps({"FailedEntryCount": 1, "Entries": [entry]})
                return Reply(200, [("Content-Type", "application/x-amz-json-1.1")], body.encode())
            case None:
                return super().exchange(call, forward)


def _error(call: Call, status: int, code: str) -> Reply:
    return error_reply(call, status, code, "injected")
