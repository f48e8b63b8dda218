"""The access log's configured fields. They read a request that has ended, and never fail it."""

import re
from collections.abc import Callable
from json.encoder import encode_basestring_ascii as _json

from dripgate.engine.policy import Policy, phase_of
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, NotYetKnownError, Request
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Phase, Reader
from dripgate.telemetry.masking import TARGET_VARIABLES, URL_HEADER, masked_in_fields

MAX_VALUE_LENGTH = 512
# Bytes that are not UTF-8, and halves of pairs from JSON. Many readers of JSON refuse them.
SURROGATE = re.compile("[\ud800-\udfff]")

Mask = Callable[[str], str]


class LogFields:
    def __init__(self, policy: Policy, hashed: Mask, masked_target: Mask) -> None:
        self._readers = Readers(policy.maps)
        self._secrets = masked_in_fields(policy)
        self._hashed, self._masked_target = hashed, masked_target
        self._fields = [
            (f",{_json(name)}:", self._parts_of(template))
            for name, template in policy.log_fields.items()
        ]
        self.reads_response = phase_of(policy.log_variables, policy.maps) == Phase.RESPONSE

    def render(self, request: Request | None) -> bytes:
        """Each field, after a comma. `request` is None if none could be read."""
        return "".join([start + _value(parts, request) for start, parts in self._fields]).encode()

    def _parts_of(self, template: Template) -> list[str | Reader]:
        return [self._reader(p.name) if isinstance(p, Variable) else p for p in template.parts]

    def _reader(self, name: str) -> Reader:
        read, hashed, masked_target = (
            self._readers.variable(name),
            self._hashed,
            self._masked_target,
        )
        if name == "args":
            return lambda request: masked_target("/?" + read(request))[2:]
        if name in TARGET_VARIABLES:
            return lambda request: masked_target(read(request))
        if name in self._secrets:
            return lambda request: hashed(read(request))
        if URL_HEADER.fullmatch(name):
            return lambda request: _masked_url(read(request), hashed, masked_target)
        return read


def _masked_url(url: str, hashed: Mask, masked_target: Mask) -> str:
    """A redirect may have a token in its fragment."""
    target, mark, fragment = url.partition("#")
    return masked_target(target) + mark + hashed(fragment)


def _value(parts: list[str | Reader], request: Request | None) -> str:
    """As JSON. It is null if one of its variables is ambiguous or not known."""
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
        elif request is None:
            return "null"
        else:
            try:
                text += part(request)
            except (BadRequestError, NotYetKnownError):
                return "null"
    if len(text) > MAX_VALUE_LENGTH:
        text = text[: MAX_VALUE_LENGTH - 3] + "..."
    return _json(text if text.isascii() else SURROGATE.sub("\ufffd", text))
