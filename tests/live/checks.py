"""The checks that the story makes of every kind of load balancer."""

from collections.abc import Collection
from ipaddress import IPv4Network

from live import LiveError, say, traffic
from live.run import Run
from live.stack import Stack
from live.traffic import Listener
from live.view import View
from rig import Json


class Checks:
    def __init__(self, run: Run, view: View, stack: Stack, client: IPv4Network) -> None:
        self._run, self._view, self._stack, self._client = run, view, stack, client

    def rules(self, group: str, rules: list[str]) -> None:
        self._run.expect(f"{group} admits", lambda: self._view.rules().get(group), sorted(rules))

    def answers(self, listener: Listener, servers: Collection[str]) -> None:
        run, what = self._run, f"{listener} ({listener.promise})"
        if run.account.rehearsal:
            say(f"   skip  {what}: the local AWS carries no traffic")
        else:
            traffic.reach_all(listener, self._client, servers, run.attempts(minutes=10))
            say(f"   sent  {what}: {' and '.join(servers)} answered rightly")

    def no_writes(self, what: str, event: Json, function: str = "service-changed") -> None:
        if writes := self._stack.writes_for(function, event):
            raise LiveError(f"{what} should change nothing, but elbow wrote: {writes}")
        say(f"   read  writes for {what}: []")

    def no_leftovers(self, *staying: str) -> None:
        """Only the scratch VPC's own security groups are left, and these. None has a rule."""
        run, view = self._run, self._view
        run.expect("load balancers and target groups", view.balancers_and_target_groups, [])
        groups = (f"nodes.{run.cluster}", f"masters.{run.cluster}", *staying)
        run.expect("security groups and their rules", view.rules, {name: [] for name in groups})
