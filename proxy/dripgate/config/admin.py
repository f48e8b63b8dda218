"""The listener for operators."""

from typing import Annotated

from pydantic import Field

from dripgate.config.addresses import DEFAULT_ADMIN, parse_address
from dripgate.config.nodes import Table, Text
from dripgate.config.problems import Problems
from dripgate.config.section import Section, parsed_by
from dripgate.config.values import Secret
from dripgate.sockets import SocketAddress


class Admin(Section):
    """Where operators connect. It is never the public port."""

    shorthand = "listen"

    listen: Annotated[SocketAddress, parsed_by(parse_address)] = Field(
        DEFAULT_ADMIN, description="An address, such as 127.0.0.1:9090."
    )
    token: Secret | None = Field(None, description="The bearer token that requests must carry.")
    read_token: Secret | None = Field(
        None, description="A bearer token for only the routes that change nothing."
    )

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        token, node = table.given("token"), table.given("read_token")
        if not (isinstance(node, Text) and node.strip()):
            return
        if token is None or (isinstance(token, Text) and not token.strip()):
            advice = "Without one, anybody on this machine may change anything."
            problems.add_at(node.place, f"it needs a token beside it. {advice}")
        elif isinstance(token, Text) and token.strip() == node.strip():
            problems.add_at(node.place, "it is the same as token. Give it another value.")

    @property
    def bearer(self) -> bytes:
        return _bytes_of(self.token)

    @property
    def read_bearer(self) -> bytes:
        return _bytes_of(self.read_token)


def _bytes_of(token: Secret | None) -> bytes:
    """Empty for none. It is stripped, as one from a file often ends in a line break."""
    text = token.get_secret_value() if token else ""
    return text.strip().encode(errors="surrogateescape")
