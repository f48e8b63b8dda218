"""A JSON format, as the names that its fields may have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dripgate.offline.simulate.entry import header_variable
from dripgate.offline.simulate.formats.records import LogRecord, Traits

# Lines with more fields are not worth remembering.
MOST_REMEMBERED_FIELDS = 100


@dataclass(frozen=True, eq=False)
class JsonFormat:
    # The fields that tell it from the formats after it, between spaces.
    marks: str
    # For each variable of a record, the fields that may have it, the best first.
    spellings: Mapping[str, str]
    traits: Traits = field(default_factory=Traits)
    # Matches a field that is one header, and captures the header's name. Or one cookie.
    header_fields: str | None = None
    # For the variables that a line leaves out, or gives as null.
    defaults: Mapping[str, str] = field(default_factory=dict)


def record_in(forms: tuple[JsonFormat, ...], fields: dict[str, Any]) -> LogRecord:
    """Reads a line in the first of the formats whose marks it has. The last must have none."""
    keys = tuple(fields)
    form, names = (_remembered if len(keys) <= MOST_REMEMBERED_FIELDS else _layout)(forms, keys)
    values = {variable: fields[name] for variable, name in names.items()}
    for variable, value in form.defaults.items():
        if values.get(variable) is None:
            values[variable] = value
    return LogRecord(form.traits, values, names, fields)


def with_members_of(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds each member of the object `name` as a field of its own, such as `request.uri`."""
    members = fields.get(name)
    if not isinstance(members, dict):
        return fields
    return fields | {f"{name}.{key}": value for key, value in members.items()}


def _layout(
    forms: tuple[JsonFormat, ...], keys: tuple[str, ...]
) -> tuple[JsonFormat, dict[str, str]]:
    """Returns the format of a line with these fields, and the field of each variable."""
    form = next(each for each in forms if set(each.marks.split()).issubset(keys))
    names = {}
    for key in keys:
        if form.header_fields and (found := re.fullmatch(form.header_fields, key, re.ASCII)):
            names[header_variable(found[1]) if found[1] else key] = key
    for variable, spellings in form.spellings.items():
        if name := next((each for each in spellings.split() if each in keys), None):
            names[variable] = name
    return form, names


_remembered = lru_cache(maxsize=64)(_layout)
