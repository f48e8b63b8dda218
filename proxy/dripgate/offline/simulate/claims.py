"""Reads a token's claims from the fields of a JSON log. No token is verified again."""

from collections.abc import Mapping
from typing import Any

from dripgate.engine.policy import Policy
from dripgate.engine.templates import Variable
from dripgate.engine.variables import CLAIMS
from dripgate.tokens.claims import Claims, find_claim


def claim_fields_of(policy: Policy) -> dict[str, str]:
    """For each claim, the field that has it: one of `access_log.fields`, or else `jwt_NAME`."""
    by_parts = {template.parts: field for field, template in policy.log_fields.items()}
    variables = {name: CLAIMS.name + name for name in policy.claim_names}
    return {name: by_parts.get((Variable(each),), each) for name, each in variables.items()}


def logged_claims(
    fields: dict[str, Any], claim_fields: Mapping[str, str], logged_fields: set[str]
) -> Claims:
    """Adds to `logged_fields` each claim that the line has a field for, even an empty one."""
    values = {}
    for name, own_field in claim_fields.items():
        variable = CLAIMS.name + name
        field = own_field if own_field in fields else variable
        value = find_claim(fields, field)
        if value is not None or field in fields:
            logged_fields.add(variable)
            # nginx's mark for an empty variable.
            values[name] = None if value == "-" else value
    return Claims(values)
