"""Verifies a token. The cheap checks come first, and the signature last.

PyJWT checks signatures. Its `decode` is not used, as that reads the system's clock and checks the
signature first. Of a token's header only `alg` and `kid` count, and they only choose among the
configured algorithms and keys.
"""

import json
import re
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.serialization import load_der_public_key
from jwt import get_algorithm_by_name
from jwt.utils import base64url_decode, base64url_encode

from dripgate.tokens.terms import (
    HMAC_ALGORITHMS,
    MAX_TOKEN_LENGTH,
    TokenFault,
    TokenKey,
    TokenTerms,
)

# For a token that names no key, or a `kid` that several keys have.
MAX_KEYS_TRIED = 8
# Beyond any date, and within 64 bits as milliseconds.
FOREVER_S = 10**15
# Many issuers set `nbf` to the moment of issue, by a clock that may be ahead of ours.
NBF_LEEWAY_MS = 60_000

_COMPACT_FORM = re.compile(r"([A-Za-z0-9_-]++)\.([A-Za-z0-9_-]++)\.([A-Za-z0-9_-]*+)")


class ParsedToken(NamedTuple):
    algorithm: str
    kid: str | None
    payload: dict[str, Any]
    expires_ms: int
    signed: bytes
    signature: bytes


class Verifier:
    def __init__(self, terms: TokenTerms) -> None:
        self._terms = terms
        self._algorithms = {name: get_algorithm_by_name(name) for name in terms.algorithms}
        self.keys: tuple[TokenKey, ...] = ()
        # Those of the last withdrawal.
        self._withdrawn_kids: set[str] = set()
        self.use_keys(terms.keys)

    def use_keys(self, keys: tuple[TokenKey, ...]) -> None:
        if withdrawn := {key.kid for key in self.keys if key.kid} - {key.kid for key in keys}:
            self._withdrawn_kids = withdrawn
        self.keys = keys
        # By algorithm: each key's id, and the key as PyJWT takes it.
        self._loaded: dict[str, list[tuple[str | None, Any]]] = {n: [] for n in self._algorithms}
        for key in keys:
            is_secret = not key.algorithms.isdisjoint(HMAC_ALGORITHMS)
            for name in key.algorithms & self._terms.algorithms:
                loaded = key.material if is_secret else load_der_public_key(key.material)
                self._loaded[name].append((key.kid, loaded))

    def verify(self, token: str, now_ms: int) -> ParsedToken | TokenFault:
        parsed = self.screen(token, now_ms)
        if isinstance(parsed, TokenFault):
            return parsed
        if not self.keys:
            return TokenFault.NO_KEYS
        if not (keys := self._keys_for(parsed)):
            is_withdrawn = parsed.kid in self._withdrawn_kids
            return TokenFault.WITHDRAWN_KEY if is_withdrawn else TokenFault.UNKNOWN_KEY
        algorithm = self._algorithms[parsed.algorithm]
        if any(algorithm.verify(parsed.signed, key, parsed.signature) for key in keys):
            return parsed
        return TokenFault.SIGNATURE

    def screen(self, token: str, now_ms: int) -> ParsedToken | TokenFault:
        """Makes every check that needs no key. What it returns is not yet to be trusted."""
        if len(token) > MAX_TOKEN_LENGTH:
            return TokenFault.TOO_LARGE
        if not (parts := _COMPACT_FORM.fullmatch(token)):
            return TokenFault.MALFORMED
        try:
            header = _json_object(parts[1])
            algorithm, kid = header.get("alg"), header.get("kid")
            if not (isinstance(algorithm, str) and algorithm in self._algorithms):
                return TokenFault.ALGORITHM
            payload, signature = _json_object(parts[2]), base64url_decode(parts[3])
            expires_ms = _time_ms(payload.get("exp", FOREVER_S))
            not_before_ms = _time_ms(payload.get("nbf", 0)) - NBF_LEEWAY_MS
        except (ValueError, RecursionError):
            return TokenFault.MALFORMED
        # Spare bits in a signature's last character would give one token many spellings.
        is_canonical = base64url_encode(signature).decode() == parts[3]
        # `crit` names extensions that a verifier must understand, and we know none.
        if "crit" in header or not (is_canonical and isinstance(kid, str | None)):
            return TokenFault.MALFORMED
        if fault := self._fault_in_parties(payload):
            return fault
        if not not_before_ms <= now_ms < expires_ms:
            return TokenFault.EXPIRED if now_ms >= expires_ms else TokenFault.NOT_YET_VALID
        signed = token[: parts.end(2)].encode()
        return ParsedToken(algorithm, kid, payload, expires_ms, signed, signature)

    def _fault_in_parties(self, payload: dict[str, Any]) -> TokenFault | None:
        issuers, audiences, named = self._terms.issuers, self._terms.audiences, payload.get("aud")
        if issuers and payload.get("iss") not in issuers:
            return TokenFault.ISSUER
        named = named if isinstance(named, list) else [named]
        if audiences and not any(each in named for each in audiences):
            return TokenFault.AUDIENCE
        return None

    def _keys_for(self, token: ParsedToken) -> list[Any]:
        candidates = self._loaded[token.algorithm]
        keys = [key for kid, key in candidates if token.kid in (None, kid)]
        return (keys or [key for kid, key in candidates if kid is None])[:MAX_KEYS_TRIED]


def _json_object(segment: str) -> dict[str, Any]:
    content = json.loads(base64url_decode(segment).decode())
    if not isinstance(content, dict):
        raise ValueError("not an object")
    return content


def _time_ms(seconds: Any) -> int:
    if type(seconds) not in (int, float) or seconds != seconds:  # NaN
        raise ValueError("not a time")
    return int(max(0, min(seconds, FOREVER_S)) * 1000)
