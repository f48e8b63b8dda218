"""Addresses and ranges, where nginx reads them in another way than dripgate."""

import re

from dripgate.config.addresses import parse_network
from dripgate.engine.address import Network
from dripgate.offline.nginx.tree import UntranslatableError

NEVER_MATCHES = "in nginx no IPv4 client matches an address written as IPv6, so it is left out."


def parse_range(text: str) -> Network:
    """nginx takes `010` for ten."""
    return parse_network(text if ":" in text else re.sub(r"\b0+(?=[0-9])", "", text))


def is_mapped(text: str) -> bool:
    return bool(re.fullmatch(r"::ffff:([0-9./]+|\w+:[\w/]+)", text, re.IGNORECASE))


def check_address_pattern(pattern: str, variable: str) -> None:
    """Raises UntranslatableError for a literal or a regex that only nginx's address can match."""
    if variable == "$remote_addr" and re.match(r"(~\*?)?\^?::ffff", pattern, re.IGNORECASE):
        raise UntranslatableError("dripgate never writes an IPv4 client's address with ::ffff:")
