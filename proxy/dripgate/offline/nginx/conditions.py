"""The `when` and `unless` of a deny rule, and how an `if` becomes them."""

import re
from dataclasses import dataclass, field, replace

from dripgate.config.problems import BadValueError
from dripgate.config.syntax import parse_pattern
from dripgate.engine.patterns import LiteralPattern, PatternTable
from dripgate.offline.nginx.ranges import check_address_pattern
from dripgate.offline.nginx.regexes import escaped, regex_pattern
from dripgate.offline.nginx.tree import Directive, Settings, UntranslatableError
from dripgate.offline.nginx.variables import VariableTranslator

_METHOD = "$request_method"
_VARIABLE = re.compile(r"\$\w+", re.ASCII)
_FALSE_VALUES = ["", "0"]


@dataclass(frozen=True)
class RequestFilter:
    """Selects requests. With neither part, it selects all."""

    when: dict[str, list[str]] = field(default_factory=dict)
    unless: dict[str, list[str]] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return {name: part for name, part in (("when", self.when), ("unless", self.unless)) if part}

    def reads(self, name: str, variables: VariableTranslator) -> bool:
        """Returns whether it depends on this variable, also through a map."""
        return name in variables.inputs_of(" ".join([*self.when, *self.unless]))

    def except_methods(self, methods: list[str]) -> "RequestFilter":
        exempt = [*self.unless.get(_METHOD, []), *methods]
        return replace(self, unless={**self.unless, _METHOD: exempt})

    def only_methods(self, methods: list[str]) -> "RequestFilter | None":
        """Returns None if that leaves no request."""
        if patterns := self.when.get(_METHOD):
            table = PatternTable([(parse_pattern(each), True) for each in patterns])
            methods = [method for method in methods if table.find(method, None)]
        return replace(self, when={**self.when, _METHOD: methods}) if methods else None


EVERYBODY = RequestFilter()


def condition_of(branch: Directive, variables: VariableTranslator) -> RequestFilter:
    """Translates the condition of an `if`. Raises UntranslatableError if no rule can say it."""
    match _words_of(branch):
        case [test, _] if test.startswith(("-", "!-")):
            raise UntranslatableError("dripgate looks for no files")
        case [subject, *_] if subject.startswith("$") and not _VARIABLE.fullmatch(subject):
            raise UntranslatableError("a variable's name has only letters, digits and _")
        case [subject] if subject.startswith("$"):
            is_negated, variable = True, variables.template(subject)
            patterns = [_exactly(value, variable) for value in _FALSE_VALUES]
        case [subject, "=" | "!=" as operator, value] if subject.startswith("$"):
            if "$" in value:
                raise UntranslatableError("a rule cannot compare two variables")
            is_negated, variable = operator == "!=", variables.template(subject)
            check_address_pattern(value, variable)
            patterns = [_exactly(value, variable)]
        case [subject, "~" | "~*" | "!~" | "!~*" as operator, source] if subject.startswith("$"):
            patterns = [regex_pattern(source, ignore_case=operator.endswith("*"))]
            is_negated, variable = operator.startswith("!"), variables.template(subject)
            check_address_pattern(source, variable)
        case _:
            raise branch.error("its condition is not one that nginx has")
    return (
        RequestFilter(unless={variable: patterns})
        if is_negated
        else RequestFilter({variable: patterns})
    )


def _words_of(branch: Directive) -> list[str]:
    """Returns the condition without its parentheses, each of which may be a word of its own."""
    words = list(branch.args)
    if not (words[0].startswith("(") and words[-1].endswith(")")):
        raise branch.error("its condition needs parentheses")
    words[:1] = filter(None, [words[0][1:]])
    words[-1:] = filter(None, [words[-1][:-1]])
    return words


def _exactly(text: str, variable: str) -> str:
    """Returns a pattern for this text alone. Unlike a map, an `if` minds the case."""
    try:
        is_literal = parse_pattern(text, variable.removeprefix("$")) == LiteralPattern(text)
    except BadValueError:
        is_literal = False
    return text if is_literal else rf"~^{escaped(text)}\z"
