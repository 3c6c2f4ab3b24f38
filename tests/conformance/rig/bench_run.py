"""One run of a workload: its stopwatch, and what it can wait for."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from rig import Json
from rig.lab import Trial
from rig.proxy import Call
from rig.snapshot import read_kubernetes

_QUIET = 2.0  # a controller has finished when it has made no EC2 or ELB call for this long


class UnfinishedError(Exception):
    """The controller did not do what a workload asked of it."""


@dataclass(frozen=True)
class Lap:
    title: str
    calls: list[Call]
    seconds: float


@dataclass
class Run:
    """One workload's trial, and the stopwatch for the part of it that is measured."""

    trial: Trial
    latency: float
    timeout: float
    external: bool  # the Services are as LBC takes them
    first_call: int = 0
    started: float = 0.0
    earlier: Lap | None = None  # a part before the measured one, which is also worth showing
    milestones: dict[str, float] = field(default_factory=dict)  # seconds from `start`

    def start(self) -> None:
        self.trial.proxy.latency = self.latency
        self.first_call, self.started = len(self.trial.proxy.calls), time.monotonic()

    def lap(self, title: str) -> None:
        """Set aside all since `start`, which ended with its last write, and start again."""
        calls = self.trial.proxy.calls[self.first_call :]
        self.earlier = Lap(title, calls, self.seconds_to_last_call(writes_only=True))
        self.start()

    def wait(self, what: str, done: Callable[[], bool]) -> float:
        """Seconds from `start` until `done`."""
        deadline = time.monotonic() + self.timeout
        while not done():
            if time.monotonic() > deadline or self.trial.crashed():
                raise UnfinishedError(f"never saw {what}")
            time.sleep(0.1)
        return time.monotonic() - self.started

    def wait_for_status(self) -> float:
        def done() -> bool:
            services = self.trial.world.kube.services().values()
            return all(service["status"]["loadBalancer"].get("ingress") for service in services)

        return self.wait("a status on every Service", done)

    def wait_for_last_call(self) -> None:
        since, proxy = time.monotonic(), self.trial.proxy
        self.wait("quiet", lambda: time.monotonic() - max(since, proxy.last_activity()) > _QUIET)

    def wait_for_quiet(self) -> Json:
        self.wait_for_last_call()
        return self.trial.observe() or {}

    def wait_for_balancers(self, balancers: int, targets: int) -> None:
        def done() -> bool:
            snapshot = self.wait_for_quiet()
            members = [found["instances"] for found in snapshot.get("classic", {}).values()]
            for found in snapshot.get("network", {}).values():
                groups = (listener["target_group"] for listener in found["listeners"].values())
                members.append(min((group["targets"] for group in groups), key=len, default=[]))
            return [len(found) for found in members] == [targets] * balancers

        self.wait(f"{balancers} balancers with {targets} targets each", done)

    def wait_for_routes(self, nodes: int) -> float:
        def done() -> bool:
            conditions = read_kubernetes(self.trial.world)["network_unavailable"]
            return list(conditions.values()) == ["False"] * nodes

        seconds = self.wait("NetworkUnavailable=False on every Node", done)
        if len(self.wait_for_quiet().get("routes", {}).get("rtb:private", {})) != nodes:
            raise UnfinishedError("Nodes were marked as routed, but routes are missing")
        return seconds

    def wait_for_targets(self, action: str, addresses: Collection[str], first_call: int) -> float:
        """When the last of these addresses was in a call of `action` that succeeded."""
        ends: dict[str, float] = {}

        def done() -> bool:
            for call in self.trial.proxy.calls[first_call:]:
                if call.action == action and call.end and not call.error:
                    for address in set(addresses) & set(call.parameters.values()):
                        ends.setdefault(address, call.end)
            return len(ends) == len(addresses)

        self.wait(f"{action} for {len(addresses)} pods", done)
        return max(ends.values())

    def create(self, services: Json, targets: int = 3) -> float:
        """Seconds until they serve. LBC writes a status before it registers any target."""
        self.trial.perform("apply", services)
        seconds = self.wait_for_status()
        self.wait_for_balancers(len(services), targets)
        return max(seconds, self.seconds_to_last_call(writes_only=True))

    def seconds_to_last_call(self, *, writes_only: bool = False) -> float:
        return max(0.0, self.trial.proxy.last_activity(writes_only=writes_only) - self.started)
