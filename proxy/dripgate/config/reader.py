"""YAML bytes to a tree of text.

The tree is built from the parser's events, so a file that is too large, too deep or full of
nested aliases is refused as soon as it crosses a limit, before anything is expanded.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import yaml

from dripgate.config.environment import substitute
from dripgate.config.nodes import Items, Node, Place, Table, Text, entries_of
from dripgate.config.problems import ConfigError, Problems, closest, did_you_mean
from dripgate.config.yaml_errors import explain

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 32
MAX_NODES = 500_000
# Text counts as more nodes for its length, which aliases could multiply for free, and for its
# commas, which can make it a list.
_CHARACTERS_PER_NODE = 256

_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_HARMLESS_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")
)
# Left by word processors and web pages. They look like syntax, but YAML keeps them as text.
_PASTED = re.compile(r"^[\u2018\u201c\u201e]|^\xa0|\xa0$|:\xa0|[\u200b\ufeff]")


def read_bytes(path: Path) -> bytes:
    """Reads the file, or just enough of it for `read_tree` to see that it is too large."""
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def read_tree(data: bytes, file: str, problems: Problems, *, secret_keys: bool = False) -> Node:
    """Parses YAML into a tree. Fatal errors raise ConfigError, and others go to `problems`."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(
            f"{file}: the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB."
        )
    builder = _TreeBuilder(yaml.parse(data, yaml.CSafeLoader), file, problems, secret_keys)
    try:
        return builder.only_document()
    except yaml.YAMLError as error:
        builder.stop(*explain(error, data))


class _TreeBuilder:
    def __init__(
        self, events: Iterator[yaml.Event], file: str, problems: Problems, secret_keys: bool
    ) -> None:
        self._events = events
        self._file = file
        self._problems = problems
        self._secret_keys = secret_keys
        self._node_count = 0
        # Each anchor's node, and how many nodes an alias of it stands for.
        self._anchors: dict[str, tuple[Node, int]] = {}

    def only_document(self) -> Node:
        root: Node = Table()
        root.place = Place(self._file, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                document = self._node(event, "", 0)
                if isinstance(document, Text) and document.null:
                    continue
                if root:
                    self.stop(_line(event), "a second document starts here. Remove the ---.")
                root = document
        return root

    def stop(self, line: int, message: str) -> NoReturn:
        self._problems.add_at(Place(self._file, line), message)
        raise self._problems.error() from None

    def _node(self, event: yaml.Event, setting: str, depth: int, *, is_key: bool = False) -> Node:
        place = Place(self._file, _line(event), setting)
        if depth > MAX_DEPTH:
            self.stop(place.line, f"values are nested deeper than the limit of {MAX_DEPTH}.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", place)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag and event.tag not in _HARMLESS_TAGS:
            self.stop(place.line, "YAML tags are not read. Put quotes around text starting with !.")

        count_before = self._node_count
        self._count(1, place)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._text(event, place, is_key)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._items(place, depth + 1)
        else:
            node = self._table(place, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node, self._node_count - count_before
        return node

    def _alias(self, anchor: str, place: Place) -> Node:
        if anchor not in self._anchors:
            hint = did_you_mean(closest(f"*{anchor}", (f"*{name}" for name in self._anchors)))
            self.stop(
                place.line,
                f"the alias *{anchor} has no complete &{anchor} above it. "
                + (hint or "Put quotes around text that starts with *."),
            )
        node, node_count = self._anchors[anchor]
        self._count(node_count, place)
        return node

    def _count(self, node_count: int, place: Place) -> None:
        self._node_count += node_count
        if self._node_count > MAX_NODES:
            limit = f"the limit of {MAX_NODES:,} keys and values"
            self.stop(place.line, f"the file, with its aliases expanded, is over {limit}.")

    def _text(self, event: yaml.ScalarEvent, place: Place, is_key: bool) -> Text:
        self._count(len(event.value) // _CHARACTERS_PER_NODE + event.value.count(","), place)
        text = Text(event.value)
        text.place = place
        if self._secret_keys and (is_key or not place.setting):
            text.secret = True
        if not event.style:
            text.null = text in _NULLS and not is_key
            if not text.isascii() and _PASTED.search(text):
                cause = "a curly quote, a no-break space or an invisible character"
                self._problems.add(text, f"has {cause}; retype it with plain quotes and spaces")
        if not is_key:
            return substitute(text, self._problems)
        if "${env:" in text:
            self._problems.add(text, "is a key, and ${env:NAME} is replaced only in values")
        return text

    def _items(self, place: Place, depth: int) -> Items:
        items = Items()
        items.place = place
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, f"{place.setting}[{len(items)}]", depth))
        return items

    def _table(self, place: Place, depth: int) -> Table:
        table = Table()
        table.place = place
        first_lines: dict[Text, int] = {}
        merged: Node | None = None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, place.setting, depth, is_key=True)
            if not isinstance(key, Text):
                advice = 'Put quotes around text that starts with [ or {, as in "[::]:8080".'
                self.stop(_line(event), f"a list or a mapping is used as a key. {advice}")
            name = "entry" if key.secret else key[:64]
            value = self._node(next(self._events), f"{place.setting}.{name}".lstrip("."), depth)
            if key in first_lines:
                self._problems.add(
                    key, f"is repeated; it is first given on line {first_lines[key]}"
                )
                continue
            first_lines[key] = _line(event)
            # In quotes, << can be a map's pattern. Before a mapping it merges, as it always has.
            if key == "<<" and not (getattr(event, "style", None) and isinstance(value, Text)):
                merged = value
            else:
                table[key] = value
        self._merge(table, merged)
        return table

    def _merge(self, table: Table, sources: Node | None) -> None:
        """Applies `<<`. A mapping's own keys win, and then those of the earlier source."""
        for source in entries_of(sources):
            if isinstance(source, Table):
                for key, value in source.items():
                    table.setdefault(key, value)
            else:
                self._problems.add(source, "cannot be merged; << takes mappings, as in <<: *name")


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
