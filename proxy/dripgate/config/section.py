"""How a tree of text becomes settings: the base of every section, and the shapes of its fields.

Validators report a problem against the node at fault and then fail, so pydantic's own errors only
mark which parts are unusable. Names are known before validation starts, which lets a reference be
checked even when what it refers to is broken.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from dripgate.config.nodes import Node, Table, Text, entries_of, is_absent, is_emptied
from dripgate.config.problems import (
    BadValueError,
    Problems,
    closest,
    did_you_mean,
    env_reference,
    one_of,
)
from dripgate.engine.patterns import FilePattern
from dripgate.engine.variables import CLAIMS, Phase, built_in

T = TypeVar("T")

ANY_SCALAR: JsonSchemaValue = {"type": ["string", "number", "boolean"]}

_TOO_LATE = {
    Phase.BODY: "comes from the body; only zones and deny rules can read that",
    Phase.RESPONSE: (
        "is known only after the response; that can stand in count_when, "
        "count_unless and the cost of a rate or a window"
    ),
}


class ReportedError(ValueError):
    """A value is unusable, and the reason is already among the problems."""


@dataclass(frozen=True)
class Scope:
    """What validators know of the file as a whole."""

    problems: Problems
    folder: Path
    upstreams: list[str]
    maps: list[str]
    # Not yet validated. The settings that a use may have depend on its zone's algorithm.
    zones: dict[str, Node]
    # When each map's value is known. `maps` is read before whatever uses it, and fills this in.
    map_phases: dict[str, Phase] = field(default_factory=dict)
    has_jwt: bool = False
    # The maps that read a claim. It is filled in with `map_phases`.
    claim_maps: set[str] = field(default_factory=set)
    # Is told of each file of patterns or values, even one that turns out to be missing or wrong.
    before_reading: Callable[[Path], None] = lambda _: None
    # What `{file: PATH}` has read so far, and the pattern made of that for each variable.
    list_files: dict[Path, bytes] = field(default_factory=dict)
    pattern_files: dict[tuple[Path, str | None], FilePattern | None] = field(default_factory=dict)

    def refuse(self, node: Node, reason: str, hint: str = "") -> NoReturn:
        self.problems.add(node, reason, hint)
        raise ReportedError

    def parse(self, node: Node, parse: Callable[..., T], *arguments: object) -> T:
        if not isinstance(node, Text):
            self.refuse(
                node, "is given where one value is expected; quote text that starts with [ or {"
            )
        try:
            # The environment can hold bytes that are not text, which nothing could send or log.
            node.encode()
            return parse(node, *arguments)
        except UnicodeEncodeError:
            self.refuse(node, "is not UTF-8 text")
        except BadValueError as error:
            node.secret |= error.secret
            self.refuse(node, error.reason, error.hint)

    def require_known_by(self, phase: Phase, node: Node, variables: Iterable[str]) -> None:
        """Refuses a variable whose value comes too late for this setting."""
        for name in sorted(variables):
            is_map = name in self.maps
            if not is_map:
                self.require_jwt_for(node, name)
            known = self.map_phases.get(name, Phase.HEAD) if is_map else built_in(name).phase
            if known > phase:
                subject = f"has the map ${name}, which" if is_map else f"has ${name}, which"
                is_alone = node == f"${name}" and not is_map
                self.refuse(node, _TOO_LATE[known] if is_alone else f"{subject} {_TOO_LATE[known]}")

    def reads_claim(self, name: str) -> bool:
        return name in self.claim_maps if name in self.maps else built_in(name) is CLAIMS

    def require_jwt_for(self, node: Node, name: str) -> None:
        if not self.has_jwt and self.reads_claim(name):
            self.refuse(node, "reads a token's claim; add a top-level jwt, to verify tokens")

    def table(self, node: Node, example: str) -> Table:
        if not isinstance(node, Table):
            self.refuse(node, f"is given where a mapping is expected, such as {example}")
        return node


def scope_of(info: ValidationInfo) -> Scope:
    assert isinstance(info.context, Scope), "settings are made by load_config or parse_config"
    return info.context


class Section(BaseModel):
    """A mapping of settings. A field's description tells the operator what to write there."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The setting that may be written alone, in place of the whole mapping.
    shorthand: ClassVar[str | None] = None
    # Keys with these prefixes are skipped.
    ignored_prefixes: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        """Reports settings that conflict. It reads the text, so other errors do not hide these."""

    @classmethod
    def fields_by_key(cls) -> dict[str, FieldInfo]:
        return {each.alias or name: each for name, each in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _read(cls, node: Node, info: ValidationInfo) -> dict[str, Node]:
        scope = scope_of(info)
        if cls.shorthand and not isinstance(node, Table):
            return {cls.shorthand: node}
        fields = cls.fields_by_key()
        table = scope.table(node, f"{{{next(iter(fields))}: ...}}")

        misspelt = set()
        for key in table:
            if key not in fields and not key.startswith(cls.ignored_prefixes):
                misspelt.add(_report_unknown(key, list(fields), scope.problems))
        for name, each in fields.items():
            if each.is_required() and table.given(name) is None and name not in misspelt:
                _report_missing(table, name, each.description, scope.problems)
        cls.crosscheck(table, scope.problems)
        return {
            str(key): node for key, node in table.items() if key in fields and not is_absent(node)
        }

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        result = handler(schema)
        mapping = handler.resolve_ref_schema(result)
        if cls.ignored_prefixes:
            mapping["patternProperties"] = {f"^{prefix}": {} for prefix in cls.ignored_prefixes}
        if cls.shorthand:
            # The keywords for objects say nothing of other types, so only `type` needs to change.
            mapping["type"] = ["object", *ANY_SCALAR["type"]]
            if any(isinstance(each, Listed) for each in cls.model_fields[cls.shorthand].metadata):
                mapping["type"].append("array")
        return result


def _report_unknown(key: Text, known: list[str], problems: Problems) -> str | None:
    """Returns the setting that was probably meant."""
    name, colon, _ = key.partition(":")
    if colon and name in known:
        problems.add(key, "needs a space after the colon")
        return name
    if key == "allow" and "deny" in known:
        rule = "deny: [{unless: {$remote_addr: 10.0.0.0/8}}]"
        problems.add(key, f"is not a setting; to admit only some addresses, write {rule}")
        return None
    if (key.startswith("$") or key == "file") and "when" in known:
        condition = "when: {$remote_addr: {file: blocked.txt}}"
        problems.add(key, f"belongs in a condition, such as {condition}")
        return None
    if key in ("time_zone", "month_starts_on", "report_usage") and "algorithm" in known:
        problems.add(key, "is only for algorithm: fixed_window")
        return None
    if "queue" in known and key in ("max_wait", "size", "fair_by", "priority"):
        problems.add(key, f"belongs in the queue, as in queue: {{{key}: ...}}")
        return None
    if key in ("max_in_flight", "buffer", "client_abort"):
        problems.add(key, "is a setting of an upstream; write it beside the upstream's servers")
        return None
    meant = closest(key, known)
    problems.add(key, f"is not a setting here; use {one_of(known)}", did_you_mean(meant))
    return meant


def _report_missing(table: Table, name: str, description: str | None, problems: Problems) -> None:
    node = table.get(Text(name), table)
    cause = "is missing" if node is table else "has no value"
    if is_emptied(node):
        text = node if isinstance(node, Text) else next(iter(node))
        assert isinstance(text, Text)
        cause += f", because {env_reference(text)} is empty"
    problems.add_at(node.place, f'"{name}" {cause}. {description}')


@dataclass(frozen=True, eq=False)
class Read:
    """Annotates a field that a function makes from its node."""

    read: Callable[[Any, Scope], object]
    # What the file may hold there.
    json_schema: JsonSchemaValue

    def __get_pydantic_core_schema__(self, _type: object, _handler: object) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda node, info: self.read(node, scope_of(info))
        )

    def __get_pydantic_json_schema__(self, _schema: object, _handler: object) -> JsonSchemaValue:
        return dict(self.json_schema)


