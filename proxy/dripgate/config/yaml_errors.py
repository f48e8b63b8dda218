"""The YAML parser's errors, put in terms of what was typed and how to fix it.

The line itself is never repeated, because it may hold a secret.
"""

import re

import yaml
from yaml.reader import ReaderError

# What a line that does not parse may look like, and the advice for it. The first match is given.
_BAD_SPACING = [
    (r"^[ -]*\xa0|^[ \w$-]*:\xa0", "This line has a no-break space; retype it as a plain space."),
    (r"^ *[a-z_$]+:(?!//)\S", "Put a space after the colon."),
]
_ADVICE = [
    *_BAD_SPACING,
    (r"^ *(- *)?\t", "This line is indented with a tab; YAML allows only spaces."),
    (r"^```", "Remove the ``` lines; they are Markdown, not part of the file."),
    (r"(^|[\s\[,])\*[.:]", 'Put quotes around a value that starts with *: "*.example.com".'),
    (r"(^|[\s\[,])\[[\da-fA-F:.]*\]:\d", 'Put quotes around an IPv6 address: "[::]:8080".'),
    (r"[\[{,] *([^\s:]+: +)?[^\s\"']*\$\{", 'Inside [ ] or { }, put quotes around "${env:NAME}".'),
    (r'"[^"]*\\[^"\\nt]', "Use single quotes around a value with backslashes: '~ \\.php$'."),
    (r"[\[{,:] *~", "Put single quotes around a regular expression: '~^/v[12]/'."),
    (r"(: +|- +)[@%`]", "Put quotes around a value that starts with @, % or `."),
    (r"^[^\[{]*: +[^\s\"'\[{].*:( |$)", "Put quotes around a value that has a colon and a space."),
    (r"[;{]\s*$", "This is not YAML: write name: value, and indent in place of braces."),
]
_MAX_EXAMINED_LENGTH = 500


def explain(error: yaml.YAMLError, data: bytes) -> tuple[int, str]:
    """Returns the line that is at fault, and a message about it."""
    if isinstance(error, ReaderError):
        line = data.count(b"\n", 0, error.position) + 1
        return line, f"this is not UTF-8 text ({error.reason}). Save the file as UTF-8."
    assert isinstance(error, yaml.MarkedYAMLError)

    # The parser gives up at the problem, but the fault is often where its context began.
    suspects = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark] or [1]
    lines = dict(enumerate(data.splitlines(), start=1))
    # Bad spacing after a colon is often noticed only at the next setting.
    earlier = (
        n for n in range(suspects[0] - 1, 0, -1) if lines.get(n, b"").strip()[:1] not in b"#"
    )
    for line in [*suspects, next(earlier, 0)]:
        typed = lines.get(line, b"")[:_MAX_EXAMINED_LENGTH].decode(errors="replace")
        for looks_like, advice in _ADVICE if line in suspects else _BAD_SPACING:
            if re.search(looks_like, typed):
                return line, f"not valid YAML. {advice}"
    context = f" {error.context} that starts on line {suspects[-1]}" if error.context else ""
    advice = "Check the indentation, and that quotes and brackets are closed."
    return suspects[0], f"not valid YAML: {error.problem}{context}. {advice}"
