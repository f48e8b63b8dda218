"""Reads `trusted_proxies`: addresses and ranges, and files of them such as a CDN publishes."""

import re
from contextlib import suppress
from typing import Annotated

from dripgate.config.addresses import parse_network
from dripgate.config.list_files import FILE_SCHEMA, check_text, read_list_file
from dripgate.config.nodes import Node, Table, entries_of
from dripgate.config.section import ANY_SCALAR, Read, ReportedError, Scope
from dripgate.engine.address import Network

MAX_PROXIES_IN_FILE = 10_000


def _read_networks(node: Node, scope: Scope) -> tuple[Network, ...]:
    networks = []
    for entry in entries_of(node, commas=True):
        with suppress(ReportedError):
            if isinstance(entry, Table):
                networks += _read_file(entry, scope)
            else:
                networks.append(scope.parse(entry, parse_network))
    return tuple(networks)


def _read_file(table: Table, scope: Scope) -> list[Network]:
    file = read_list_file(table, scope)
    networks: list[Network] = []
    for number, line in file.entries():
        if len(networks) == MAX_PROXIES_IN_FILE:
            limit = f"{MAX_PROXIES_IN_FILE:,} trusted proxies"
            file.refuse(scope, number, f"the file is over the limit of {limit}.")
        entry = re.sub(r"[#;].*", "", line).rstrip()
        networks.append(scope.parse(file.node(number, entry), _parse_entry))
    if not networks:
        # After a failed download, every client would have its proxy's address.
        file.refuse(scope, 1, "the file lists no proxy. Give an address or a range on each line.")
    return networks


def _parse_entry(text: str) -> Network:
    check_text(text)
    return parse_network(text)


_ENTRY = {"anyOf": [ANY_SCALAR, FILE_SCHEMA]}
TrustedNetworks = Annotated[
    tuple[Network, ...],
    Read(_read_networks, {"anyOf": [{"type": "array", "items": _ENTRY}, _ENTRY]}),
]
