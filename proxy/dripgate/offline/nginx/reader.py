"""nginx's files as one tree, with every `include` in its place.

crossplane splits the text and knows what arguments each directive takes. The tree is built here,
since a fragment has no context to check against and the work that includes cause must be bounded.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from crossplane.analyzer import DIRECTIVES, analyze  # type: ignore[import-untyped]
from crossplane.errors import (  # type: ignore[import-untyped]
    NgxParserBaseException,
    NgxParserDirectiveContextError,
)

from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tokens import END, Token, tokens_of
from dripgate.offline.nginx.tree import PASSES, UNFILLED, Directive, NginxError, one_line

MAX_BYTES = 4 << 20
MAX_DIRECTIVES = 100_000
MAX_FILES = 5000
MAX_DEPTH = 32

# These come with nginx, and say nothing about limits or routes.
_STOCK_FILES = re.compile(r"mime\.types|fastcgi\.conf|(fastcgi|scgi|uwsgi)_params|modules(-\w+)?")
_OTHER_PROTOCOLS = ("stream", "mail", "rtmp")
# At the top of a fragment, these need a server around them.
_SERVER_DIRECTIVES = (
    *("location", "listen", "server_name", "limit_except", "try_files"),
    *("return", "rewrite", "if", "break", *PASSES),
)
# nginx refuses these in the wrong block, where the import would overlook them.
_CONTEXT_CHECKED = re.compile(
    r"allow|deny|auth_basic|auth_request|limit_\w+|location|server|map|geo"
)
# No directive has such a name. One without its ";" would swallow the directive after it.
_PLACEHOLDER_NAME = re.compile(r"[$%@<].*|[A-Z_][A-Z_0-9]+")
_TEMPLATE_TAG = re.compile(r"^[^#\n]*?(\{\{|\{%|<%)", re.MULTILINE)
_CONTEXTS = {
    "server": ("http", "server"),
    "location": ("http", "location"),
    "if": ("http", "location", "if"),
    "limit_except": ("http", "location", "limit_except"),
}


def prefix_of(path: Path) -> Path:
    """Returns the folder of nginx.conf, where relative paths start. A site's file is one below."""
    above = Path(os.path.normpath(path.parent / ".."))
    is_above = (above / "nginx.conf").is_file() and not (path.parent / "nginx.conf").is_file()
    return above if is_above else path.parent


def read_configuration(path: Path, report: ImportReport) -> tuple[Directive, list[Directive]]:
    """Returns the `http` block, and what stands outside it. A fragment gets the blocks it lacks."""
    root = Directive("http", [], str(path), 1)
    try:
        _Reader(prefix_of(path), report).read(path, root, depth=0)
    except OSError as error:
        raise NginxError(one_line(f"{path}: cannot be read: {error.strerror}.")) from None
    if not any(child.name in DIRECTIVES for child in root.children):
        raise NginxError(one_line(f"{path}:1: the file has no nginx directives."))
    http, *others = root.own("http") or [root]
    if others:
        raise others[0].error("there is one already")
    if http is not root and (outside := root.own("server", "location", "limit_req_zone")):
        raise outside[0].error("it stands outside the http block; give nginx.conf, not nginx -T")
    beside = [] if http is root else [each for each in root.children if each is not http]
    return _with_a_server(http), beside + http.own(*_OTHER_PROTOCOLS)


def _with_a_server(block: Directive) -> Directive:
    http = Directive("http", [], block.file, block.line)
    server = Directive("server", [], block.file, block.line, http)
    for child in block.children:
        if child.name not in _OTHER_PROTOCOLS:
            child.parent = server if child.name in _SERVER_DIRECTIVES else http
            child.parent.children.append(child)
    if server.children or not block.own("server"):
        http.children.append(server)
    return http


