"""The small languages inside values: text with variables, patterns and locations.

They are nginx's. What is well formed but could never match is refused here, because a limit that
never applies looks just like one that works.
"""

import re
from collections.abc import Collection
from urllib.parse import unquote

from dripgate.config.addresses import parse_host, parse_network
from dripgate.config.problems import BadValueError, closest, did_you_mean, one_of
from dripgate.config.regex import compile_regex
from dripgate.engine.patterns import LiteralPattern, Pattern, RangePattern, RegexPattern
from dripgate.engine.routing import Location
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import ALIASES, FAMILIES, REGISTRY, find_built_in

_FAMILY_PREFIXES = tuple(family.name for family in FAMILIES)
_REFERENCE = re.compile(r"\$(?:(\$)|\{([\w.-]+|(?i:jwt_)[^\s{}$]+)\}|([0-9]|\w+))?", re.ASCII)
_BRACKETED_FIELD = re.compile(r"\$\{body_[\w.-]+\[", re.IGNORECASE)


def parse_template(text: str, defined: Collection[str] = ()) -> Template:
    """Parses text with variables. `defined` names the maps and captures that it may also use."""
    parts: list[str | Variable] = []
    literal, position = "", 0
    for match in _REFERENCE.finditer(text):
        dollar, braced, bare = match.groups()
        literal += text[position : match.start()] + (dollar or "")
        position = match.end()
        if dollar:
            continue
        if not (braced or bare):
            if _BRACKETED_FIELD.match(text, match.start()):
                raise BadValueError("has a field with brackets; write it as ${body_user.email}")
            raise BadValueError("has a $ with no variable; write $name or ${name}, or $$ for a $")
        variable = _variable(braced or bare, defined)
        if bare and variable.name.startswith(_FAMILY_PREFIXES) and variable.name not in defined:
            _refuse_cut_name(variable.name, text[position : position + 2])
        parts += [literal, variable]
        literal = ""
    parts.append(literal + text[position:])
    return Template(str(text), tuple(part for part in parts if part))


def parse_variable(text: str, defined: Collection[str] = ()) -> Variable:
    match parse_template(text.strip(), defined).parts:
        case (Variable() as variable,):
            return variable
    hint = did_you_mean(closest(f"${text}", _variable_names(defined)))
    raise BadValueError("is not one variable, such as $request_method", hint)


def _variable(written: str, defined: Collection[str]) -> Variable:
    name = ALIASES.get(written.lower(), written.lower())
    if name.startswith("cookie_"):
        name = "cookie_" + written[len("cookie_") :]
    elif name.startswith("jwt_") and name not in defined:
        name = "jwt_" + written[len("jwt_") :]
    elif name.startswith(("http_", "upstream_http_")):
        name = name.replace("-", "_")
    if name == "body_bytes_sent" and name not in defined:
        raise BadValueError("has nginx's count of the bytes sent, which dripgate does not have")
    if name in defined or find_built_in(name):
        return Variable(name)

    family, _, member = name.partition("_")
    near_family = member and closest(f"{family}_", _FAMILY_PREFIXES)
    meant = (
        _response_variable_for(name)
        or closest(f"${name}", _variable_names(defined))
        or (near_family and f"${near_family}{member}")
    )
    known = [*_variable_names(()), *(f"${family}NAME" for family in _FAMILY_PREFIXES), "a map"]
    raise BadValueError(f"has an unknown variable; use {one_of(known)}", did_you_mean(meant))


def _response_variable_for(name: str) -> str | None:
    """Returns what stands here for one of nginx's other variables of the response."""
    if name.startswith("sent_http_"):
        return f"$upstream_{name.removeprefix('sent_')}"
    return "$status" if name == "upstream_status" else None


def _variable_names(defined: Collection[str]) -> list[str]:
    singles = (each.name for each in REGISTRY if not each.is_family)
    return [f"${name}" for name in (*singles, *defined)]


