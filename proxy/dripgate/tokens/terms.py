"""What a token must meet, and the reasons for which one does not."""

from dataclasses import dataclass, field
from enum import StrEnum

HMAC_ALGORITHMS = ("HS256", "HS384", "HS512")
RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
ALGORITHMS = (*HMAC_ALGORITHMS, *RSA_ALGORITHMS, "ES256", "ES384", "ES512", "EdDSA")
MAX_TOKEN_LENGTH = 16 * 1024


@dataclass(frozen=True, slots=True)
class TokenKey:
    kid: str | None
    # Those that its type allows. So no token can have a public key taken for an HMAC secret.
    algorithms: frozenset[str]
    # An HMAC secret, or a public key in DER.
    material: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class TokenTerms:
    algorithms: frozenset[str]
    # Any one will do. If there are none, the claim is not checked.
    issuers: tuple[str, ...]
    audiences: tuple[str, ...]
    # Empty if they are fetched from `jwks_url`.
    keys: tuple[TokenKey, ...]
    jwks_url: str | None = field(repr=False)


class TokenFault(StrEnum):
    """Why a token has no claims, in the order of the checks. The values are public, as labels."""

    TOO_LARGE = "too_large"
    MALFORMED = "malformed"
    ALGORITHM = "algorithm"
    ISSUER = "issuer"
    AUDIENCE = "audience"
    EXPIRED = "expired"
    NOT_YET_VALID = "not_yet_valid"
    NO_KEYS = "no_keys"
    WITHDRAWN_KEY = "withdrawn_key"
    UNKNOWN_KEY = "unknown_key"
    SIGNATURE = "signature"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    TokenFault.TOO_LARGE: f"it is longer than {MAX_TOKEN_LENGTH:,} characters",
    TokenFault.MALFORMED: "it is not a signed JWT",
    TokenFault.ALGORITHM: "its alg is not among the algorithms",
    TokenFault.ISSUER: "its iss is not the issuer",
    TokenFault.AUDIENCE: "its aud is not the audience",
    TokenFault.EXPIRED: "it has expired",
    TokenFault.NOT_YET_VALID: "its nbf is in the future",
    TokenFault.NO_KEYS: "no keys have been fetched",
    TokenFault.WITHDRAWN_KEY: "the issuer has withdrawn its key",
    TokenFault.UNKNOWN_KEY: "no key has its kid and alg",
    TokenFault.SIGNATURE: "its signature is wrong",
}
