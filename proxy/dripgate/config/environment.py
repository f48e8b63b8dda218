"""`${env:NAME}` and `${env:NAME:-default}` in values.

Replacement happens after parsing and only once, so a variable can never add YAML structure or
pull in another variable. `$${env:` stands for the text `${env:`.
"""

import os
import re

from dripgate.config.nodes import Text
from dripgate.config.problems import Problems

_REFERENCE = re.compile(
    r"""
      (?P<escaped> \$\$\{env: )
    | \$\$
    | \$\{env: (?P<name> [A-Za-z_]\w* )
        (?: :- (?P<default> (?: [^{}] | \{\w*\} )*+ ) )? \}
    | (?P<malformed> \$\{ \ * (?i:env) \ * [:.] )
    """,
    re.VERBOSE | re.ASCII,
)


def substitute(text: Text, problems: Problems) -> Text:
    if "${" not in text:
        return text
    used: dict[str, None] = {}

    def replacement(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match["malformed"]:
            problems.add(text, "has a broken reference; write ${env:NAME} or ${env:NAME:-default}")
        if name is None:
            return "${env:" if match["escaped"] else match[0]
        # Stripped, because a value that was read from a file often keeps its line ending.
        value = os.environ.get(name, "").strip()
        if default and not value:
            return default
        if default is None and name not in os.environ:
            advice = f"Set it, or give a default: ${{env:{name}:-default}}."
            problems.add_at(text.place, f"the environment variable {name} is not set. {advice}")
            text.reported = True
            return match[0]
        used[name] = None
        text.has_empty_variable |= not value
        return value

    result = text.rewritten(_REFERENCE.sub(replacement, text))
    result.env = tuple(used)
    return result
