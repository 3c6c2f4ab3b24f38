"""One run: the name and tag of all that it makes, and how it waits for AWS."""

import json
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from live import LiveError, say
from live.account import Account, error_code
from rig import Json

T = TypeVar("T")
TAG = "elbow-live-test"
NAME = re.compile(r"elbow-live-[0-9a-f]{8}")
_LONGEST_REHEARSED_WAIT = 90


def new_name() -> str:
    return f"elbow-live-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Run:
    """The name is all that the removal needs, so a run keeps no state on disk."""

    account: Account
    name: str  # also that of the stack, and of the experiments' role

    @property
    def cluster(self) -> str:
        """Also the certificate's domain."""
        return f"{self.name}.example.com"

    @property
    def bucket(self) -> str:
        return f"{self.name}-{self.account.id}"

    @property
    def removal_command(self) -> str:
        region, account = self.account.region, self.account.id
        return f"AWS_REGION={region} make live-test ACCOUNT={account} REMOVE={self.name}"

    def tags(self, more: Mapping[str, str] | None = None) -> list[Json]:
        return [{"Key": k, "Value": v} for k, v in {TAG: self.name, **(more or {})}.items()]

    def tagged(self, kind: str, more: Mapping[str, str] | None = None) -> list[Json]:
        """EC2's TagSpecifications. With them, a resource never exists without the run's tag."""
        return [{"ResourceType": kind, "Tags": self.tags({"Name": self.name, **(more or {})})}]

    def pause(self, seconds: float) -> None:
        """Give AWS time to catch up. The local AWS needs next to none."""
        time.sleep(seconds / 50 if self.account.rehearsal else seconds)

    def attempts(self, minutes: float) -> Iterator[None]:
        """Yields at once, and then every few seconds until the time is up."""
        seconds = minutes * 60
        if self.account.rehearsal:
            seconds = min(seconds, _LONGEST_REHEARSED_WAIT)
        deadline = time.monotonic() + seconds
        yield
        while time.monotonic() < deadline:
            self.pause(5)
            yield

    def once_visible(self, call: Callable[..., T], **request: Any) -> T:
        """Make a call that names something so new that AWS may not know it yet."""
        for _ in self.attempts(minutes=2):
            try:
                return call(**request)
            except ClientError as error:
                if not error_code(error).endswith("NotFound"):
                    raise
        return call(**request)

    def expect(
        self, what: str, read: Callable[[], object], expected: object, minutes: float = 3
    ) -> None:
        """Read until AWS shows what is expected, because its reads lag its writes."""
        found = None
        for _ in self.attempts(minutes):
            if (found := self.once_visible(read)) == expected:
                say(f"   read  {what}: {json.dumps(found)}")
                return
        raise LiveError(f"{what}: AWS shows {json.dumps(found)}, not {json.dumps(expected)}")