def parsed_by(
    parse: Callable[..., object], *arguments: object, json_schema: JsonSchemaValue = ANY_SCALAR
) -> Read:
    """Annotates a field that is one value, made by `parse(text, *arguments)`."""
    return Read(lambda node, scope: scope.parse(node, parse, *arguments), json_schema)


@dataclass(frozen=True)
class Listed:
    """Annotates a tuple, for which the file may hold a list or a lone entry."""

    commas: bool = False
    least: int = 0
    most: int | None = None

    def _entries(self, node: Node, info: ValidationInfo) -> list[Node]:
        entries = entries_of(node, commas=self.commas)
        if len(entries) < self.least:
            scope_of(info).refuse(node, f"is not enough; give at least {self.least}")
        if self.most is not None and len(entries) > self.most:
            message = f"there are {len(entries)} entries. Give at most {self.most}."
            scope_of(info).problems.add_at(node.place, message)
        return entries

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.with_info_before_validator_function(self._entries, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        array = handler(schema)
        return {"anyOf": [array, array["items"]]}


@dataclass(frozen=True)
class Named:
    """Annotates a dict, whose keys the operator chooses."""

    example: str

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        def entries(node: Node, info: ValidationInfo) -> dict[Text, Node]:
            return dict(scope_of(info).table(node, self.example))

        return core_schema.with_info_before_validator_function(entries, handler(source))
