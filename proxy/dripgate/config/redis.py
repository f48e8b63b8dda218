"""The Redis that a fleet shares. Its URLs may hold passwords, so no message repeats one."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import Field

from dripgate.config.nodes import Node, Table, Text
from dripgate.config.problems import BadValueError, Problems, one_of
from dripgate.config.section import ANY_SCALAR, Listed, Read, Scope, Section, parsed_by
from dripgate.config.values import DurationMs, Secret, parse_choice
from dripgate.sockets import SocketAddress
from dripgate.stores.redis.settings import RedisSettings, RedisUrl, SentinelMaster

DEFAULT_PORT = 6379
SENTINEL_PORT = 26379
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_CHECKS = ("ssl_cert_reqs", "ssl_check_hostname")
_OPTIONS = ("db", "username", "password", *_TLS_FILES, *_TLS_CHECKS)
_TOPOLOGIES = ("url", "cluster", "sentinel")


def parse_redis_url(text: str, folder: Path, default_port: int) -> RedisUrl:
    # A # would end the host, and make one out of the start of a password.
    text = text.strip().replace("#", "%23")
    try:
        parts = urlsplit(text if "://" in text else f"redis://{text}")
        options = dict(parse_qsl(parts.query, strict_parsing=True))
        is_unix = parts.scheme == "unix"
        db = int(options.get("db") or ("" if is_unix else parts.path.strip("/")) or 0)
        port = default_port if parts.port is None else parts.port
        # In unix://run/redis.sock, `run` is a host, and the path would be /redis.sock.
        has_address = parts.path and not parts.hostname if is_unix else parts.hostname and port
        is_valid = db >= 0 and has_address
    except ValueError:
        is_valid = False
    if not is_valid or parts.scheme not in ("redis", "rediss", "unix"):
        raise BadValueError(
            "is not a Redis URL; write redis://[user:password@]host:6379/0, rediss://… for TLS or "
            "unix:///path, with any / ? or % in the password percent-encoded"
        )
    if options.keys() - set(_OPTIONS):
        raise BadValueError(f"has an unknown option; use {one_of(list(_OPTIONS))}")
    if parts.scheme != "rediss" and options.keys() & {*_TLS_FILES, *_TLS_CHECKS}:
        raise BadValueError("has ssl_ options but would not use TLS; start it with rediss://")
    return RedisUrl(
        Path(unquote(parts.path)) if is_unix else SocketAddress(parts.hostname or "", port),
        db,
        unquote(parts.username or "") or options.get("username"),
        unquote(parts.password or "") or options.get("password"),
        _tls_options(options, folder) if parts.scheme == "rediss" else None,
    )


def _tls_options(options: dict[str, str], folder: Path) -> tuple[tuple[str, str | bool], ...]:
    found: dict[str, str | bool] = {}
    for name in options.keys() & set(_TLS_FILES):
        if not (folder / options[name]).is_file():
            raise BadValueError(f"has an {name} that is not a file")
        found[name] = str(folder / options[name])
    _check_tls_files(*(folder / options[name] if name in options else None for name in _TLS_FILES))
    verifies = options.get("ssl_cert_reqs", "").lower() != "none"
    found["ssl_cert_reqs"] = "required" if verifies else "none"
    checks_name = options.get("ssl_check_hostname", "").lower() not in ("false", "no", "0")
    found["ssl_check_hostname"] = verifies and checks_name
    return tuple(sorted(found.items()))


def _check_tls_files(ca: Path | None, cert: Path | None, key: Path | None) -> None:
    """Checks that the TLS files load.

    redis-py reads them only as it connects, where a bad one would look like an outage.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError:
        raise BadValueError(
            "has an ssl_ca_certs that holds no certificate in PEM form, or cannot be read"
        ) from None
    try:
        if cert or key:
            context.load_cert_chain(cert or "", key, password="")
    except OSError:
        raise BadValueError(
            "needs ssl_certfile and ssl_keyfile to be a certificate and its key, readable, "
            "in PEM form and with no passphrase"
        ) from None


