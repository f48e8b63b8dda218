"""Makes one pattern of a file of them. A line means what the same text does in the YAML."""

import re
from socket import AF_INET, AF_INET6, inet_pton

from dripgate.config.addresses import parse_network
from dripgate.config.list_files import MAX_LINE_LENGTH, ListFile, check_text, read_list_file
from dripgate.config.nodes import Table
from dripgate.config.problems import BadValueError
from dripgate.config.section import ReportedError, Scope
from dripgate.config.syntax import parse_pattern
from dripgate.engine.address import IPV4_MAPPED, Network
from dripgate.engine.pattern_list import PatternListBuilder
from dripgate.engine.patterns import FilePattern, RangePattern, RegexPattern
from dripgate.engine.regex import Regex
from dripgate.engine.regex_syntax import splits_a_character
from dripgate.engine.variables import built_in

MAX_PATTERNS = 1_000_000
MAX_REGEXES = 10_000
MAX_REGEX_CHARACTERS = 300_000
# Text can be made so that each of these has to be tried.
MAX_REPEATING_REGEXES = 1000
# Those that RE2 cannot run are tried one by one on every request.
MAX_SEPARATE_REGEXES = 100
MAX_BAD_LINES = 5

# After an address, lists put a count of reports, a comment, or both.
_ADDRESS_LINE = re.compile(r"([0-9A-Fa-f:.]++)(?:/([0-9]{1,3}))?(?:\s++[0-9]+)?\s*+(?:[#;].*)?")
# A spreadsheet's row, or a list that is joined by semicolons.
_NEXT_FIELD = re.compile(r"[^#;]*+;\s*+([0-9A-Fa-f:./]++)\s*+(?:;|$)")
# Other text, such as a user agent, may hold `;` and `#`. There a comment needs a `#` on its own.
_COMMENT = re.compile(r"\s#(?:\s|$)")
_MAY_BE_COMMENT = re.compile(r"\s(?:#|;\s)")
# As a spreadsheet saves text that has a comma, or as it is pasted from YAML or JSON.
_QUOTED = re.compile(r"""(?:- +)?(["']).+\1,?""")


def read_pattern_file(table: Table, subject: str | None, scope: Scope) -> FilePattern:
    """`subject` is the built-in variable that the patterns are compared with, if any."""
    file = read_list_file(table, scope)
    key = file.path, subject
    if key not in scope.pattern_files:
        # It stays None if the file has problems, which are then reported once.
        scope.pattern_files[key] = None
        scope.pattern_files[key] = _PatternFileReader(file, subject, scope).read()
    if (pattern := scope.pattern_files[key]) is None:
        raise ReportedError
    return pattern


