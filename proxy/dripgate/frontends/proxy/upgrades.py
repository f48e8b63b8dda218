"""Which protocols a request may switch to."""

from dripgate.http.native import render


def upgrade_lines(protocols: str) -> bytes:
    return render((b"Connection: upgrade\r\nUpgrade: ", protocols, b"\r\n"))