def _url(default_port: int, *, allows_unix: bool = False, has_databases: bool = True) -> Read:
    def read(node: Node, scope: Scope) -> RedisUrl:
        if isinstance(node, Text):
            node.secret = True
        url = scope.parse(node, parse_redis_url, scope.folder, default_port)
        if isinstance(url.address, Path) and not allows_unix:
            scope.refuse(node, "is a Unix socket, which only url can be; write redis://host:port")
        if url.db and not has_databases:
            scope.refuse(node, "names a database, and a Cluster has only 0; use prefix instead")
        return url

    return Read(read, ANY_SCALAR)


def _parse_prefix(text: str) -> str:
    if not re.fullmatch(r"[\w.:-]{1,64}", text, re.ASCII):
        raise BadValueError("is not a prefix; use up to 64 letters, digits, _, ., : and -")
    return str(text)


class Sentinel(Section):
    """Sentinels that know the current master."""

    servers: Annotated[
        tuple[Annotated[RedisUrl, _url(SENTINEL_PORT)], ...], Listed(commas=True, least=1)
    ] = Field(description="The sentinels' URLs.")
    master: Annotated[str, parsed_by(str)] = Field(description="The master's name.")
    username: Annotated[str | None, parsed_by(str)] = Field(
        None, description="For the master, if it differs from the first sentinel's."
    )
    password: Secret | None = Field(
        None, description="For the master, if it differs from the first sentinel's."
    )


class Redis(Section):
    """A Redis or Valkey, alone, behind Sentinel or as a Cluster."""

    shorthand = "url"

    url: Annotated[RedisUrl | None, _url(DEFAULT_PORT, allows_unix=True)] = Field(
        None, description="One server, such as redis://redis:6379/0."
    )
    cluster: Annotated[
        tuple[Annotated[RedisUrl, _url(DEFAULT_PORT, has_databases=False)], ...],
        Listed(commas=True),
    ] = Field((), description="Some of a Cluster's nodes.")
    sentinel: Sentinel | None = Field(None, description="Sentinels, and their master's name.")
    prefix: Annotated[str, parsed_by(_parse_prefix)] = Field(
        "dripgate", description="What every key starts with."
    )
    secret: Secret | None = Field(None, description="Keys the hashes; the same on every node.")
    timeout_ms: DurationMs = Field(100, alias="timeout", description="For one call.")
    lease_ms: DurationMs = Field(
        10_000, alias="lease", description="How long a dead node's concurrency slots stay taken."
    )
    on_failure: Annotated[
        Literal["local", "open", "closed"],
        parsed_by(parse_choice, "a policy", ["local", "open", "closed"]),
    ] = Field("local", description="What decides while Redis does not: local, open or closed.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        # A URL may hold a password even under the wrong setting.
        for node in table.values():
            if isinstance(node, Text) and "://" in node:
                node.secret = True
        given = [name for name in _TOPOLOGIES if table.given(name) is not None]
        if len(given) > 1 or not any(Text(name) in table for name in _TOPOLOGIES):
            problems.add_at(table.place, "give exactly one of url, cluster and sentinel.")

    @property
    def urls(self) -> tuple[RedisUrl, ...]:
        return (self.url,) if self.url else self.sentinel.servers if self.sentinel else self.cluster

    def plain(self) -> RedisSettings:
        master = None
        if sentinel := self.sentinel:
            password = sentinel.password.get_secret_value() if sentinel.password else None
            master = SentinelMaster(sentinel.master, sentinel.username, password)
        return RedisSettings(
            self.urls,
            bool(self.cluster),
            master,
            self.prefix,
            self.secret.get_secret_value().encode() if self.secret else b"",
            self.timeout_ms,
            self.lease_ms,
            self.on_failure,
        )
