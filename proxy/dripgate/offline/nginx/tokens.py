"""Splits one file into tokens with crossplane, and corrects where that differs from nginx."""

import re
from collections.abc import Iterator
from tempfile import NamedTemporaryFile

import crossplane  # type: ignore[import-untyped]
from crossplane.errors import NgxParserBaseException  # type: ignore[import-untyped]

from dripgate.offline.nginx.tree import NginxError, one_line

# The last token. crossplane stops silently inside an open quote, and then it is missing.
END = "\0"
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"}
_LUA_START = re.compile(r"#.*|(?P<start>_by_lua_block\s*(?:\$\w+\s*)?\{)")
# Strings and comments are matched so that no brace inside them counts.
_LUA_TOKEN = re.compile(
    r"""(?:--)?\[(=*)\[.*?(?:\]\1\]|\Z) | --[^\n]* | (["'])(?:\\.|[^\\\n])*?(?:\2|\n) | [{}]""",
    re.VERBOSE | re.DOTALL,
)

# Its text, its line, and whether it was in quotes.
Token = tuple[str, int, bool]


def tokens_of(text: str, file: str) -> Iterator[Token]:
    """Returns the tokens of `text`, which must hold no NUL."""
    # crossplane joins `${name}` to the next word.
    text = re.sub(r"\$\{(\w+)\}", "$\0\\1\0", _without_lua(text))
    line = 1
    tokens: list[Token] = []
    with NamedTemporaryFile("w", encoding="utf-8") as copy:
        copy.write(f"{text}\n{END}\n")
        copy.flush()
        try:
            for token, line, quoted in crossplane.lex(copy.name):
                if quoted or not token.startswith("#"):
                    tokens.append((_unescape(token), line, quoted))
        except NgxParserBaseException as error:
            # For a block that is left open, the caller can say which.
            if not tokens or tokens[-1][0] != END:
                raise NginxError(one_line(f"{file}:{error.lineno}: {error.strerror}.")) from None
    if not tokens or tokens[-1][0] != END:
        raise NginxError(one_line(f"{file}:{line}: a quote or Lua block here is never closed."))
    return iter(tokens)


def _without_lua(text: str) -> str:
    """Empties Lua blocks. crossplane would take the quote in `[[it's]]` for a string's start."""
    kept, copied_to, at = [], 0, 0
    while found := _LUA_START.search(text, at):
        at = found.end()
        if found["start"]:
            at = _end_of_lua(text, found.end())
            kept += [text[copied_to : found.end()], "\n" * text.count("\n", found.end(), at)]
            copied_to = at
    return "".join(kept) + text[copied_to:]


def _end_of_lua(text: str, start: int) -> int:
    depth = 1
    for token in _LUA_TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.start()
    return len(text)


def _unescape(token: str) -> str:
    token = re.sub(r"\0(\w+)\0", r"{\1}", token)
    return re.sub(r"""\\(["'\\trn])""", lambda found: _ESCAPES.get(found[1], found[1]), token)
