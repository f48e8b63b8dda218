"""Certificates.

They are read with the configuration and sent to the workers with it. So a bad one is reported with
its line, and a worker that starts later serves the same ones, whatever is on the disk by then.
"""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationInfo, model_validator

from dripgate.config.nodes import Node
from dripgate.config.problems import BadValueError
from dripgate.config.section import Read, ReportedError, Scope, Section, scope_of
from dripgate.config.values import FilePath, parse_path
from dripgate.tls import client_context

# A system's whole bundle of roots is about 200 KiB.
MAX_PEM_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class PemFile:
    path: Path
    contents: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                contents = file.read(MAX_PEM_BYTES + 1)
        except OSError as error:
            raise BadValueError(f"cannot be read: {error.strerror}") from None
        if len(contents) > MAX_PEM_BYTES:
            raise BadValueError("is over 4 MiB, which is too large for a PEM file")
        return cls(path, contents)

    @contextmanager
    def copy(self) -> Iterator[str]:
        """Yields the path of a private, unnamed copy, as `ssl` loads only files."""
        in_memory = hasattr(os, "memfd_create")
        with os.fdopen(os.memfd_create("pem"), "r+b") if in_memory else TemporaryFile() as file:
            file.write(self.contents)
            file.seek(0)
            yield f"/dev/fd/{file.fileno()}"


def _parse_ca_file(text: str, folder: Path) -> PemFile:
    file = PemFile.read(parse_path(text, folder))
    try:
        with file.copy() as path:
            client_context(path)
    except ssl.SSLError:
        raise BadValueError("holds no certificate in PEM form") from None
    return file


def _read_ca_file(node: Node, scope: Scope) -> PemFile:
    return scope.parse(node, _parse_ca_file, scope.folder)


Authorities = Annotated[PemFile, Read(_read_ca_file, {"type": "string"})]


class ListenerTls(Section):
    """A listener's certificate and key."""

    cert: FilePath = Field(description="A PEM file with the certificate, then its chain.")
    key: FilePath = Field(description="A PEM file with the private key, with no passphrase.")

    _files: list[PemFile] = PrivateAttr(default_factory=list)

    @property
    def key_and_chain(self) -> tuple[bytes, bytes]:
        return self._files[1].contents, self._files[0].contents

    @property
    def has_key_for_grpc(self) -> bool:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            key = load_pem_private_key(self._files[1].contents, password=None)
        except (UnsupportedAlgorithm, ValueError):
            return False
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
        return isinstance(key, rsa.RSAPrivateKey)

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["http/1.1"])
        with self._files[0].copy() as cert, self._files[1].copy() as key:
            # With no password given, OpenSSL would stop to ask for one on the terminal.
            context.load_cert_chain(cert, key, password="")
        return context

    def _load(self) -> str | None:
        """Loads the certificate and the key. Returns what is wrong with them, or None."""
        for path in (self.cert, self.key):
            try:
                self._files.append(PemFile.read(path))
            except BadValueError as error:
                return f"{path} {error.reason}"
        try:
            self.context()
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                return f"{self.key} is not the key of {self.cert}"
            if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
                return f"{self.cert} has a key or a signature that is too weak"
            reason = "are not a certificate and its key in PEM form, with no passphrase"
            return f"{self.cert} and {self.key} {reason}"
        return None

    @model_validator(mode="wrap")
    @classmethod
    def _check_it_loads(
        cls, node: Node, read: ModelWrapValidatorHandler["ListenerTls"], info: ValidationInfo
    ) -> "ListenerTls":
        settings = read(node)
        if fault := settings._load():
            scope_of(info).problems.add_at(node.place, f"{fault}.")
            raise ReportedError
        return settings
