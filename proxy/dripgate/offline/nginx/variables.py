"""Text with variables, and the `map` and `geo` blocks behind them.

A block is translated when something reads its variable, so those used only in logs are skipped.
"""

import re
from collections.abc import Collection

from dripgate.config.maps import MAX_MAP_CHAIN
from dripgate.config.problems import BadValueError
from dripgate.config.regex import compile_regex
from dripgate.config.syntax import parse_pattern
from dripgate.engine.patterns import LiteralPattern, captures_of
from dripgate.engine.variables import Phase, find_built_in, is_reserved
from dripgate.offline.nginx.geo import geo_table
from dripgate.offline.nginx.ranges import check_address_pattern
from dripgate.offline.nginx.regexes import escaped, regex_pattern
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import CommentedEntry, Directive, UntranslatableError, unique_name

# A regex is tried on every request, and a literal costs one look-up however many there are.
MAX_LITERALS_AS_REGEXES = 100

_REFERENCE = re.compile(r"\$(?:\{(\w+)\}|([0-9]|\w+))?", re.ASCII)
_BINARY_ADDRESS = re.compile(r"\$\{?binary_remote_addr\}?", re.IGNORECASE)
# These may also overwrite a map's result.
_ASSIGNMENT = re.compile(r"set|set_by_lua\w*|js_set|js_var|perl_set|auth_request_set")
_SYNONYMS = {
    "binary_remote_addr": "remote_addr",
    "content_length": "http_content_length",
    "content_type": "http_content_type",
    "document_uri": "uri",
    "query_string": "args",
}
# dripgate normalises the case of a literal that is compared with one of these.
_CASELESS = ("$request_method", "$host", "$scheme", "$remote_addr")

Values = dict[str, str]


