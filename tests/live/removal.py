"""Removes a run without elbow's help, since elbow may be what failed."""

import itertools
import time

from live import LiveError, leftovers, say
from live.account import AWS_ERRORS
from live.run import Run

_ROUNDS_PER_NOTE = 8


def check_possible(run: Run) -> None:
    """Only reads. A run must not start if the removal could not find what it makes."""
    for each in leftovers.find(run):
        if each.unseen:
            raise LiveError(
                f"the removal could not look for {each.what} ({each.unseen}):"
                " use credentials that may"
            )


def remove(run: Run, patience_seconds: float) -> bool:
    """Delete all that can be found, again and again, and say what is left. True if nothing is.

    Most refusals pass: a deleted load balancer holds its group and subnets for some minutes.
    """
    deadline = time.monotonic() + patience_seconds
    reasons: dict[str, str] = {}
    present: list[str] = []
    for round_number in itertools.count(1):
        left = _look(run)
        if not any(each.unseen for each in left):
            still = [each.what for each in left]
            for gone in (what for what in present if what not in still):
                say(f"   gone  {gone}")
            present = still
        if not left:
            say(f"Nothing of {run.name} is left in {run.account.region}.")
            return True
        if reasons and time.monotonic() > deadline:
            break
        reasons = {each.what: _delete(each) for each in left}
        if round_number % _ROUNDS_PER_NOTE == 0:
            say(f"   wait  {len(left)} left, such as {left[0].what}: {reasons[left[0].what]}")
        run.pause(15)
    _show(run, {each.what: reasons.get(each.what, "not tried yet") for each in left})
    return False


def _look(run: Run) -> list[leftovers.Leftover]:
    """Believes "nothing" only the second time: what was made a moment ago may not be listed."""
    if left := leftovers.find(run):
        return left
    run.pause(15)
    return leftovers.find(run)


def _delete(leftover: leftovers.Leftover) -> str:
    """Gives the reason to show if it is still there afterwards."""
    try:
        leftover.delete()
    except (LiveError, *AWS_ERRORS) as error:
        return str(error)
    return "AWS accepted its deletion, and still lists it"


def _show(run: Run, reasons: dict[str, str]) -> None:
    say(f"\nNOT REMOVED from account {run.account.id} in {run.account.region}:")
    for what, reason in reasons.items():
        say(f"   left  {what}: {reason}")
    say("Instances and load balancers cost money until they are gone. To go on removing, run:")
    say(f"   {run.removal_command}")