class _PatternFileReader:
    def __init__(self, file: ListFile, subject: str | None, scope: Scope) -> None:
        self._file, self._subject, self._scope = file, subject, scope
        self._is_secret = subject is None or built_in(subject).is_hidden(subject)
        self._builder = PatternListBuilder()
        self._repeating_regexes = self._separate_regexes = 0
        self._warned: set[str] = set()

    def read(self) -> FilePattern:
        count = self._count_within_limits()
        self._add_lines()
        if not count:
            name = self._file.node(1, self._file.name)
            self._scope.problems.warn(name, "lists no pattern, so it matches nothing")
        try:
            patterns = self._builder.build()
        except ValueError:
            message = "the regexes are too large together. Use fewer, or smaller counts in {n,m}."
            self._file.refuse(self._scope, 1, message)
        amount = "1 pattern" if count == 1 else f"{count:,} patterns"
        return FilePattern(f"the {amount} in {self._file.name}", patterns)

    def _count_within_limits(self) -> int:
        """A quick first pass, so that too large a list is refused before any of it is parsed."""
        count = regexes = regex_characters = 0
        for count, (number, line) in enumerate(self._file.entries(), 1):
            if count > MAX_PATTERNS:
                self._refuse_over(number, f"{MAX_PATTERNS:,} patterns")
            if line[0] == "~":
                regexes += 1
                regex_characters += len(_without_comment(line))
                if regexes > MAX_REGEXES:
                    self._refuse_over(number, f"{MAX_REGEXES:,} regexes")
                if regex_characters > MAX_REGEX_CHARACTERS:
                    self._refuse_over(number, f"{MAX_REGEX_CHARACTERS:,} characters of regexes")
        return count

    def _add_lines(self) -> None:
        bad_lines = 0
        for number, line in self._file.entries():
            if len(line) <= MAX_LINE_LENGTH and (found := _plain_range(line)):
                self._builder.add_range(*found)
                if ";" in line and (field := _NEXT_FIELD.match(line)) and _plain_range(field[1]):
                    reason = 'is only its first address, as ";" starts a comment; give one a line'
                    self._warn(number, line, reason)
                continue
            try:
                self._add(number, line)
            except BadValueError as error:
                node = self._file.node(number, line, secret=self._is_secret)
                self._scope.problems.add(node, error.reason, error.hint)
                bad_lines += 1
                if bad_lines == MAX_BAD_LINES:
                    break
        if bad_lines:
            raise ReportedError

    def _add(self, number: int, line: str) -> None:
        text = _without_comment(line)
        check_text(text)
        if self._subject == "remote_addr" and text[0] != "~":
            self._add_network(parse_network(re.sub(r"[#;].*", "", text)))
            return
        match parse_pattern("" if text == '""' else text, self._subject):
            case RangePattern(network=network):
                self._add_network(network)
            case RegexPattern(regex=regex):
                self._add_regex(number, line, regex)
            case literal:
                self._builder.add_literal(literal.text)
        if text[0] != "\\" and _MAY_BE_COMMENT.search(text):
            self._warn(number, line, 'is all one pattern; only " # " starts a comment after text')
        if _QUOTED.fullmatch(text):
            self._warn(number, line, "matches only with its quotes; drop them, or start with a \\")

    def _add_network(self, network: Network) -> None:
        number = int(network.network_address)
        self._builder.add_range(number, network.max_prefixlen, network.prefixlen)

    def _add_regex(self, number: int, line: str, regex: Regex) -> None:
        self._builder.add_regex(regex)
        self._repeating_regexes += not regex.is_simple
        self._separate_regexes += regex.for_re2 is None
        if self._repeating_regexes > MAX_REPEATING_REGEXES:
            kind = "regexes with a repeat or over four choices"
            self._refuse_over(number, f"{MAX_REPEATING_REGEXES:,} {kind}")
        if self._separate_regexes > MAX_SEPARATE_REGEXES:
            kind = "regexes with a lookaround, a backreference or the like"
            self._refuse_over(number, f"{MAX_SEPARATE_REGEXES} {kind}")
        if not regex.is_linear:
            reason = "has to backtrack, so text made for the purpose could stall a worker"
            self._warn(number, line, reason)
        if not regex.source.isascii() and splits_a_character(regex.source):
            reason = "matches bytes, so put each character beyond ASCII in a group: (?:é|è)+"
            self._warn(number, line, reason)

    def _warn(self, number: int, line: str, reason: str) -> None:
        """Only the first line of a file gets each warning."""
        if reason not in self._warned:
            self._warned.add(reason)
            node = self._file.node(number, line, secret=self._is_secret)
            self._scope.problems.warn(node, reason)

    def _refuse_over(self, number: int, limit: str) -> None:
        self._file.refuse(self._scope, number, f"the file is over the limit of {limit}.")


def _without_comment(line: str) -> str:
    if "#" in line and line[0] != "\\" and (comment := _COMMENT.search(line)):
        return line[: comment.start()].rstrip() or line
    return line


def _plain_range(line: str) -> tuple[int, int, int] | None:
    """Returns the number, width and prefix length of an address or a range in the usual spelling.

    `parse_network` gives the same answer, but would take several times as long over a large list.
    """
    if not (found := _ADDRESS_LINE.fullmatch(line)):
        return None
    address, written_prefix = found.groups()
    try:
        packed = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
    except OSError:
        return None
    bits = len(packed) * 8
    prefix = int(written_prefix) if written_prefix else bits
    if prefix > bits:
        return None
    if prefix >= 96 and packed.startswith(IPV4_MAPPED):
        return int.from_bytes(packed[12:]), 32, prefix - 96
    return int.from_bytes(packed), bits, prefix
