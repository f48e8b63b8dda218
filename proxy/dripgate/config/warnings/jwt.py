"""A `jwt` setting that accepts more tokens than was probably meant, or that nothing uses."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from dripgate.config.settings import Config
from dripgate.engine.address import parse_address
from dripgate.engine.policy import Policy
from dripgate.tokens.terms import HMAC_ALGORITHMS


def about_jwt(config: Config, policy: Policy) -> Iterator[str]:
    if not (jwt := config.jwt):
        return
    if jwt.jwks and not jwt.issuer:
        yield "jwt: it has no issuer, so a token of any tenant that shares these keys counts."
    # Cognito's access tokens have no `aud`, and are told apart by `client_id`.
    if jwt.jwks and not (jwt.audience or "client_id" in policy.claim_names):
        yield "jwt: it has no audience, so a token that was issued for another service counts."
    for name in sorted(set(jwt.algorithms) & set(HMAC_ALGORITHMS), reverse=True):
        least_bytes = int(name.removeprefix("HS")) // 8
        secrets = [key.material for key in jwt.key_source.keys if name in key.algorithms]
        if any(len(secret) < least_bytes for secret in secrets):
            yield (
                f"jwt: a secret for {name} should have at least {least_bytes} random bytes. "
                "A short one can be guessed from any token."
            )
            break
    if (url := jwt.key_source.url) and _is_exposed(url):
        yield "jwt: the JWKS is fetched over plain http, so its keys can be forged. Use https."
    if not policy.claim_names:
        yield "jwt: no route reads a claim such as $jwt_sub, so no token is verified."


def _is_exposed(url: str) -> bool:
    parts = urlsplit(url)
    address = parse_address(parts.hostname or "")
    is_loopback = address and (address.text == "::1" or address.text.startswith("127."))
    return parts.scheme == "http" and not (is_loopback or parts.hostname == "localhost")
