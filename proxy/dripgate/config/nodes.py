"""A YAML file as a tree of text, in which every node keeps its file and line."""

from typing import NamedTuple


class Place(NamedTuple):
    file: str
    line: int
    # The path to the node, such as `zones.login.rate`.
    setting: str = ""


class Text(str):
    """A scalar. It has no type of its own: the setting that holds it gives it one."""

    place: Place
    # Written as YAML's "no value": nothing at all, or a bare `null` or `~`.
    null = False
    # The environment variables that went into it. Messages name these in place of the value.
    env: tuple[str, ...] = ()
    # One of them was empty.
    has_empty_variable = False
    # It may be a credential, so no message repeats it.
    secret = False
    # It already has a problem; a second would only be a consequence of the first.
    reported = False

    def rewritten(self, text: str) -> "Text":
        """Returns other text with the same place and flags."""
        other = Text(text)
        vars(other).update(vars(self))
        return other


class Items(list["Node"]):
    place: Place


class Table(dict[Text, "Node"]):
    place: Place

    def given(self, key: str) -> "Node | None":
        """Returns the value of a setting, or None if it is absent."""
        node = self.get(Text(key))
        return None if node is None or is_absent(node) else node


Node = Text | Items | Table


def is_emptied(node: Node) -> bool:
    """Returns whether environment variables left a value, or every entry of a list, empty."""
    if isinstance(node, Items):
        return bool(node) and all(isinstance(item, Text) and is_emptied(item) for item in node)
    return isinstance(node, Text) and bool(node.env) and not node


def is_absent(node: Node) -> bool:
    return is_emptied(node) or (isinstance(node, Text) and node.null)


def entries_of(node: Node | None, *, commas: bool = False) -> list[Node]:
    """Returns a list's entries. A single value is a list of one; `commas` also splits text."""
    if node is None:
        return []
    entries: list[Node] = []
    for entry in node if isinstance(node, Items) else [node]:
        if commas and isinstance(entry, Text) and "," in entry:
            entries += [entry.rewritten(part.strip()) for part in entry.split(",") if part.strip()]
        elif not is_emptied(entry):
            entries.append(entry)
    return entries
