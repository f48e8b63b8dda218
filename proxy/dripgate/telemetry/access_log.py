"""The access log: one line of JSON for each request. Its fields are public."""

import json
import re
from hashlib import blake2b

from dripgate.engine.policy import Policy
from dripgate.engine.ticket import Ticket
from dripgate.engine.variables import argument_name, argument_value
from dripgate.telemetry.line_writer import LineWriter
from dripgate.telemetry.masking import masks_every_argument, secret_variables

USER_INFO = re.compile(r"//[^/]*@")

_to_json = json.JSONEncoder(separators=(",", ":")).encode


class AccessLog:
    def __init__(self, policy: Policy, writer: LineWriter, secret: bytes) -> None:
        self._writer = writer
        self._secret = secret
        self._secret_variables = secret_variables(policy)
        self._masks_every_argument = masks_every_argument(policy)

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
    ) -> None:
        line = {
            "time": arrived_ms / 1000,
            "remote_addr": client,
            "method": method,
            "host": host,
            "uri": self._masked(target),
            "status": status,
            "bytes": sent_bytes,
            "duration_ms": ended_ms - arrived_ms,
            "limit_status": ticket.outcome if ticket else None,
            "zone": ticket.cause.charge.zone.name if ticket and ticket.cause else None,
            "delay_ms": ticket.delay_ms if ticket else 0,
        }
        self._writer.write(_to_json(line) + "\n")

    def _masked(self, target: str) -> str:
        """Equal values get equal hashes, for replays."""
        path, mark, args = target.partition("?")
        if not path.startswith("/"):
            path = USER_INFO.sub("//", path)
        return path + mark + "&".join(map(self._masked_pair, args.split("&") if args else ()))

    def _masked_pair(self, pair: str) -> str:
        name, equals, _ = pair.partition("=")
        if self._masks_every_argument and not equals:
            return self._hashed(pair)
        if self._masks_every_argument or f"arg_{argument_name(pair)}" in self._secret_variables:
            return name + equals + self._hashed(argument_value(pair))
        return pair

    def _hashed(self, text: str) -> str:
        data = text.encode("utf-8", "surrogateescape")
        return text and blake2b(data, key=self._secret, digest_size=8).hexdigest()
