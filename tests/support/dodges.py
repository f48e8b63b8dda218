"""The usual ways in which a client respells a request to get past a limit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "post")
KEY_HEADERS = ("X-Api-Key", "Authorization", "X-Bypass")
FORWARDING_HEADERS = ("X-Forwarded-For", "X-Real-IP", "CF-Connecting-IP", "Forwarded")
# A stranger, and an address in each range that some example trusts or exempts.
FORGED_ADDRESSES = ("203.0.113.77", "10.0.0.1", "192.0.2.1")


@dataclass(frozen=True)
class Attempt:
    target: str = "/page"
    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    host: str | None = "shop.test"
    body: str = ""

    def adding(self, name, value):
        return replace(self, headers=(*self.headers, (name, value)))

    def __bytes__(self):
        fields = [*([("Host", self.host)] if self.host else []), *self.headers]
        if self.body:
            fields.append(("Content-Length", len(self.body)))
        first = f"{self.method} {self.target} HTTP/{'1.1' if self.host else '1.0'}"
        return "\r\n".join(
            [first, *(f"{name}: {value}" for name, value in fields), "", self.body]
        ).encode()


def dodges_of(plain: Attempt, exempt_methods=()) -> Iterator[Attempt]:
    """Yields requests that some backend would take for `plain`, from the same client."""
    yield from (replace(plain, target=target) for target in _spellings_of_path(plain.target))
    yield from (replace(plain, method=each) for each in METHODS if each not in exempt_methods)
    for host in (None, "SHOP.test.:80", "invented.test", "www.example.com"):
        yield replace(plain, host=host)
    for name in FORWARDING_HEADERS:
        for address in FORGED_ADDRESSES:
            yield plain.adding(name, f"for={address}" if name == "Forwarded" else address)
    yield from _other_credentials(plain) if plain.headers else _invented_credentials(plain)


def _spellings_of_path(path):
    suffixes = ("/", ".json", ";x", "/.", "%20", "%0a", "%2f", "?x=1", "?api_key=invented")
    yield from (path + suffix for suffix in suffixes)
    yield from (prefix + path for prefix in ("/", "/.", "/static/..", "/static/%2e%2e"))
    yield from (path.upper(), f"/%{ord(path[1]):x}{path[2:]}", f"http://shop.test{path}")


def _invented_credentials(plain):
    for name in KEY_HEADERS:
        yield from (plain.adding(name, value) for value in ("", "invented", "Bearer invented"))
    yield plain.adding("Cookie", "session=invented")


def _other_credentials(plain):
    [(name, value)] = plain.headers
    yield plain.adding(name, value)
    yield plain.adding(name, "invented")
    yield replace(plain, headers=((name, "invented"), (name, value)))
    spellings = [f" {value}\t"]
    if value.startswith("Bearer "):
        token = value.removeprefix("Bearer ")
        spellings += [each + token for each in ("bearer ", "BEARER ", "Bearer  ", "Bearer\t")]
        spellings.append(f"{value} x")
    yield from (replace(plain, headers=((name.upper(), each),)) for each in spellings)
