"""Maps: variables that the operator derives from others, as with nginx's `map` and `geo`."""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated

from pydantic import Field, PlainValidator, ValidationError, ValidationInfo

from dripgate.config.crosschecks import check_result_not_emptied
from dripgate.config.nodes import Node, Table, Text
from dripgate.config.problems import BadValueError, Problems, did_you_mean, env_reference
from dripgate.config.reader import read_bytes, read_tree
from dripgate.config.section import ReportedError, Scope, Section, scope_of
from dripgate.config.syntax import parse_pattern, parse_template
from dripgate.config.values import TemplateText, parse_path
from dripgate.engine.patterns import Pattern, RangePattern, captures_of
from dripgate.engine.policy import MapEntries, MapPolicy, claims_behind, phase_of
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import is_reserved

MAX_MAP_CHAIN = 32
_EMPTY = Template("", ())


@dataclass(frozen=True, slots=True)
class ValuesFile:
    path: Path
    entries: MapEntries


def _read_values(node: Node, info: ValidationInfo) -> MapEntries:
    """Reads the entries of a mapping. `info.data` holds the map's fields that are already read."""
    scope = scope_of(info)
    subject = _only_built_in(info.data.get("source"), scope)
    seen = {_identity(pattern) for pattern, _ in info.data.get("values", ())}
    # A large map has few distinct results, so its entries share them.
    results: dict[tuple[str, frozenset[str]], Template] = {}
    entries = []
    for key, value in scope.table(node, "{POST: $remote_addr}").items():
        with suppress(ReportedError):
            pattern = scope.parse(key, parse_pattern, subject)
            if _identity(pattern) in seen:
                scope.refuse(key, "is repeated: an earlier entry of this map has the same pattern")
            seen.add(_identity(pattern))
            check_result_not_emptied(value, scope.problems)
            captures = captures_of(pattern)
            entries.append((pattern, scope.parse(value, _result, captures, scope, results)))
    return tuple(entries)


def _result(
    text: Text,
    captures: frozenset[str],
    scope: Scope,
    known: dict[tuple[str, frozenset[str]], Template],
) -> Template:
    if text.null:
        return _EMPTY
    if (text, captures) not in known:
        known[text, captures] = parse_template(text, [*scope.maps, *captures])
    return known[text, captures]


def _read_values_file(node: Node, info: ValidationInfo) -> ValuesFile:
    scope = scope_of(info)
    path = scope.parse(node, parse_path, scope.folder)
    assert isinstance(node, Text)
    scope.before_reading(path)
    try:
        data = read_bytes(path)
    except OSError as error:
        scope.refuse(node, f"cannot be read: {error.strerror}", f"Its full path is {path}.")
    # The keys of such a file are most often API keys.
    tree = read_tree(data, env_reference(node) or str(path), scope.problems, secret_keys=True)
    return ValuesFile(path, _read_values(tree, info))


def _only_built_in(template: Template | None, scope: Scope) -> str | None:
    match template:
        case Template(parts=(Variable(name),)) if name not in scope.maps:
            return name
    return None


def _identity(pattern: Pattern) -> Hashable:
    return pattern.network if isinstance(pattern, RangePattern) else pattern


class Map(Section):
    """A variable whose value is looked up by pattern."""

    source: TemplateText = Field(
        alias="from", description="The text that is looked up, such as $http_x_api_key."
    )
    default: TemplateText = Field(_EMPTY, description="The result when no pattern matches.")
    values: Annotated[
        MapEntries,
        PlainValidator(_read_values, json_schema_input_type=dict[str, str | float | bool | None]),
    ] = Field((), description="Patterns and their results.")
    values_file: Annotated[
        ValuesFile | None, PlainValidator(_read_values_file, json_schema_input_type=str)
    ] = Field(None, description="A YAML file with more patterns and results.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_result_not_emptied(table.get(Text("default")), problems)

    @property
    def entries(self) -> MapEntries:
        return self.values + self.values_file.entries if self.values_file else self.values

    @cached_property
    def policy(self) -> MapPolicy:
        return MapPolicy.of(self.source, self.default, self.entries)


def _parse_map_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", text, re.ASCII):
        raise BadValueError(
            "is not a variable's name; use up to 64 letters, digits and _, and no digit first",
            did_you_mean(re.sub(r"\W", "_", text.lstrip("$0123456789"), flags=re.ASCII)),
        )
    if is_reserved(text.lower()):
        raise BadValueError("already names a variable of the request; choose another name")
    return text.lower()


def _read_maps(node: Node, info: ValidationInfo) -> dict[str, Map]:
    scope = scope_of(info)
    maps: dict[str, Map] = {}
    keys: dict[str, Text] = {}
    for key, value in scope.table(node, "{tier: {from: $http_x_api_key}}").items():
        with suppress(ReportedError):
            if keys.setdefault(scope.parse(key, _parse_map_name), key) is not key:
                scope.refuse(key, "is repeated: the names of variables ignore case")
        with suppress(ValidationError):
            maps[key.lower()] = Map.model_validate(value, context=scope)
    _check_chains({name: maps[name] for name in keys if name in maps}, keys, scope.problems)
    if len(maps) < len(node):
        raise ReportedError
    if not scope.problems:
        policies = {name: each.policy for name, each in maps.items()}
        scope.map_phases.update({name: phase_of([name], policies) for name in maps})
        scope.claim_maps.update(name for name in maps if claims_behind([name], policies))
        for name in maps:
            with suppress(ReportedError):
                scope.require_jwt_for(keys[name], name)
    return maps


def _check_chains(maps: dict[str, Map], keys: dict[str, Text], problems: Problems) -> None:
    dependencies = {
        name: sorted(each.policy.variables & maps.keys()) for name, each in maps.items()
    }
    lengths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(dependencies).static_order():
            lengths[name] = 1 + max(
                (lengths[dependency] for dependency in dependencies[name]), default=0
            )
            if lengths[name] == MAX_MAP_CHAIN + 1:
                problems.add(keys[name], f"ends a chain of more than {MAX_MAP_CHAIN} maps")
    except CycleError as error:
        cycle = error.args[1][::-1]
        chain = " reads ".join(f"${name}" for name in cycle[: MAX_MAP_CHAIN + 1])
        problems.add(keys[cycle[0]], f"depends on itself in a cycle: {chain}")


Maps = Annotated[dict[str, Map], PlainValidator(_read_maps, json_schema_input_type=dict[str, Map])]