class _Reader:
    def __init__(self, folder: Path, report: ImportReport) -> None:
        self._folder = folder
        self._report = report
        self._open_files: list[Path] = []
        self._bytes = self._directives = self._files = 0

    def read(self, path: Path, parent: Directive, depth: int) -> None:
        text = self._text_of(path)
        self._open_files.append(path.resolve())
        try:
            tokens = tokens_of(text, str(path))
            self._read_block(tokens, str(path), parent, depth, is_whole_file=True)
        except NginxError as error:
            if not (str(error).startswith(f"{path}:") and (tag := _TEMPLATE_TAG.search(text))):
                raise
            line = text.count("\n", 0, tag.end()) + 1
            raise NginxError(one_line(f'{path}:{line}: it has "{tag[1]}". {UNFILLED}')) from None
        self._open_files.pop()

    def _text_of(self, path: Path) -> str:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        self._bytes += len(data)
        self._files += 1
        if self._bytes > MAX_BYTES or self._files > MAX_FILES:
            limits = f"{MAX_BYTES >> 20} MiB or {MAX_FILES:,} files, with what it includes"
            raise NginxError(one_line(f"{path}: the configuration is larger than {limits}."))
        if b"\0" in data:
            raise NginxError(one_line(f"{path}: it is not text in UTF-8; save it as that."))
        return data.decode("utf-8-sig", "replace")

    def _read_block(
        self, tokens: Iterator[Token], file: str, parent: Directive, depth: int, is_whole_file: bool
    ) -> None:
        for name, line, quoted in tokens:
            if not quoted and name == (END if is_whole_file else "}"):
                return
            directive = Directive(name, [], file, line, parent)
            if not quoted and name in ("{", "}", ";", END):
                raise (
                    parent.error('its "}" is missing')
                    if name == END
                    else _unexpected_token(directive)
                )
            self._directives += 1
            if self._directives > MAX_DIRECTIVES or depth > MAX_DEPTH:
                limits = f"{MAX_DIRECTIVES:,} directives or {MAX_DEPTH} levels"
                raise directive.error(f"the configuration has more than {limits}")
            if parent.holds_directives and _PLACEHOLDER_NAME.fullmatch(name):
                raise NginxError(one_line(f"{directive.place}: {name} is no directive. {UNFILLED}"))
            end = _read_arguments(tokens, directive)
            if parent.holds_directives or name == "include":
                _check(directive, parent, end)
            if name == "include":
                self._include(directive, parent, depth + 1)
                continue
            parent.children.append(directive)
            if end == "{":
                self._read_block(tokens, file, directive, depth + 1, is_whole_file=False)

    def _include(self, include: Directive, parent: Directive, depth: int) -> None:
        pattern = self._folder / include.args[0]
        paths = [pattern]
        if copy := self._copy_of(Path(include.args[0])):
            text = f"this reads {pattern}, not the copy at {copy}. For that, make it relative."
            self._report.note(include, text)
        if glob.has_magic(include.args[0]):
            found = glob.glob(include.args[0], root_dir=self._folder)  # noqa: PTH207
            paths = [self._folder / name for name in sorted(found)]
            if not paths and not pattern.parent.is_dir() and not _is_stock(pattern.parent):
                self._report.note(
                    include, f"there is no {pattern.parent}, so its files are missing."
                )
        for path in paths:
            try:
                # Opening a pipe could wait for ever.
                if not path.is_file():
                    raise OSError(0, "there is no such file")
                if path.resolve() in self._open_files:
                    raise include.error(f"{path} includes itself")
                self.read(path, parent, depth)
            except OSError as error:
                if not _is_stock(path):
                    lost = "Any limit or denial in it is missing."
                    self._report.note(include, f"{path} cannot be read: {error.strerror}. {lost}")

    def _copy_of(self, pattern: Path) -> Path | None:
        """Returns the file in a copy of nginx's folder that an absolute path may have meant."""
        if not pattern.is_absolute() or _is_stock(pattern) or _is_stock(pattern.parent):
            return None
        named = pattern.parent if glob.has_magic(pattern.name) else pattern
        copies = (self._folder.joinpath(*named.parts[at:]) for at in range(1, len(named.parts)))
        copy = next(filter(os.path.exists, copies), None)
        return copy if copy and os.path.realpath(copy) != os.path.realpath(named) else None


def _is_stock(path: Path) -> bool:
    return bool(_STOCK_FILES.fullmatch(path.name))


def _unexpected_token(token: Directive) -> NginxError:
    return NginxError(one_line(f'{token.place}: "{token.name}" is not expected here.'))


def _read_arguments(tokens: Iterator[Token], directive: Directive) -> str:
    """Reads a directive's arguments, and returns what ends them: `;` or `{`."""
    for token, _, quoted in tokens:
        if not quoted and token in (";", "{"):
            return token
        if not quoted and token in ("}", END):
            break
        directive.args.append(token)
    raise directive.error('its ";" is missing')


def _check(directive: Directive, parent: Directive, end: str) -> None:
    statement = {"directive": directive.name, "line": directive.line, "args": directive.args}
    if directive.name == "keepalive":
        # Its second parameter is newer than crossplane's table.
        statement["args"] = directive.args[:1]
    context = _CONTEXTS.get(parent.name, ()) if _CONTEXT_CHECKED.fullmatch(directive.name) else ()
    try:
        analyze(directive.file, statement, end, context, check_ctx=bool(context))
    except NgxParserDirectiveContextError:
        raise directive.error(f"nginx does not allow it in the {parent.name} block") from None
    except NgxParserBaseException:
        raise directive.error('its arguments are wrong, or a ";" is missing') from None
    if directive.name == "server" and (parent.name == "upstream") == (end == "{"):
        raise directive.error("it takes a block, except in an upstream")
    if not directive.name.isascii():
        raise directive.error("its name has a character that is not ASCII")
