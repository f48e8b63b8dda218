"""A port for a server whose configuration must name it before it starts."""

import socket
from contextlib import contextmanager


@contextmanager
def free_port():
    # Bound and not listening, this keeps the port from others but not from that server.
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
