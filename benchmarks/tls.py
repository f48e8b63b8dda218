"""The certificate, protocol and cipher that every proxy serves TLS with."""

import socket
import ssl
from functools import cache
from pathlib import Path

import trustme

from benchmarks import require
from benchmarks.processes import HOST, START_TIMEOUT_S

# dripgate has no setting for either. These are OpenSSL's first choice, so wrk's too.
PROTOCOL = "TLSv1.3"
CIPHER = "TLS_AES_256_GCM_SHA384"


@cache
def _issued() -> tuple[trustme.CA, trustme.LeafCert]:
    authority = trustme.CA()
    return authority, authority.issue_cert(HOST)


def write_certificate(directory: Path) -> Path:
    """One file, with the key and the certificate."""
    path = directory / "server.pem"
    _issued()[1].private_key_and_cert_chain_pem.write_to_path(path)
    return path


def client_context() -> ssl.SSLContext:
    """It trusts that certificate alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _issued()[0].configure_trust(context)
    return context


def check_handshake(port: int) -> None:
    with (
        socket.create_connection((HOST, port), START_TIMEOUT_S) as plain,
        client_context().wrap_socket(plain, server_hostname=HOST) as connection,
    ):
        cipher = connection.cipher()
        agreed = (connection.version(), cipher and cipher[0])
    require(agreed == (PROTOCOL, CIPHER), f"expected {PROTOCOL} with {CIPHER}, got {agreed}")
