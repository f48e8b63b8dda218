"""Seeded heads: built from the grammar, mostly plain, and then often damaged.

Hypothesis is too slow for a million inputs, so these come from `random`.
"""

from random import Random
from string import ascii_letters, ascii_uppercase, digits

# As in native.h. Inputs gather on both sides of them.
MAX_PLAIN_BYTES = 8000
MAX_PLAIN_FIELDS = 100

VISIBLE = bytes(range(0x21, 0x7F))
TEXT = VISIBLE + b"    " + bytes(range(0x80, 0x100))
NAME_BYTES = (ascii_letters + digits + "--_").encode()

METHODS = b"GET GET GET POST PUT HEAD DELETE OPTIONS PATCH TRACE PROPFIND PURGE QUERY".split()
ODD_METHODS = b"CONNECT PRI HTTP get M-SEARCH DESCRIBE SOURCE GETS P CONNECTS".split()
TARGETS = b"/ /a/b.c /a?b=c&d //a //[ /%zz /%00 /a#b /?#? /../a /a:b@c //a:b /\\".split()
ODD_TARGETS = [b"", b"*", b"http://a/b", b"a:443", b"/a b", b"/\xc3\xa9", b"?a"]
ODD_VERSIONS = b"HTTP/1.0 HTTP/1.2 HTTP/2.0 HTTP/0.9 HTTP/1.10 http/1.1 RTSP/1.0 ICE/1.0".split()
STATUSES = b"200 200 200 201 204 206 301 304 404 429 500 599".split()
ODD_STATUSES = b"000 099 100 101 103 199 600 999 20 2000 2x0".split()
REASONS = [b" OK", b" Not Found", b" ", b" OK ", b" \xe9"]
ODD_REASONS = [b"", b"  OK", b"\tOK", b" O\tK"]

FIELDS = [
    (b"Accept", [b"*/*", b"text/html, a;q=0.5", b""]),
    (b"Connection", [b"close", b"keep-alive", b"upgrade", b"Close, x-a", b",", b"a b", b"closed"]),
    (b"Content-Length", [b"0", b"5", b"007", b"9" * 18]),
    (b"Content-Encoding", [b"gzip", b"br", b"zstd"]),
    (b"Content-Type", [b"application/json"]),
    (b"Cookie", [b"a=b; c=d", b"host: x"]),
    (b"X-A", [b"1", b"\xc3\xa9", b"\xff", b":"]),
    (b"X_A", [b"1"]),
    *(
        (name, [b"a"])
        for name in b"Authorization Content-Location Content-Range ETag Keep-Alive Max-Forwards "
        b"Server TE Trailer User-Agent X-Forwarded-For Hos Hosts Content-Lengths Upgrades".split()
    ),
]
ODD_FIELDS = [
    (b"Content-Length", [b"", b"-1", b"+1", b"1 1", b"1,1", b"0x1", b"9" * 19, b"9" * 20]),
    (b"Transfer-Encoding", [b"chunked", b"gzip", b"gzip, chunked", b""]),
    (b"Host", [b"b", b""]),
    (b"Upgrade", [b"websocket", b"h2c"]),
    (b"Expect", [b"100-continue"]),
    (b"Proxy-Connection", [b"close", b"keep-alive"]),
    (b"Sec-WebSocket-Key1", [b"a"]),
    (b"X.A", [b"a\tb", b" a", b"a ", b"a\r\n b"]),
]
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\v\f\r\x1f\x7f\x80\xff :,/@[`{"),
    *(b"", b"\r\n", b"\r\n\r\n", b"\r\n ", b": ", b"Host: a\r\n", b"Content-Length: 1\r\n"),
]
# What may follow a head in the same packet.
TAILS = [b"", b"", b"", b"hello", b"\r\n", b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"]


def heads(seed, count):
    """Requests and responses by turns."""
    random = Random(seed)
    for number in range(count):
        head = _response(random) if number % 2 else _request(random)
        if random.random() < 0.01:
            head = _padded(head, MAX_PLAIN_BYTES + random.choice([-1, 0, 1, 300]))
        head += random.choice(TAILS)
        for _ in range(random.choice([0, 0, 0, 1, 1, 1, 2, 4])):
            head = _damaged(random, head)
        yield head


def _request(random):
    method = _pick(random, METHODS, ODD_METHODS, ascii_uppercase.encode())
    target = _pick(random, TARGETS, ODD_TARGETS)
    if random.random() < 0.3:
        target += _noise(random, VISIBLE)
    version = _pick(random, [b"HTTP/1.1", b"HTTP/1.1", b"HTTP/1.0"], ODD_VERSIONS)
    lines = _lines(random)
    if random.random() < 0.97:
        host = _line(random, b"Host", [b"example.com", b"a:80", b"[::1]", b""])
        lines.insert(random.randint(0, len(lines)), host)
    return b"%b %b %b\r\n%b\r\n" % (method, target, version, b"".join(lines))


def _response(random):
    version = _pick(random, [b"HTTP/1.1"], ODD_VERSIONS)
    status = _pick(random, STATUSES, ODD_STATUSES)
    reason = _pick(random, REASONS, ODD_REASONS)
    if random.random() < 0.2:
        reason += _noise(random, TEXT)
    return b"%b %b%b\r\n%b\r\n" % (version, status, reason, b"".join(_lines(random)))


def _lines(random):
    if random.random() < 0.01:
        return [b"A: b\r\n"] * (MAX_PLAIN_FIELDS + random.choice([-2, -1, 0, 1, 30]))
    return [_line(random, *_pick(random, FIELDS, ODD_FIELDS)) for _ in range(random.randrange(7))]


def _line(random, name, values):
    name = _pick(random, [name, name, name.lower(), name.upper()], [name.swapcase()], NAME_BYTES)
    return b"%b: %b\r\n" % (name, _pick(random, values, [b""], TEXT))


def _pick(random, usual, odd, alphabet=None):
    chance = random.random()
    if alphabet and chance > 0.9:
        return _noise(random, alphabet)
    return random.choice(odd if chance < 0.04 else usual)


def _noise(random, alphabet):
    return bytes(random.choices(alphabet, k=random.randint(1, 12)))


def _padded(head, size_bytes):
    return b"%bPad: %b\r\n\r\n" % (head[:-2], b"a" * (size_bytes - len(head) - len(b"Pad: \r\n")))


def _damaged(random, data):
    at = random.randint(0, len(data))
    match random.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + random.randbytes(1) + data[at + 1 :]
        case 2:
            return data[:at] + data[random.randint(0, at) :]
        case _:
            return data[:at] + random.choice(TOKENS) + data[at + random.choice([0, 0, 1, 2, 5]) :]


def assert_fair_share(accepted, count):
    """A reader that took nothing would pass every other check."""
    for kind in ("requests", "responses"):
        assert 0.25 < accepted[kind] / (count / 2) < 0.75, f"{accepted[kind]} plain {kind}"
