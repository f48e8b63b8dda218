"""The registry of built-in variables. To add one, add its entry to `REGISTRY`.

The parser of the configuration, the limiter, `check`, `simulate` and the masking of secrets all
learn of variables from here.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from dripgate.engine.descriptor import Descriptor, entry_name
from dripgate.engine.request import (
    BadRequestError,
    NotYetKnownError,
    Request,
    Response,
    make_request_id,
    percent_decode,
)
from dripgate.tokens.claims import AMBIGUOUS_CLAIMS, NO_CLAIMS, Claims

Reader = Callable[[Request], str]
ValuesReader = Callable[[Request], Sequence[str]]

# The end of a word in a variable's name, as in `http_x_apikey` or `upstream_http_set_cookie`.
LIKE_A_CREDENTIAL = re.compile(
    r"(auth|authorization|assertion|cookie|credentials?|jwt|key|passw(or)?d|secret"
    r"|session(id)?|sig|signature|token)(?![a-z])",
    re.IGNORECASE,
)


class Phase(IntEnum):
    """When a variable's value is known."""

    HEAD = 0
    BODY = 1
    RESPONSE = 2


@dataclass(frozen=True, slots=True)
class BuiltIn:
    """One variable or, if `name` ends in `_`, a family such as `$http_NAME`.

    It has `read` or `read_all`, or both if its value may be a list. Each takes the name of the
    family's member, and returns a reader.
    """

    name: str
    read: Callable[[str], Reader] | None = None
    # For a variable that a request may carry more than once.
    read_all: Callable[[str], ValuesReader] | None = None
    phase: Phase = Phase.HEAD
    # A client can make up new values without end.
    is_client_text: bool = False
    # It may be a credential, so labels, logs and `check` do not show it.
    is_secret: bool = False
    # Members that `check` may show all the same.
    public_members: tuple[str, ...] = ()
    may_be_empty: bool = False
    # From a member's name, the request header that it is read from, in lower case.
    header: Callable[[str], str] | None = None
    # It follows from the address and the target, which every access log has.
    is_in_every_log: bool = False
    # A map of the same name takes its place, so that adding a variable breaks no configuration.
    yields_to_maps: bool = True

    @property
    def is_family(self) -> bool:
        return self.name.endswith("_")

    @property
    def has_lists(self) -> bool:
        return self.read is not None and self.read_all is not None

    def member(self, variable: str) -> str:
        return variable.removeprefix(self.name)

    def is_hidden(self, variable: str) -> bool:
        """Whether what it is compared with must not be shown."""
        return self.is_secret and self.member(variable) not in self.public_members


def argument_name(pair: str) -> str:
    """The name in `name=value`, as `$arg_NAME` knows it."""
    return _decoded(pair.partition("=")[0]).lower()


def argument_value(pair: str) -> str:
    return _decoded(pair.partition("=")[2])


def _decoded(text: str) -> str:
    return percent_decode(text.replace("+", " "))


def _arguments(wanted: str) -> ValuesReader:
    # One search for every spelling of the name, as a query may have tens of thousands of others.
    name = "".join(
        [f"(?:{re.escape(each)}|%{ord(each):02x}|%{ord(each.upper()):02x})" for each in wanted]
    )
    find_values = re.compile(f"&(?>{name})(?:=|(?![^&]))([^&]*)", re.I | re.ASCII).findall
    return lambda request: [_decoded(value) for value in find_values("&" + request.args)]


def _header_name(member: str) -> str:
    return member.replace("_", "-")


def _headers(member: str) -> ValuesReader:
    name = _header_name(member)
    return lambda request: request.headers.getall(name, ())


def _cookie(member: str) -> Reader:
    wanted = member.lower()

    def read(request: Request) -> str:
        # The first, as in nginx: browsers do send one name twice, the most specific first.
        for line in request.headers.getall("cookie", ()):
            for pair in line.split(";"):
                name, _, value = pair.partition("=")
                if name.strip().lower() == wanted and value.strip():
                    return value.strip()
        return ""

    return read


def _bearer_tokens(_: str) -> ValuesReader:
    def token_of(credentials: str) -> str:
        # Backends differ on what may follow the token, so none of it makes another key.
        words = credentials.split(maxsplit=2)
        return words[1] if len(words) > 1 and words[0].lower() == "bearer" else ""

    return lambda request: [token_of(each) for each in request.headers.getall("authorization", ())]


def _request_id(request: Request) -> str:
    if not request.id:
        request.id = make_request_id()
    return request.id


def _claims(request: Request) -> Claims:
    claims = request.claims
    if claims is AMBIGUOUS_CLAIMS:
        raise BadRequestError("the request has two different tokens")
    return NO_CLAIMS if claims is None else claims


def _claim(member: str) -> Reader:
    return lambda request: _claims(request).texts.get(member, "")


def _claim_members(member: str) -> ValuesReader:
    return lambda request: _claims(request).members.get(member, ())


def _in_body(variable: str) -> ValuesReader:
    def read(request: Request) -> Sequence[str]:
        if request.body is None:
            raise NotYetKnownError
        return request.body.get(variable, ())

    return read


def _descriptor_entries(member: str) -> ValuesReader:
    name = entry_name(member)

    def read(request: Request) -> Sequence[str]:
        told = request.headers
        return told.entries.get(name, ()) if isinstance(told, Descriptor) else ()

    return read


