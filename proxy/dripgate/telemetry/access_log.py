"""The access log: one line of JSON for each request. Its fields are public."""

import json
import re
from hashlib import blake2b
from json.encoder import encode_basestring_ascii as _json
from string import punctuation
from typing import get_args
from urllib.parse import quote

from dripgate.engine.policy import Policy
from dripgate.engine.request import Request
from dripgate.engine.ticket import Outcome, Ticket
from dripgate.engine.variables import argument_name, argument_value
from dripgate.http.native import render
from dripgate.telemetry.line_writer import LineWriter
from dripgate.telemetry.log_fields import LogFields
from dripgate.telemetry.masking import masks_every_argument, secret_variables

# Masking is slow, so whatever follows this many arguments becomes one hash.
MAX_MASKED_ARGUMENTS = 1000
USER_INFO = re.compile(r"//[^/]*@")
# Of a second, by its milliseconds.
FRACTIONS = [str(ms / 1000).removeprefix("0").encode() for ms in range(1000)]
JSON_OUTCOMES = {each: json.dumps(each).encode() for each in (None, *get_args(Outcome))}


class AccessLog:
    def __init__(self, policy: Policy, writer: LineWriter, secret: bytes) -> None:
        self._writer = writer
        self._masker = masker = Masker(policy, secret)
        self._fields = None
        if policy.log_fields:
            self._fields = LogFields(policy, masker.hashed, masker.masked_target)
        # Whether a request must have its `response` when it is written.
        self.reads_response = self._fields is not None and self._fields.reads_response

    def write(
        self,
        arrived_ms: int,
        ended_ms: int,
        client: str,
        method: str,
        host: str,
        target: str,
        status: int,
        sent_bytes: int,
        ticket: Ticket | None,
        request: Request | None = None,
        request_id: str = "",
    ) -> None:
        """`request` is for the configured fields. `request_id` must hold nothing to escape."""
        outcome, cause, delay_ms, ending = None, None, 0, b"}\n"
        if self._fields is not None:
            ending = self._fields.render(request) + ending
        if request_id:
            ending = render((b',"request_id":"', request_id, b'"', ending))
        if ticket is not None:
            outcome, cause, delay_ms = ticket.outcome, ticket.cause, ticket.delay_ms
            if ticket.queued_ms:
                ending = b',"queued_ms":%d%b' % (ticket.queued_ms, ending)
            if ticket.denials or ticket.costs or ticket.llm_estimate or ticket.ban is not None:
                ending = _optional_fields(ticket) + ending
        if not target.isascii():
            # Bytes that are not UTF-8 have no spelling in JSON.
            target = quote(target, punctuation, errors="surrogateescape")
        # An address, a method and a host have been checked, and hold nothing to escape.
        parts = (
            b'{"time":', arrived_ms // 1000, FRACTIONS[arrived_ms % 1000],
            b',"remote_addr":"', client,
            b'","method":"', method,
            b'","host":"', host,
            b'","uri":', _json(self._masker.masked_target(target)),
            b',"status":', status,
            b',"bytes":', sent_bytes,
            b',"duration_ms":', max(0, ended_ms - arrived_ms),
            b',"limit_status":', JSON_OUTCOMES[outcome],
            b',"zone":', b"null" if cause is None else _json(cause.charge.zone.name),
            b',"delay_ms":', delay_ms,
            ending,
        )  # fmt: skip
        self._writer.write(render(parts))


class Masker:
    """Equal values get equal hashes, for replays."""

    def __init__(self, policy: Policy, secret: bytes) -> None:
        self._secret = secret
        self._secret_variables = secret_variables(policy)
        self._masks_every_argument = masks_every_argument(policy)
        self._masks_any_argument = self._masks_every_argument or any(
            name.startswith("arg_") for name in self._secret_variables
        )

    def masked_target(self, target: str) -> str:
        if target[:1] == "/" and not (self._masks_any_argument and "?" in target):
            return target
        path, mark, args = target.partition("?")
        if not path.startswith("/"):
            path = USER_INFO.sub("//", path)
        pairs = args.split("&", MAX_MASKED_ARGUMENTS) if args else []
        rest = [self.hashed(pairs.pop())] if len(pairs) > MAX_MASKED_ARGUMENTS else []
        return path + mark + "&".join([*map(self._masked_pair, pairs), *rest])

    def _masked_pair(self, pair: str) -> str:
        name, equals, _ = pair.partition("=")
        if self._masks_every_argument and not equals:
            return self.hashed(pair)
        if self._masks_every_argument or f"arg_{argument_name(pair)}" in self._secret_variables:
            return name + equals + self.hashed(argument_value(pair))
        return pair

    def hashed(self, text: str) -> str:
        data = text.encode("utf-8", "surrogatepass")
        return text and blake2b(data, key=self._secret, digest_size=8).hexdigest()


def _optional_fields(ticket: Ticket) -> bytes:
    fields = ""
    # Of several dry runs, the last.
    rules = {"deny_dry_run" if rule.dry_run else "deny": rule.name for rule in ticket.denials}
    for field, name in rules.items():
        fields += f',"{field}":{_json(name)}'
    if ticket.ban is not None:
        fields += f',"ban":{_json(ticket.ban.name)}'
    if ticket.costs:
        fields += f',"costs":{json.dumps(ticket.costs, separators=(",", ":"))}'
    if ticket.llm_estimate:
        fields += f',"llm_estimate":{ticket.llm_estimate}'
    return fields.encode()
