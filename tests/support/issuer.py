"""An issuer of tokens, with its JWKS on a real socket."""

import asyncio
import json
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.wire import Backend

SECRET = "0123456789abcdef" * 4
ISSUER, AUDIENCE = "https://login.example.com/", "api"
CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}


@cache
def _rsa_key(name):
    return rsa.generate_private_key(65537, 2048)


@cache
def private_key(name, algorithm="ES256"):
    """The same name gives the same key."""
    if algorithm in CURVES:
        return ec.generate_private_key(CURVES[algorithm]())
    return ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else _rsa_key(name)


def pem(name, algorithm="ES256"):
    public = private_key(name, algorithm).public_key()
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def jwk(name, algorithm="ES256", **members):
    public = private_key(name, algorithm).public_key()
    return {"kid": name, **jwt.get_algorithm_by_name(algorithm).to_jwk(public, True), **members}


def token(key="one", algorithm="ES256", header=None, **claims):
    """A claim or a header's field that is None is left out."""
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", **claims}
    header = {"kid": key, **(header or {})}
    signer = SECRET if algorithm.startswith("HS") else private_key(key, algorithm)
    payload, header = ({k: v for k, v in d.items() if v is not None} for d in (claims, header))
    return jwt.api_jws.encode(json.dumps(payload).encode(), signer, algorithm, header)


def unsigned(header, **claims):
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", **claims}
    parts = (jwt.utils.base64url_encode(json.dumps(each).encode()) for each in (header, claims))
    return b".".join(parts).decode() + "."


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


def answer(body, status=200, lines=b""):
    return b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, lines, len(body), body)


class Issuer(Backend):
    """Each fetch gets `answer`, once `is_open` is set."""

    def __init__(self):
        super().__init__()
        self.script, self.is_open = self._serve_keys, asyncio.Event()
        self.is_open.set()
        self.publish(jwk("one"))

    @property
    def fetches(self):
        return len(self.requests)

    @property
    def setting(self):
        return (
            f"jwt: {{jwks: '{self.url}/keys?code=hunter2', algorithms: [ES256], "
            f"issuer: '{ISSUER}', audience: {AUDIENCE}}}\n"
        )

    def publish(self, *keys):
        self.answer = answer(json.dumps({"keys": keys}).encode())

    async def _serve_keys(self, wire):
        self.requests.append(await wire.read_message())
        ready = self.answer
        await self.is_open.wait()
        wire.send(ready)
