"""The rows of a `geo` block, as the default and the values of a map."""

import re
from ipaddress import IPv4Network, ip_address, summarize_address_range
from itertools import pairwise

from dripgate.offline.nginx.ranges import NEVER_MATCHES, is_mapped, parse_range
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import Directive, UntranslatableError

_HOST_NAME = re.compile(r"[\w.-]*[A-Za-z][\w.-]*")


def geo_table(block: Directive, source: str, report: ImportReport) -> tuple[str, dict[str, str]]:
    if block.own("proxy", "proxy_recursive") or (block.own("ranges") and block.own("delete")):
        raise UntranslatableError("dripgate has no proxy or delete for one table alone")
    default = ""
    values: dict[str, str] = {}
    spans = []
    for row in (row for row in block.children if row.name != "ranges"):
        if len(row.args) != 1:
            raise block.error(f"line {row.line} is not an address and its value")
        result = row.args[0].replace("$", "$$")
        if row.name == "default":
            default = result
        elif row.name == "delete":
            values.pop(str(row.parsed(row.args[0], parse_range)), None)
        elif _HOST_NAME.fullmatch(row.name):
            report.note(row, "dripgate looks up no host names in a geo, so this row is left out.")
        elif is_mapped(row.name):
            report.note(row, NEVER_MATCHES)
        elif block.own("ranges"):
            try:
                first, last = map(ip_address, row.name.split("-"))
                values |= {str(each): result for each in summarize_address_range(first, last)}
            except (ValueError, TypeError):
                raise block.error(f"line {row.line} is not a range of addresses") from None
            spans.append((int(first), int(last)))
        else:
            values[str(row.parsed(row.name, parse_range))] = result
    if any(earlier[1] >= later[0] for earlier, later in pairwise(sorted(spans))):
        raise UntranslatableError("its ranges overlap")
    if source != "$remote_addr" and (of_other_text := _result_for_other_text(values)) is not None:
        return of_other_text, {"0.0.0.0/0": default, "::/0": default} | values
    return default, values


def _result_for_other_text(values: dict[str, str]) -> str | None:
    """nginx looks up 255.255.255.255 for a value that is no address, such as a missing header."""
    ranges = (IPv4Network(("255.255.255.255", bits), strict=False) for bits in range(32, -1, -1))
    return next((values[str(each)] for each in ranges if str(each) in values), None)