class VariableTranslator:
    def __init__(self, http: Directive, report: ImportReport) -> None:
        self.maps: dict[str, CommentedEntry] = {}
        self._report = report
        self._blocks = {
            block.args[-1].removeprefix("$").lower(): block for block in http.own("map", "geo")
        }
        self._assigned = {
            each.args[0].removeprefix("$").lower(): each
            for each in http.walk()
            if each.args and _ASSIGNMENT.fullmatch(each.name)
        }
        # For each map, the texts in it that have variables.
        self._map_inputs: dict[str, str] = {}
        self._pending: list[str] = []
        self._failed: set[str] = set()
        self._fixed_results: dict[str, set[str]] = {}

    def template(self, text: str, captures: Collection[str] = ()) -> str:
        """Translates text with variables. Raises UntranslatableError for an unsupported one."""

        def translate(found: re.Match[str]) -> str:
            if not (name := (found[1] or found[2] or "").lower()):
                return "$$"
            name = name if name in captures else self._variable(name)
            needs_braces = re.match(r"[\w-]", text[found.end() : found.end() + 1])
            return f"${{{name}}}" if needs_braces else f"${name}"

        return _REFERENCE.sub(translate, text)

    def inputs_of(self, template: str) -> set[str]:
        """Returns the variables that a translated text reads, also through maps."""
        found: set[str] = set()
        texts = [template]
        while texts:
            names = {braced or bare for braced, bare in _REFERENCE.findall(texts.pop())} - found
            found |= names
            texts += [self._map_inputs[name] for name in names & self._map_inputs.keys()]
        return found

    def add_map(self, wanted: str, entry: CommentedEntry) -> str:
        """Adds a map that nginx does not have, and returns its variable."""
        name = unique_name(wanted, {*self.maps, *self._blocks})
        self.maps[name] = entry
        return f"${name}"

    def _variable(self, name: str) -> str:
        if by := self._assigned.get(name):
            raise UntranslatableError(f"${name} comes from {by.name} at {by.place}")
        if name in self._blocks:
            return self._map(name)
        if is_reserved(name := _SYNONYMS.get(name, name)) or name == "request_id":
            return name
        found = find_built_in(name)
        if name == "body_bytes_sent" or (found and found.phase == Phase.RESPONSE):
            raise UntranslatableError(f"${name} is known only after the response")
        raise UntranslatableError(f"dripgate has no ${name}")

    def _map(self, name: str) -> str:
        is_free = re.fullmatch(r"[a-z_]\w{0,63}", name) and not is_reserved(name)
        own_name = name if is_free else f"map_{name[:60]}"
        if own_name not in self.maps and name not in self._failed:
            if name in self._pending or len(self._pending) == MAX_MAP_CHAIN:
                raise UntranslatableError(f"${name} reads itself, or ends too long a chain")
            block = self._blocks[name]
            self._pending.append(name)
            try:
                self.maps[own_name] = self._entry(block, own_name)
                self._report.carry(block)
            except UntranslatableError as error:
                self._failed.add(name)
                self._report.note(block, f"${name} is left out, as {error}.")
            self._pending.pop()
        if name in self._failed:
            raise UntranslatableError(f"${name} is left out")
        return own_name

    def _entry(self, block: Directive, name: str) -> CommentedEntry:
        source = self.template(block.args[0]) if len(block.args) == 2 else "$remote_addr"
        entry = CommentedEntry({"from": source}, [block.place])
        if block.name == "geo":
            default, values = geo_table(block, source, self._report)
        else:
            default, values = self._table(block, source, entry)
        if values and _BINARY_ADDRESS.fullmatch(block.args[0]):
            raise UntranslatableError("it matches an address's bytes, and dripgate has its text")
        if default:
            entry.settings["default"] = default
        if values:
            entry.settings["values"] = values
        with_variables = {result for result in (default, *values.values()) if "$" in result}
        self._map_inputs[name] = " ".join([source, *with_variables])
        if not with_variables:
            self._fixed_results[f"${name}"] = {default, *values.values()}
        return entry

    def _table(self, block: Directive, source: str, entry: CommentedEntry) -> tuple[str, Values]:
        default = ""
        literals: Values = {}
        wildcards: Values = {}
        regexes: Values = {}
        for row in block.children:
            if row.name in ("hostnames", "volatile") and not row.args:
                continue
            if len(row.args) != 1:
                raise block.error(f"line {row.line} is not a pattern and its result")
            check_address_pattern(row.name, source)
            if row.name == "default":
                default = self.template(row.args[0])
            elif row.name.startswith("~"):
                modifier = "~*" if row.name.startswith("~*") else "~"
                pattern = regex_pattern(row.name.removeprefix(modifier), modifier == "~*")
                result = self.template(row.args[0], captures_of(parse_pattern(pattern)))
                regexes.setdefault(pattern, result)
            elif block.own("hostnames") and re.search(r"^\*?\.|\.\*$", row.name):
                wildcards[row.name] = self.template(row.args[0])
            else:
                literals.setdefault(row.name.removeprefix("\\"), self.template(row.args[0]))

        # nginx tries no regex on an empty value.
        if any(_matches_empty_text(pattern) for pattern in regexes):
            literals.setdefault("", default)
        values = self._literals(block, literals, source, entry)
        for pattern, result in [*_wildcard_patterns(wildcards), *regexes.items()]:
            values.setdefault(pattern, result)
        return default, values

    def _literals(
        self, block: Directive, literals: Values, source: str, entry: CommentedEntry
    ) -> Values:
        """Translates a map's literals. nginx ignores their case, and dripgate does not."""
        cased = {text for text in literals if self._case_matters(text, source)}
        if len(cased) > MAX_LITERALS_AS_REGEXES:
            self._report.note(block, "its literals now match only in the case that they have here.")
            cased = set()
        elif cased:
            entry.comments.append("nginx's literals ignore case, so these are regexes.")
        values: Values = {}
        for text, result in literals.items():
            values.setdefault(
                _exact_regex(text) if text in cased else _literal(text, source), result
            )
        return values

    def _case_matters(self, literal: str, source: str) -> bool:
        if source in self._fixed_results:
            others = self._fixed_results[source] - {literal}
            return literal.lower() in map(str.lower, others)
        return source not in _CASELESS and literal.lower() != literal.upper()


def _exact_regex(text: str) -> str:
    return rf"~*^{escaped(text)}\z"


def _literal(text: str, source: str) -> str:
    try:
        pattern = parse_pattern(text, source.removeprefix("$"))
    except BadValueError:
        return _exact_regex(text)
    is_itself = isinstance(pattern, LiteralPattern) and pattern.text.lower() == text.lower()
    return pattern.text if is_itself else _exact_regex(text)


def _matches_empty_text(pattern: str) -> bool:
    return bool(compile_regex(pattern[1:].removeprefix("*"), ignore_case=False).search(""))


def _wildcard_patterns(wildcards: Values) -> list[tuple[str, str]]:
    """Returns regexes in nginx's order: leading wildcards, then trailing ones, longest first."""

    def as_regex(name: str) -> str:
        if name.endswith(".*"):
            return f"~*^{escaped(name[:-1])}."
        start = r"\." if name.startswith("*") else r"(^|\.)"
        return rf"~*{start}{escaped(name.lstrip('*.'))}\.?\z"

    ordered = sorted(wildcards, key=lambda name: (name.endswith("*"), -name.count(".")))
    return [(as_regex(name), wildcards[name]) for name in ordered]
