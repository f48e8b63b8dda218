"""Reads keys from a JWKS, from PEM or DER, or from a shared secret."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key
from jwt import PyJWTError, get_algorithm_by_name

from dripgate.tokens.terms import HMAC_ALGORITHMS, RSA_ALGORITHMS, TokenKey

MAX_JWKS_BYTES = 1024 * 1024
MAX_KEYS = 256
MIN_RSA_BITS = 2048

_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
# By a JWK's `kty`, an algorithm that can read it.
_READERS = {"RSA": "RS256", "EC": "ES256", "OKP": "EdDSA", "oct": "HS256"}
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y", "k")
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END ")
# How a key begins in PEM, and in SSH's two forms.
_KEY_MARK = re.compile(rb"---- ?BEGIN|(ssh|ecdsa)-[\w-]+ AAAA")
# A line break may have become `\n` on its way through the environment.
_SPACING = re.compile(rb"\s|\\[rn]|\xef\xbb\xbf")


class UnusableKeyError(ValueError):
    """The text continues a sentence about the input, and quotes nothing from it."""


def keys_in_jwks(document: bytes, allows_secrets: bool) -> tuple[TokenKey, ...]:
    """Skips the keys that cannot verify a signature, as RFC 7517 asks."""
    return read_jwks(document, allows_secrets)[0]


def read_jwks(document: bytes, allows_secrets: bool) -> tuple[tuple[TokenKey, ...], list[str]]:
    """Returns the keys, and why each of the others is skipped."""
    if len(document) > MAX_JWKS_BYTES:
        raise UnusableKeyError(f"is larger than {MAX_JWKS_BYTES >> 20} MiB")
    try:
        content = json.loads(document)
    except json.JSONDecodeError as error:
        raise UnusableKeyError(f"is not JSON (line {error.lineno}, column {error.colno})") from None
    except (ValueError, RecursionError):
        raise UnusableKeyError("is not JSON") from None
    content = content if isinstance(content, dict) else {}
    if "jwks_uri" in content:
        raise UnusableKeyError("is a discovery document; give the URL in its jwks_uri")
    entries = [content] if "kty" in content else content.get("keys")
    if not isinstance(entries, list):
        raise UnusableKeyError('is not a JWKS, which has a list of "keys"')
    if len(entries) > MAX_KEYS:
        raise UnusableKeyError(f"has more than {MAX_KEYS} keys")
    keys, faults = [], []
    for entry in entries:
        try:
            if isinstance(entry, dict) and (allows_secrets or entry["kty"] != "oct"):
                keys.append(_from_jwk(entry))
        except UnusableKeyError as error:
            faults.append(str(error))
        except (PyJWTError, UnsupportedAlgorithm, LookupError, TypeError, ValueError):
            faults.append("has a missing or damaged member")
    return tuple(keys), faults


def _from_jwk(jwk: dict[str, Any]) -> TokenKey:
    # Some issuers write out the members that they have not set.
    jwk = {name: value for name, value in jwk.items() if value not in (None, "", [])}
    kid = jwk.get("kid")
    is_for_signatures = jwk.get("use", "sig") == "sig" and "verify" in jwk.get("key_ops", "verify")
    if not (is_for_signatures and isinstance(kid, str | None)):
        raise UnusableKeyError("is not for signatures")
    if jwk.get("kty") not in _READERS:
        raise UnusableKeyError('needs a "kty" of exactly RSA, EC, OKP or oct')
    members = {name: jwk[name] for name in _PUBLIC_MEMBERS if name in jwk}
    loaded = get_algorithm_by_name(_READERS[jwk["kty"]]).from_jwk(members)
    key = key_of_secret(loaded) if isinstance(loaded, bytes) else _from_public_key(loaded)
    algorithms = key.algorithms & {jwk["alg"]} if "alg" in jwk else key.algorithms
    return TokenKey(kid, algorithms, key.material)


def key_of_secret(secret: bytes) -> TokenKey:
    if not secret.strip():
        raise UnusableKeyError("is empty")
    # Anybody could sign with a secret that is public.
    if _KEY_MARK.search(secret) or _public_key_in(secret):
        raise UnusableKeyError("is one of a pair of keys, not a shared secret; use public_key")
    return TokenKey(None, frozenset(HMAC_ALGORITHMS), secret)


def keys_in_pem(data: bytes) -> tuple[TokenKey, ...]:
    """Reads public keys or a certificate. DER will do too, also in base64 without PEM's lines."""
    if b"PRIVATE KEY-----" in data:
        raise UnusableKeyError("holds a private key; give its public half: openssl pkey -pubout")
    blocks = _PEM_BLOCK.findall(data) or [(b"", data)]
    # The rest of a chain is its authorities, whose keys must not sign tokens.
    certificates = [body for label, body in blocks if label == b"CERTIFICATE"][:1]
    bodies = certificates + [body for label, body in blocks if label != b"CERTIFICATE"]
    return tuple(_from_public_key(_public_key_in(body)) for body in bodies[:MAX_KEYS])


def _public_key_in(body: bytes) -> object | None:
    with suppress(ValueError):
        body = b64decode(_SPACING.sub(b"", body), validate=True)
    with suppress(ValueError, UnsupportedAlgorithm):
        return load_der_public_key(body)
    with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return x509.load_der_x509_certificate(body).public_key()
    return None


def _from_public_key(key: object) -> TokenKey:
    if key is None:
        raise UnusableKeyError("holds no public key or certificate in PEM form")
    algorithms: tuple[str, ...]
    if isinstance(key, rsa.RSAPublicKey):
        if key.key_size < MIN_RSA_BITS:
            raise UnusableKeyError(f"is an RSA key of under {MIN_RSA_BITS} bits, which is too weak")
        algorithms = RSA_ALGORITHMS
    elif isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _BY_CURVE:
        algorithms = (_BY_CURVE[key.curve.name],)
    elif isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        algorithms = ("EdDSA",)
    else:
        raise UnusableKeyError("is not an RSA, P-256, P-384, P-521, Ed25519 or Ed448 key")
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return TokenKey(None, frozenset(algorithms), der)
