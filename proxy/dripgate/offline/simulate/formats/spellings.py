"""A JSON format, as the names that its fields may have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dripgate.offline.simulate.entry import header_variable
from dripgate.offline.simulate.formats.records import Record, Traits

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

    def fits(self, fields: Mapping[str, Any]) -> bool:
        return all(mark in fields for mark in self.marks.split())

    def record_of(self, fields: dict[str, Any]) -> Record:
        keys = tuple(fields)
        find = _remembered_names if len(keys) <= MOST_REMEMBERED_FIELDS else _names
        names = find(self, keys)
        values = {variable: fields[name] for variable, name in names.items()}
        for variable, value in self.defaults.items():
            if values.get(variable) is None:
                values[variable] = value
        return Record(self.traits, values, names, fields)


def with_members_of(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds each member of the object `name` as a field of its own, such as `request.uri`."""
    members = fields.get(name)
    if not isinstance(members, dict):
        return fields
    return fields | {f"{name}.{key}": value for key, value in members.items()}


def _names(form: JsonFormat, keys: tuple[str, ...]) -> dict[str, str]:
    """Returns the field for each variable that a line with these fields has."""
    names = {}
    for key in keys:
        if form.header_fields and (found := re.fullmatch(form.header_fields, key, re.ASCII)):
            names[header_variable(found[1]) if found[1] else key] = key
    for variable, spellings in form.spellings.items():
        if name := next((each for each in spellings.split() if each in keys), None):
            names[variable] = name
    return names


_remembered_names = lru_cache(maxsize=64)(_names)
