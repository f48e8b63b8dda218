"""The `jwt` setting.

Keys that are not fetched are read with the configuration, and sent to the workers with it. The
readers of keys are imported late, so that a file without `jwt` loads no cryptography.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from dripgate.config.nodes import Node, Table, Text
from dripgate.config.problems import BadValueError, Problems, one_of
from dripgate.config.section import (
    ANY_SCALAR,
    Listed,
    Read,
    ReportedError,
    Scope,
    Section,
    parsed_by,
    scope_of,
)
from dripgate.config.syntax import parse_template
from dripgate.config.values import parse_path
from dripgate.engine.policy import JwtPolicy
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Phase
from dripgate.tokens.terms import ALGORITHMS, HMAC_ALGORITHMS, TokenKey, TokenTerms

MAX_KEY_FILE_BYTES = 1024 * 1024
KEY_SETTINGS = ("jwks", "secret", "public_key")
BEARER_TOKEN = Template("$bearer_token", (Variable("bearer_token"),))
# PEM, or what lies between its first and last lines, as Keycloak shows a key.
_KEY_TEXT = re.compile(r".*-----BEGIN.*|\s*M[A-Za-z0-9+/=\s]{58,}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class KeySource:
    keys: tuple[TokenKey, ...] = ()
    path: Path | None = None
    url: str | None = field(default=None, repr=False)


def shown_url(url: str) -> str:
    """Leaves out the user and the query, which may be credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _keys(read: Callable[[], tuple[TokenKey, ...]]) -> tuple[TokenKey, ...]:
    from dripgate.tokens.key_formats import UnusableKeyError

    try:
        return read()
    except UnusableKeyError as error:
        raise BadValueError(str(error)) from None


def _read_file(text: str, scope: Scope) -> tuple[Path, bytes]:
    path = parse_path(text, scope.folder)
    scope.before_reading(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_KEY_FILE_BYTES + 1)
    except OSError as error:
        hint = f"Its full path is {path}."
        raise BadValueError(f"cannot be read: {error.strerror}", hint) from None
    if len(data) > MAX_KEY_FILE_BYTES:
        raise BadValueError(f"is larger than {MAX_KEY_FILE_BYTES >> 20} MiB")
    return path, data


def _parse_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in text or not text.isprintable():
        raise BadValueError("is not an https URL or a file's path", secret=True)
    return parts.geturl()


def _parse_jwks(text: str, scope: Scope) -> KeySource:
    from dripgate.tokens.key_formats import UnusableKeyError, read_jwks

    if text.lstrip().startswith("{"):
        raise BadValueError("is not a URL or a file's path; save the JWKS in a file", secret=True)
    if "://" in text:
        return KeySource(url=_parse_url(text.strip()))
    path, data = _read_file(text, scope)
    try:
        keys, faults = read_jwks(data, allows_secrets=True)
    except UnusableKeyError as error:
        raise BadValueError(str(error)) from None
    if faults and not keys:
        raise BadValueError(f"has no key that verifies tokens: the first {faults[0]}")
    return KeySource(keys, path)


def _parse_public_key(text: Text, scope: Scope) -> KeySource:
    from dripgate.tokens.key_formats import keys_in_pem

    if _KEY_TEXT.fullmatch(text):
        # It may be the private key, by mistake.
        text.secret = True
        return KeySource(_keys(lambda: keys_in_pem(text.encode())))
    path, data = _read_file(text, scope)
    return KeySource(_keys(lambda: keys_in_pem(data)), path)


def _parse_secret(text: Text, _: Scope) -> KeySource:
    from dripgate.tokens.key_formats import key_of_secret

    if re.search(r'"kty"\s*:', text):
        raise BadValueError("is a JWK, not a shared secret; save it in a file, and use jwks")
    return KeySource(_keys(lambda: (key_of_secret(text.strip().encode()),)))


def _key_source(parse: Callable[[Text, Scope], KeySource], is_secret: bool = False) -> Read:
    def read(node: Node, scope: Scope) -> KeySource:
        if isinstance(node, Text):
            node.secret |= is_secret
        return scope.parse(node, parse, scope)

    return Read(read, ANY_SCALAR)


