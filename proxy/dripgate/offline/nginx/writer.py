"""YAML as a person would lay it out, with comments. PyYAML does all the quoting."""

import sys
from collections.abc import Iterable, Mapping
from textwrap import dedent, indent, wrap

import yaml

from dripgate.config import ConfigError, parse_config
from dripgate.offline.nginx.tree import CommentedEntry, Settings
from dripgate.printing import excerpt

_WIDTH = 100
# These may be long, so they get a line for each entry.
_MULTILINE = ("values", "listen", "servers", "trusted_proxies")


def comment(text: str, margin: int = 0, hang: str = "") -> str:
    start = " " * margin + "# "
    lines = wrap(
        excerpt(text, sys.maxsize),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start + hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "".join(f"{line}\n" for line in lines)


def block(settings: Settings) -> str:
    return "".join(_setting(name, value) for name, value in settings.items())


def config_error_in(settings: Settings) -> str | None:
    """Returns why `check` would refuse these settings, such as a missing certificate, or None."""
    try:
        parse_config(block(settings))
    except ConfigError as error:
        return str(error).splitlines()[0].split(": ", 2)[-1]
    return None


def named_section(title: str, entries: Mapping[str, CommentedEntry]) -> str:
    return _section(
        title,
        (
            (entry, f"{_inline(name)}:\n{indent(block(entry.settings), '  ')}")
            for name, entry in entries.items()
        ),
    )


def listed_section(title: str, entries: Iterable[CommentedEntry]) -> str:
    return _section(
        title, ((each, "- " + indent(block(each.settings), "  ")[2:]) for each in entries)
    )


def _section(title: str, entries: Iterable[tuple[CommentedEntry, str]]) -> str:
    parts = [
        "".join(comment(line, margin=2) for line in entry.comments) + indent(text, "  ")
        for entry, text in entries
    ]
    return f"{title}:\n" + "\n".join(parts) if parts else ""


def _setting(name: str, value: object) -> str:
    if name == "deny" and isinstance(value, list):
        return "deny:\n" + "".join(map(_rule, value))
    if name in _MULTILINE and isinstance(value, dict):
        return f"{name}:\n" + indent(_rows(value), "  ")
    if name in _MULTILINE and isinstance(value, list) and len(_inline(value)) > _WIDTH // 2:
        return f"{name}:\n" + "".join(f"  - {_inline(each)}\n" for each in value)
    return f"{name}: {_inline(value)}\n"


def _rule(entry: CommentedEntry) -> str:
    # The margin is that of a route's rules, so that no comment gets too long there.
    comments = "".join(comment(line, margin=6) for line in entry.comments)
    return indent(f"{dedent(comments)}- {_inline(entry.settings)}\n", "  ")


def _rows(table: dict[str, str]) -> str:
    # For an empty key PyYAML would write `? ''` and the value on a line of its own.
    empty = f"'': {_inline(table[''])}\n" if "" in table else ""
    others = {key: value for key, value in table.items() if key}
    return empty + (_dump(others, flow=False) if others else "")


def _inline(value: object) -> str:
    if isinstance(value, str):
        return _dump([value], flow=False).removeprefix("- ").rstrip("\n")
    return _dump([value], flow=True).rstrip("\n")[1:-1]


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # In double quotes a line break is an escape, so every value keeps to one line.
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump(value: object, flow: bool) -> str:
    return yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=sys.maxsize,
    )
