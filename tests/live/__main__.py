"""Tries the release bundle in a scratch VPC of an AWS account. See docs/live-test.md."""

import argparse
import re
import signal
import sys
import traceback
from enum import IntEnum
from ipaddress import IPv4Network
from pathlib import Path
from typing import NoReturn

from harness import ROOT
from live import LiveError, consent, experiments, facts, say
from live.account import AWS_ERRORS, Account
from live.bundle import Bundle
from live.facts import Fact, Finding, Verdict
from live.removal import check_possible, remove
from live.run import NAME, Run, new_name
from live.scratch import Placement, Scratch, find_placement
from live.stack import Stack
from live.story import Story
from rig.vpc import POD_CIDR

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Status(IntEnum):
    PASSED = 0
    FAILED = 1  # and nothing is left
    NOT_STARTED = 2
    LEFTOVERS = 3


def main() -> Status:
    arguments = _parse()
    try:
        _check(arguments)
        if arguments.remove:
            run = Run(_open(arguments.account), arguments.remove)
            return Status.PASSED if _remove(run, arguments.patience) else Status.LEFTOVERS
        named = consent.client_range(arguments.client) if arguments.client else None
        bundle = Bundle(arguments.bundle)
        run = Run(_open(arguments.account), new_name())
        placement = find_placement(run.account)
        check_possible(run)
        client = named or consent.own_address(run.account.rehearsal)
        agreed = consent.ask(run, bundle, client)
    except (LiveError, *AWS_ERRORS) as error:
        print(f"error: {error}", file=sys.stderr)
        return Status.NOT_STARTED
    except KeyboardInterrupt:
        agreed = False
    if not agreed:
        say("\nNothing was made.")
        return Status.NOT_STARTED
    return _test_and_remove(run, bundle, placement, client, arguments.patience)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="live", description=__doc__)
    parser.add_argument("--account", default="", help="the only account that it may use")
    parser.add_argument("--client", help="the address or range that may connect")
    parser.add_argument("--remove", metavar="NAME", help="only remove what that run has left")
    parser.add_argument("--bundle", type=Path, default=ROOT / "dist")
    parser.add_argument("--patience", type=float, default=1800, help="seconds for the removal")
    return parser.parse_args()


def _check(arguments: argparse.Namespace) -> None:
    if not re.fullmatch("[0-9]{12}", arguments.account):
        raise LiveError(
            f"ACCOUNT is {arguments.account!r}: give the account's 12 digits,"
            " as in make live-test ACCOUNT=111122223333"
        )
    if arguments.remove and not NAME.fullmatch(arguments.remove):
        raise LiveError(
            f"REMOVE is {arguments.remove!r}: give the name that the run printed,"
            " such as elbow-live-0123abcd"
        )


def _open(named: str) -> Account:
    account = Account(named)
    if account.rehearsal:
        say("This is a rehearsal: every endpoint is on loopback, and nothing is billed.\n")
    return account


def _test_and_remove(
    run: Run, bundle: Bundle, placement: Placement, client: IPv4Network, patience: float
) -> Status:
    findings: dict[Fact, Finding] = {}
    failure: str | None = None
    say(f"\nIf this program is killed, remove what it made with:\n   {run.removal_command}")
    try:
        try:
            for number in _STOP_SIGNALS:
                signal.signal(number, _interrupt)
            _test(run, bundle, placement, client, findings)
        finally:
            _ignore_stop_signals()
    except KeyboardInterrupt:
        failure = "it was interrupted"
    except (LiveError, *AWS_ERRORS) as error:
        failure = str(error)
    except Exception:
        failure = f"the test itself has a bug\n{traceback.format_exc()}"

    say("\n== Facts about AWS")
    say("\n".join(facts.report(findings, run.account.rehearsal)))
    removed = _remove(run, patience)
    if failure:
        say(f"\nThe test FAILED: {failure}")
    elif run.account.rehearsal:
        say("\nThe rehearsal passed. It sent no traffic, and shows nothing about AWS.")
    else:
        say("\nThe test passed: AWS was as it should be after every step, and so was the traffic.")
    if not removed:
        return Status.LEFTOVERS
    return Status.FAILED if failure else Status.PASSED


def _test(
    run: Run,
    bundle: Bundle,
    placement: Placement,
    client: IPv4Network,
    findings: dict[Fact, Finding],
) -> None:
    say("\n== A VPC with two instances")
    scratch = Scratch(run, placement)
    say(f"\n== The bundle is deployed as {run.name}")
    parameters = {"ClusterName": run.cluster, "VpcId": scratch.vpc_id, "PodCidrs": POD_CIDR}
    parameters |= {"Mode": "enforce", "ExternalServices": "true", "Ingresses": "true"}
    # No sweep may cover for an event that never arrives.
    bundle.deploy(run, parameters | {"SweepMinutes": "1440"})
    stack, failure = Stack(run), None
    try:
        Story(run, scratch, stack, client).play()
    except (LiveError, *AWS_ERRORS) as error:
        failure = error
        say(f"   FAIL  {error}")
        stack.show_log()
    finally:
        if stack.has_answered:
            findings[Fact.EVENT_SOURCE] = Finding(Verdict.CONFIRMED, "results reached the queue")
    # After a failure too: they may explain it.
    experiments.conduct(run, scratch, client, findings)
    if failure:
        raise failure


def _remove(run: Run, patience: float) -> bool:
    _ignore_stop_signals()
    say(f"\n== Removing {run.name}")
    say("   Ctrl-C does not stop this. Ctrl-\\ does, and leaves the rest for REMOVE.")
    try:
        return remove(run, patience)
    except Exception:
        say(f"{traceback.format_exc()}\nNOT REMOVED: the removal broke. To go on, run:")
        say(f"   {run.removal_command}")
        return False


def _interrupt(*_: object) -> NoReturn:
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    sys.exit(main())