def _parse_algorithm(text: str) -> str:
    for name in ALGORITHMS:
        if name.lower() == text.strip().lower():
            return name
    raise BadValueError(f"is not an algorithm that signs tokens; use {one_of(ALGORITHMS)}")


def _parse_party(text: str) -> str:
    if not text.strip():
        raise BadValueError("would match no token; give a name, or leave the setting out")
    return text.strip()


def _read_source(node: Node, scope: Scope) -> Template:
    template = scope.parse(node, parse_template, scope.maps)
    if not template.variables:
        # It may be a token.
        assert isinstance(node, Text)
        node.secret = True
        scope.refuse(node, "has no variable; write one such as $bearer_token or $cookie_session")
    scope.require_known_by(Phase.HEAD, node, template.variables)
    if any(map(scope.reads_claim, template.variables)):
        scope.refuse(node, "reads a claim, which is known only once the token is")
    return template


Parties = Annotated[tuple[Annotated[str, parsed_by(_parse_party)], ...], Listed(least=1)]


class Jwt(Section):
    """How tokens are verified, for `$jwt_CLAIM`."""

    algorithms: Annotated[
        tuple[Annotated[str, parsed_by(_parse_algorithm)], ...], Listed(commas=True, least=1)
    ] = Field(description="The algorithms that the issuer signs with, such as [RS256].")
    jwks: Annotated[KeySource | None, _key_source(_parse_jwks)] = Field(
        None, description="The URL or the file of the issuer's keys."
    )
    secret: Annotated[KeySource | None, _key_source(_parse_secret, is_secret=True)] = Field(
        None, description="The shared secret, for HS256, HS384 or HS512."
    )
    public_key: Annotated[KeySource | None, _key_source(_parse_public_key)] = Field(
        None, description="A public key or a certificate: PEM text, or a file."
    )
    issuer: Parties = Field((), description="What a token's iss must be.")
    audience: Parties = Field((), description="What a token's aud must include.")
    source: Annotated[Template, Read(_read_source, ANY_SCALAR)] = Field(
        BEARER_TOKEN, alias="from", description="Where the token is, such as $cookie_session."
    )

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        given = [name for name in KEY_SETTINGS if table.given(name) is not None]
        if len(given) > 1:
            problems.add_at(table.place, f"it has {' and '.join(given)}. Give only one.")
        elif not given:
            written = [table[key] for key in table if key in KEY_SETTINGS]
            for node in written:
                problems.add(node, "leaves no key to verify tokens with")
            if not written:
                problems.add_at(table.place, f"it has no keys. Give {one_of(KEY_SETTINGS)}.")

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys_fit(
        cls, node: Node, read: ModelWrapValidatorHandler["Jwt"], info: ValidationInfo
    ) -> "Jwt":
        settings = read(node)
        if not (settings.jwks or settings.secret or settings.public_key):
            raise ReportedError
        if fault := settings._misfit():
            scope_of(info).problems.add_at(node.place, fault)
            raise ReportedError
        return settings

    def _misfit(self) -> str | None:
        source = self.key_source
        if source.url:
            if shared := [name for name in self.algorithms if name in HMAC_ALGORITHMS]:
                return f"{shared[0]} needs a secret, which is never taken from a URL. Remove it."
            return None
        fitting = [name for name in ALGORITHMS if any(name in k.algorithms for k in source.keys)]
        unfit = [name for name in self.algorithms if name not in fitting]
        # A JWKS may gain keys for the other algorithms later.
        if not unfit or (self.jwks and len(unfit) < len(self.algorithms)):
            return None
        advice = f"They are for {one_of(fitting)}." if fitting else "None is for signatures."
        return f"none of the keys can verify {unfit[0]}. {advice}"

    @property
    def key_source(self) -> KeySource:
        source = self.jwks or self.secret or self.public_key
        assert source is not None
        return source

    @property
    def policy(self) -> JwtPolicy:
        keys, algorithms = self.key_source, frozenset(self.algorithms)
        terms = TokenTerms(algorithms, self.issuer, self.audience, keys.keys, keys.url)
        return JwtPolicy(terms, self.source)
