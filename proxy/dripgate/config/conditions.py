"""Reads `when` and `unless`, in zones and deny rules, and `count_when` and `count_unless`."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from dripgate.config.list_files import FILE_SCHEMA
from dripgate.config.nodes import Node, Table, Text, entries_of, is_emptied
from dripgate.config.pattern_files import read_pattern_file
from dripgate.config.section import ANY_SCALAR, Read, ReportedError, Scope
from dripgate.config.syntax import parse_pattern, parse_variable
from dripgate.engine.patterns import Pattern
from dripgate.engine.variables import Phase

PatternsByVariable = dict[str, tuple[Pattern, ...]]
_ONE_PATTERN = [ANY_SCALAR, FILE_SCHEMA]


def _read_conditions(
    node: Node, scope: Scope, known_by: Phase, emptied_never_matches: bool
) -> PatternsByVariable:
    conditions: PatternsByVariable = {}
    example = "{$status: 401}" if known_by is Phase.RESPONSE else "{$request_method: POST}"
    for key, value in scope.table(node, example).items():
        with suppress(ReportedError):
            name = scope.parse(key, parse_variable, scope.maps).name
            scope.require_known_by(known_by, key, [name])
            if name in conditions:
                scope.refuse(key, "repeats a variable; give it once, with a list of patterns")
            # If it were kept, an empty pattern would match every request that lacks the variable.
            if not is_emptied(value):
                conditions[name] = _read_patterns(
                    value, None if name in scope.maps else name, scope
                )
            elif emptied_never_matches:
                conditions[name] = ()
    return conditions


def _read_patterns(node: Node, subject: str | None, scope: Scope) -> tuple[Pattern, ...]:
    # A regex may hold a comma of its own.
    commas = subject in ("remote_addr", "status") and not any(
        "~" in entry for entry in entries_of(node)
    )
    entries = entries_of(node, commas=commas)
    if not entries:
        scope.refuse(node, "would never match; give at least one pattern")
    patterns: list[Pattern] = []
    for entry in entries:
        with suppress(ReportedError):
            if isinstance(entry, Table):
                patterns.append(read_pattern_file(entry, subject, scope))
                continue
            if isinstance(entry, Text) and entry.null:
                scope.refuse(entry, 'is not a pattern; write "" for an empty value, or add quotes')
            if isinstance(entry, Text) and entry.has_empty_variable and entry.startswith("~"):
                scope.refuse(entry, "is partly empty, so the regex would match too much; set it")
            patterns.append(scope.parse(entry, parse_pattern, subject))
    return tuple(patterns)


def _conditions(known_by: Phase, emptied_never_matches: bool = False) -> Read:
    patterns = {"anyOf": [*_ONE_PATTERN, {"type": "array", "items": {"anyOf": _ONE_PATTERN}}]}
    return Read(
        partial(_read_conditions, known_by=known_by, emptied_never_matches=emptied_never_matches),
        {"type": "object", "additionalProperties": patterns},
    )


Conditions = Annotated[PatternsByVariable, _conditions(Phase.BODY)]
ResponseConditions = Annotated[PatternsByVariable, _conditions(Phase.RESPONSE)]
# Were an emptied condition dropped, as a zone's is, the rule would deny everybody.
DenyConditions = Annotated[PatternsByVariable, _conditions(Phase.BODY, emptied_never_matches=True)]
