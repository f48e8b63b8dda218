"""What a request's token gives it. Keys that would have to be fetched are not."""

from collections.abc import Iterator

from dripgate.config.jwt import shown_url
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import BadRequestError, Request
from dripgate.offline.explain.values import quoted
from dripgate.tokens.claims import NO_CLAIMS, claims_in
from dripgate.tokens.terms import TokenFault


def read_token(limiter: Limiter, request: Request, now_ms: int) -> list[str]:
    """Sets `request.claims`, and returns a paragraph that says how."""
    tokens, jwt = limiter.tokens, limiter.policy.jwt
    if tokens is None or jwt is None:
        return []
    try:
        token = tokens.token_of(request)
    except BadRequestError as error:
        return [f"Its token cannot be read: {error}.", ""]
    request.claims = NO_CLAIMS
    if not token:
        return [f"It has no token in {jwt.source.text}, so its claims are empty.", ""]
    url = jwt.terms.jwks_url
    parsed = (tokens.verifier.screen if url else tokens.verifier.verify)(token, now_ms)
    if isinstance(parsed, TokenFault):
        return [f"Its token gives no claims: {parsed.explanation}.", ""]
    request.claims = claims_in(parsed.payload, limiter.policy.claim_names, parsed.expires_ms)
    lines = ["Its token is verified."]
    if url:
        lines = [
            f"Its token's signature is not checked, as explain does not fetch {shown_url(url)}.",
            "  All else about it is in order, and what follows assumes that the signature is too.",
            "  To check it, save the keys in a file and name that in jwks.",
        ]
    return [*lines, *_listed(request.claims.texts), ""]


def _listed(texts: dict[str, str]) -> Iterator[str]:
    for name, text in sorted(texts.items()):
        variable = f"$jwt_{name}" if name.isidentifier() else f"${{jwt_{name}}}"
        yield f"  {variable} is {quoted(text)}."
