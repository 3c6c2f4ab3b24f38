"""What a run would make, whom it would let in, what it would cost, and the question."""

import urllib.request
from ipaddress import IPv4Network

from live import LiveError, say
from live.bundle import Bundle
from live.run import Run
from live.scratch import INSTANCE_TYPE

_CHECK_IP = "https://checkip.amazonaws.com"
_NOBODY = IPv4Network("192.0.2.1/32")  # an address for documentation
_WIDEST_PREFIX = 24


def client_range(text: str) -> IPv4Network:
    try:
        network = IPv4Network(text)
    except ValueError as error:
        raise LiveError(
            f"CLIENT is {text!r} ({error}): give an IPv4 address or range, such as 192.0.2.7"
        ) from error
    if network.prefixlen < _WIDEST_PREFIX:
        raise LiveError(f"CLIENT is {text}, which is too wide: give a /{_WIDEST_PREFIX} or less")
    return network


def own_address(rehearsal: bool) -> IPv4Network:
    """This machine's address as AWS sees it, past any HTTP proxy, as the test's traffic will go."""
    if rehearsal:
        return _NOBODY
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(_CHECK_IP, timeout=10) as response:
            return IPv4Network(response.read(64).decode().strip())
    except (OSError, ValueError) as error:
        raise LiveError(
            f"{_CHECK_IP} gave no IPv4 address ({error}): set CLIENT to this machine's public one"
        ) from error


def ask(run: Run, bundle: Bundle, client: IPv4Network) -> bool:
    account = run.account
    say(f"""\
Account {account.id}, region {account.region}, as {account.caller}

This makes, under the name {run.name}:
  - a VPC with an IPv6 range, and two {INSTANCE_TYPE} instances that have no public address
  - the stack in {bundle.directory}, with its roles, and a bucket for its code
  - a self-signed certificate, and one role for experiments
  - ten load balancers: five that admit only {client}, and five that admit no one from outside

Cost: under US$1, by an estimate from us-east-1's list prices, for about 90 minutes.
All of it is removed at the end, also after a failure or Ctrl-C. Whatever cannot be removed is
listed, and costs up to US$0.25 an hour until it is.
""")
    try:
        return input("Type yes to go on: ").strip().lower() == "yes"
    except EOFError:
        return False
