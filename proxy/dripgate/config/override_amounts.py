"""Reads the amounts of an override, which an operator sends as JSON, as a plan's are read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dripgate.config.nodes import Place, Table, Text
from dripgate.config.problems import ConfigError, Problems
from dripgate.config.section import Scope
from dripgate.config.zones import Zone


def read_amounts(zone: Zone, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ConfigError."""
    problems, table = Problems(), Table()
    table.place = Place("", 0)
    for name, value in fields.items():
        table[_text(name, "")] = _text(_as_written(value), name)
    try:
        plan = zone.plan_settings.model_validate(table, context=Scope(problems, Path(), [], [], {}))
    except ValidationError:
        if not problems:
            raise
    if problems:
        raise ConfigError(problems.without_lines())
    return zone.amounts_among(plan.amounts())


def _as_written(value: object) -> str:
    # JSON has one kind of number, and some encoders write 5000 as 5000.0.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def _text(value: str, setting: str) -> Text:
    text = Text(value)
    text.place = Place("", 0, setting)
    return text
