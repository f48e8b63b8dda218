"""The local socket by which `dripgate reload` reaches a proxy whose file is too broken to read.

Such a file gives no admin address. The socket is named after the file, and carries no data: a
connection has the proxy try the file, and is closed once the result is recorded.
"""

import socket
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def socket_name(path: Path) -> bytes:
    """An abstract name, the same however the path is spelt and whether or not the file exists."""
    folder = path.parent.stat()
    identity = ascii((folder.st_dev, folder.st_ino, path.name))
    return b"\0dripgate-" + sha256(identity.encode()).hexdigest().encode()


def report_broken_file(path: Path, timeout_s: float) -> None:
    """Does nothing if no proxy on this machine runs that file."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        connection.connect(socket_name(path))
        connection.recv(1)
