"""The listener for operators."""

from typing import Annotated

from pydantic import Field

from dripgate.config.addresses import DEFAULT_ADMIN, parse_address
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

    @property
    def bearer(self) -> bytes:
        """The token, or empty. It is stripped, as one from a file often ends in a line break."""
        text = self.token.get_secret_value() if self.token else ""
        return text.strip().encode(errors="surrogateescape")
