"""The rows of a `geo` block, as the default and the values of a map."""

import re
from ipaddress import ip_address, summarize_address_range
from itertools import pairwise

from dripgate.config.addresses import parse_network
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import Directive, UntranslatableError

_HOST_NAME = re.compile(r"[\w.-]*[A-Za-z][\w.-]*")


def geo_table(block: Directive, report: ImportReport) -> tuple[str, dict[str, str]]:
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
            values.pop(str(row.parsed(row.args[0], parse_network)), None)
        elif _HOST_NAME.fullmatch(row.name):
            report.note(row, "dripgate looks up no host names in a geo, so this row is left out.")
        elif block.own("ranges"):
            try:
                first, last = map(ip_address, row.name.split("-"))
                values |= {str(each): result for each in summarize_address_range(first, last)}
            except (ValueError, TypeError):
                raise block.error(f"line {row.line} is not a range of addresses") from None
            spans.append((int(first), int(last)))
        else:
            values[str(row.parsed(row.name, parse_network))] = result
    if any(earlier[1] >= later[0] for earlier, later in pairwise(sorted(spans))):
        raise UntranslatableError("its ranges overlap")
    return default, values
