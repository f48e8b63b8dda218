"""Usage as CSV, in which a spreadsheet finds no formula whatever a key holds."""

import csv
import io
import re
from collections.abc import Iterable

from dripgate.admin.usage import Row

COLUMNS = ("key", "used", "limit", "plan", "overridden", "id", "start", "end", "complete")
HEADER = ",".join(COLUMNS).encode() + b"\r\n"
# A spreadsheet that splits at semicolons or ignores quotes finds cells of its own within a field.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[,;]))(?=[\s"]*['=+\-@\uff1d\uff0b\uff0d\uff20])""")


def lines_of(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(row[column]) for column in COLUMNS] for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return value
    if not value.isprintable():
        value = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in value)
    return _BEFORE_A_FORMULA.sub("'", value)
