"""The `jwt` setting in plain words. No secret is shown."""

from dripgate.config.jwt import Jwt, shown_url
from dripgate.config.problems import one_of


def describe_jwt(jwt: Jwt | None) -> list[str]:
    if jwt is None:
        return []
    terms = [f"is signed with {one_of(jwt.algorithms)}, by {_describe_keys(jwt)}"]
    terms.append(f"is from {one_of(jwt.issuer)}" if jwt.issuer else "is from any issuer")
    terms.append(f"is for {one_of(jwt.audience)}" if jwt.audience else "is for any audience")
    return [
        "",
        f"The token in {jwt.source.text} has claims if it:",
        *(f"  {term};" for term in terms),
        "  and is within its nbf and exp.",
        "Any other token has empty claims, and is not refused for that.",
    ]


def _describe_keys(jwt: Jwt) -> str:
    source = jwt.key_source
    if source.url:
        return f"a key that is fetched from {shown_url(source.url)}"
    if jwt.secret:
        return "the shared secret"
    keys = "the key" if len(source.keys) == 1 else f"one of the {len(source.keys)} keys"
    return f"{keys} in {source.path or 'public_key'}"