def _response(request: Request) -> Response:
    if request.response is None:
        raise NotYetKnownError
    return request.response


def _response_headers(member: str) -> ValuesReader:
    name = _header_name(member)
    return lambda request: _response(request).headers.getall(name, ())


def _usage(name: str, field: str) -> BuiltIn:
    def read(request: Request) -> str:
        if (usage := _response(request).usage) is None:
            raise NotYetKnownError
        return str(getattr(usage, field))

    return BuiltIn(name, _single(read), phase=Phase.RESPONSE)


def _single(read: Reader) -> Callable[[str], Reader]:
    return lambda _: read


_OF_THE_FIRST_RELEASE = (
    BuiltIn("remote_addr", _single(lambda request: request.address.text), is_in_every_log=True),
    BuiltIn(
        "host", _single(lambda request: request.host or request.server_name), is_client_text=True
    ),
    BuiltIn("server_name", _single(lambda request: request.server_name), is_in_every_log=True),
    BuiltIn("scheme", _single(lambda request: request.scheme)),
    BuiltIn("request_method", _single(lambda request: request.method.upper())),
    BuiltIn("uri", _single(lambda request: request.uri), is_client_text=True, is_in_every_log=True),
    BuiltIn(
        "request_uri",
        _single(lambda request: request.target),
        is_client_text=True,
        is_secret=True,
        is_in_every_log=True,
    ),
    BuiltIn(
        "args",
        _single(lambda request: request.args),
        is_client_text=True,
        is_secret=True,
        may_be_empty=True,
        is_in_every_log=True,
    ),
    BuiltIn(
        "arg_",
        read_all=_arguments,
        is_client_text=True,
        is_secret=True,
        may_be_empty=True,
        is_in_every_log=True,
    ),
    BuiltIn(
        "http_",
        read_all=_headers,
        is_client_text=True,
        is_secret=True,
        public_members=("user_agent", "origin", "content_type", "traceparent"),
        may_be_empty=True,
        header=_header_name,
    ),
    BuiltIn(
        "cookie_",
        _cookie,
        is_client_text=True,
        is_secret=True,
        may_be_empty=True,
        header=lambda _: "cookie",
    ),
)
BODY_FIELDS = BuiltIn(
    "body_",
    read_all=lambda member: _in_body(f"body_{member}"),
    phase=Phase.BODY,
    is_client_text=True,
    is_secret=True,
    public_members=("model", "stream"),
    may_be_empty=True,
)
CLAIMS = BuiltIn("jwt_", _claim, _claim_members, may_be_empty=True)
DESCRIPTOR_ENTRIES = BuiltIn(
    "descriptor_", read_all=_descriptor_entries, is_client_text=True, may_be_empty=True
)
SECRET_ENTRIES = replace(DESCRIPTOR_ENTRIES, is_secret=True)
LLM_ESTIMATE = BuiltIn(
    "llm_estimate", read_all=lambda _: _in_body("llm_estimate"), phase=Phase.BODY
)
LLM_USAGE = (
    _usage("llm_tokens", "total_tokens"),
    _usage("llm_input_tokens", "input_tokens"),
    _usage("llm_output_tokens", "output_tokens"),
)
REGISTRY = (
    *(replace(each, yields_to_maps=False) for each in _OF_THE_FIRST_RELEASE),
    BuiltIn(
        "bearer_token",
        read_all=_bearer_tokens,
        is_client_text=True,
        is_secret=True,
        may_be_empty=True,
        header=lambda _: "authorization",
    ),
    BuiltIn("request_id", _single(_request_id)),
    CLAIMS,
    BODY_FIELDS,
    LLM_ESTIMATE,
    BuiltIn(
        "status",
        _single(lambda request: str(_response(request).status)),
        phase=Phase.RESPONSE,
        is_in_every_log=True,
    ),
    BuiltIn("upstream_http_", read_all=_response_headers, phase=Phase.RESPONSE, may_be_empty=True),
    *LLM_USAGE,
    DESCRIPTOR_ENTRIES,
)
# Other spellings, as nginx has them.
ALIASES = {"binary_remote_addr": "remote_addr"}

_BY_NAME = {each.name: each for each in REGISTRY if not each.is_family}
FAMILIES = tuple(each for each in REGISTRY if each.is_family)


def find_built_in(variable: str) -> BuiltIn | None:
    if found := _BY_NAME.get(ALIASES.get(variable, variable)):
        return found
    in_family = (each for each in FAMILIES if variable.startswith(each.name))
    found = next((each for each in in_family if each.member(variable)), None)
    if found is DESCRIPTOR_ENTRIES and _is_secret_entry(found.member(variable)):
        return SECRET_ENTRIES
    return found


def _is_secret_entry(name: str) -> bool:
    """A header or a path may hold a credential, whatever its name."""
    return name == "path" or name.startswith("http_") or bool(LIKE_A_CREDENTIAL.search(name))


def is_reserved(name: str) -> bool:
    """Whether no map may have this name."""
    return (found := find_built_in(name)) is not None and not found.yields_to_maps


def built_in(variable: str) -> BuiltIn:
    """For a name that the configuration has accepted."""
    if not (found := find_built_in(variable)):
        raise LookupError(f"${variable} is not a built-in variable")
    return found


def header_behind(variable: str) -> str | None:
    """The request header that a built-in variable is read from, if any."""
    found = built_in(variable)
    return found.header(found.member(variable)) if found.header else None
