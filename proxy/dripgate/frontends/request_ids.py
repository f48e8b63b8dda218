"""The header that carries a request's id: who may set it, and how it returns to the client."""

import re

from dripgate.engine.request import make_request_id
from dripgate.http.native import FieldFilter, field_value, render

# UUIDs, Base64, and the ids of AWS and Google. None of it needs escaping in a header or in JSON.
WELL_FORMED_ID = re.compile(r"[\w.:;=+/@|-]{1,128}", re.ASCII)


class RequestIds:
    __slots__ = ("_line_start", "_lower_name", "_without_id")

    def __init__(self, header: str) -> None:
        self._lower_name = header.lower()
        self._line_start = f"{header}: ".encode()
        self._without_id = FieldFilter([self._lower_name])

    def id_for(self, fields: bytes, is_trusted: bool) -> str:
        """The one that a trusted peer has sent in these fields, or else a new one."""
        if is_trusted:
            # Two of them are joined by a comma, and so are not well formed.
            sent = field_value(fields, self._lower_name)
            if sent is not None and WELL_FORMED_ID.fullmatch(sent):
                return sent
        return make_request_id()

    def with_id(self, fields: bytes, request_id: str) -> bytes:
        """The fields, with this id in place of any that they have."""
        return render((self._without_id.apply(fields), self._line_start, request_id, b"\r\n"))