def _refuse_cut_name(name: str, after_name: str) -> None:
    if name.startswith("body_") and re.fullmatch(r"[.\[]\w", after_name):
        raise BadValueError("has a nested field with no braces; write it as ${body_user.email}")
    if name.startswith("jwt_") and re.fullmatch(r"[.:-][A-Za-z]|:/", after_name):
        raise BadValueError(
            "has a claim whose end is unclear; write ${jwt_org.id} or ${jwt_cognito:groups} for a "
            "name with punctuation, or ${jwt_sub}:text for text after a claim"
        )
    # nginx reads $http_x-api-key as the header X and some text: one bucket for everybody.
    if re.fullmatch(r"-[A-Za-z]", after_name):
        raise BadValueError(
            "has a name that ends at a hyphen; write $http_x_api_key for the header X-Api-Key, "
            "${cookie_a-b} for a name with a hyphen, or ${arg_a}-b for text after a variable"
        )


_LOOKS_LIKE_RANGE = re.compile(r"([0-9]+(\.[0-9]+){3}|([0-9A-Fa-f]*:){2,}[0-9A-Fa-f.]*)/[0-9.]*")


def parse_pattern(text: str, subject: str | None = None) -> Pattern:
    """Parses a pattern. `subject` is the built-in variable that it is compared with, if any."""
    text = str(text)
    if text.startswith("~"):
        modifier = "~*" if text.startswith("~*") else "~"
        source = text.removeprefix(modifier).lstrip()
        return RegexPattern(text, compile_regex(source, modifier == "~*"))
    if text.startswith("\\"):
        return LiteralPattern(text[1:])
    if re.match(r"\$[A-Za-z_{]", text):
        raise BadValueError(
            "is a pattern, and patterns hold no variables; "
            "write ${env:NAME} for the environment, or start with \\ for literal text"
        )
    if subject == "status" and re.fullmatch(r"[1-5](xx|XX)", text):
        return RegexPattern(text, compile_regex(f"^{text[0]}..$", False))
    if _LOOKS_LIKE_RANGE.fullmatch(text) or (subject == "remote_addr" and "/" in text):
        return RangePattern(text, parse_network(text))
    return LiteralPattern(text and _normalize_literal(text, subject))


def _normalize_literal(literal: str, subject: str | None) -> str:
    match subject:
        case "remote_addr":
            return str(parse_network(literal).network_address)
        case "request_method":
            if not re.fullmatch(r"[A-Za-z_-]+", literal):
                raise BadValueError("is not one method; write POST, or a list: [GET, HEAD]")
            return literal.upper()
        case "host":
            if "*" in literal:
                meant = f"~{re.escape(literal.rpartition('*')[2])}$"
                reason = "is compared literally; for a wildcard write a regex"
                raise BadValueError(reason, did_you_mean(meant))
            return parse_host(literal)
        case "uri" if unquote(literal) != literal:
            reason = "is encoded, but $uri is decoded"
            raise BadValueError(reason, did_you_mean(unquote(literal)))
        case "status" if not re.fullmatch(r"[1-5][0-9][0-9]", literal):
            raise BadValueError("is not one status; write 404, 4xx, or a list: [401, 403]")
        case "scheme":
            if literal.lower() not in ("http", "https"):
                raise BadValueError("is not a scheme; write http or https")
            return literal.lower()
    return literal


def parse_location(text: str) -> Location:
    text = text.strip()
    modifier = next((sign for sign in ("=", "^~", "~*", "~") if text.startswith(sign)), "")
    path = text.removeprefix(modifier).lstrip()
    text = f"{modifier} {path}".lstrip()
    if modifier.startswith("~"):
        return Location(text, "regex", path, compile_regex(path, modifier == "~*"))
    _check_can_match(path)
    if modifier == "=":
        return Location(text, "exact", path)
    return Location(text, "priority_prefix" if modifier else "prefix", path)


def _check_can_match(path: str) -> None:
    if not path.startswith("/"):
        raise BadValueError(
            "is not a path; write /prefix, = /exact, ^~ /prefix, ~ regex or ~* regex",
            did_you_mean(f"/{path}" if path[:1].isalnum() else f"~ {path}" if path else None),
        )
    if "?" in path:
        raise BadValueError("has a query, but routes match only the path; use when: {$arg_NAME: x}")
    if "*" in path:
        raise BadValueError("has a *, which is no wildcard here; write a /prefix/ or a ~ regex")
    if unquote(path) != path:
        raise BadValueError(
            "is encoded, but paths are matched decoded", did_you_mean(unquote(path))
        )
    if re.search(r"/\.{0,2}/", path):
        raise BadValueError("cannot match: //, /./ and /../ are resolved first, so leave them out")
