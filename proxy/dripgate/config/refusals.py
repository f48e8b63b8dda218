"""What clients are told about limits."""

import re
from typing import Annotated, Literal

from pydantic import Field

from dripgate.config.problems import BadValueError, did_you_mean
from dripgate.config.section import Listed, Section, parsed_by
from dripgate.config.values import parse_choice, parse_header_value

ANY_ORIGIN = "*"
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _parse_style(text: str) -> str:
    word = text.strip().lower()
    styles = ["ietf", "openai", "x-ratelimit", "none"]
    return "none" if word in ("off", "no", "false") else parse_choice(word, "a style", styles)


def _parse_origin(text: str) -> str:
    """Returns an origin as browsers send it: in lower case, with no default port or slash."""
    text = text.strip().lower()
    if text == ANY_ORIGIN:
        return text
    if not (match := _ORIGIN.fullmatch(text)):
        raise BadValueError(
            'is not an origin; write https://app.example.com, with no path, or "*" for all',
            did_you_mean(f"https://{text}" if _ORIGIN.fullmatch(f"https://{text}") else None),
        )
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS.get(scheme) else port}"


Origin = Annotated[str, parsed_by(_parse_origin)]
HeaderStyle = Annotated[Literal["ietf", "openai", "x-ratelimit", "none"], parsed_by(_parse_style)]


class Refusal(Section):
    """A body for refusals, in place of the problem details."""

    body: Annotated[str, parsed_by(str)] = Field(description="Text, sent as UTF-8.")
    content_type: Annotated[str, parsed_by(parse_header_value)] = Field(
        "text/plain; charset=utf-8", description="The body's media type."
    )


class Cors(Section):
    """Lets scripts on other origins read refusals."""

    origins: Annotated[
        tuple[Annotated[str, parsed_by(_parse_origin)], ...], Listed(commas=True)
    ] = Field((), description="A list, such as [https://app.example.com].")
