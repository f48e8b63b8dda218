"""Reads `{file: PATH}`: a text file with one entry on each line, as public block lists have."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pydantic.json_schema import JsonSchemaValue

from dripgate.config.nodes import Place, Table, Text
from dripgate.config.problems import BadValueError, env_reference
from dripgate.config.section import ReportedError, Scope
from dripgate.config.values import parse_path

MAX_LIST_BYTES = 128 * 1024 * 1024
MAX_LINE_LENGTH = 8192

FILE_SCHEMA: JsonSchemaValue = {
    "type": "object",
    "properties": {"file": {"type": "string"}},
    "required": ["file"],
    "additionalProperties": False,
}

# A no-break space or a byte order mark is not visible, and joined files have the latter inside.
_PADDING = " \t\n\f\xa0\ufeff"
_UNDECODED = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class ListFile:
    # As the configuration spells it.
    name: str
    # For the place of a problem.
    label: str
    path: Path
    data: bytes

    def entries(self) -> Iterator[tuple[int, str]]:
        """Yields each line that is neither blank nor a comment, with its number."""
        # A comment may be in any encoding. `check_text` refuses such bytes in an entry.
        lines = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", "surrogateescape")
        for number, line in enumerate(lines, 1):
            if (line := line.strip(_PADDING)) and line[0] not in "#;":
                yield number, line

    def node(self, number: int, line: str, *, secret: bool = False) -> Text:
        """Returns a line as a node, against which a problem can be reported."""
        node = Text(line)
        node.place = Place(self.label, number)
        node.secret = secret or bool(_UNDECODED.search(line))
        return node

    def refuse(self, scope: Scope, number: int, message: str) -> NoReturn:
        scope.problems.add_at(Place(self.label, number), message)
        raise ReportedError


def read_list_file(table: Table, scope: Scope) -> ListFile:
    """Reads the file that `{file: PATH}` names, once for each load of the configuration."""
    if list(table) != ["file"]:
        scope.refuse(table, "stands for a file here; write {file: PATH}, or quote text with a {")
    node = table[Text("file")]
    if isinstance(node, Text) and node.null:
        scope.refuse(node, "is not a file's path")
    path = scope.parse(node, parse_path, scope.folder)
    assert isinstance(node, Text)
    if path not in scope.list_files:
        scope.before_reading(path)
        try:
            with path.open("rb") as file:
                data = file.read(MAX_LIST_BYTES + 1)
        except OSError as error:
            scope.refuse(node, f"cannot be read: {error.strerror}", f"Its full path is {path}.")
        if len(data) > MAX_LIST_BYTES:
            scope.refuse(node, f"is larger than the limit of {MAX_LIST_BYTES >> 20} MiB")
        scope.list_files[path] = data
    hidden = env_reference(node)
    return ListFile(hidden or str(node), hidden or str(path), path, scope.list_files[path])


def check_text(entry: str) -> None:
    """Refuses an entry that could never match as its author meant it to."""
    if len(entry) > MAX_LINE_LENGTH:
        raise BadValueError(f"is longer than the limit of {MAX_LINE_LENGTH:,} characters")
    if entry.isprintable():
        return
    if _UNDECODED.search(entry):
        raise BadValueError("is not UTF-8; save the file as UTF-8 text")
    raise BadValueError("has a tab or an invisible character; give one pattern on each line")
