"""Reads a token's claims from a JSON log's `jwt_NAME` fields. No token is verified again."""

from collections.abc import Collection
from typing import Any

from dripgate.engine.variables import CLAIMS
from dripgate.tokens.claims import Claims, find_claim


def logged_claims(
    fields: dict[str, Any], names: Collection[str], logged_fields: set[str]
) -> Claims:
    """Adds to `logged_fields` each claim that the line has a field for, even an empty one."""
    values = {}
    for name in names:
        variable = CLAIMS.name + name
        value = find_claim(fields, variable)
        if value is not None or variable in fields:
            logged_fields.add(variable)
            # nginx's mark for an empty variable.
            values[name] = None if value == "-" else value
    return Claims(values)
