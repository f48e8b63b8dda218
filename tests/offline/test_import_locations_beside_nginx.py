"""Real nginx, and dripgate on the imported YAML, choose the same location, or both refuse to."""

import random
from itertools import product

from tests.support.importing import agree, status_of, to
from tests.support.wire import request


async def test_paths_that_dripgate_spells_another_way(both):
    proxies = await both(r"""
        server {
            LISTEN;
            location / { return 200; }
            location ^~ /a { return 201; }
            location /a* { return 202; }
            location /a*/b { return 203; }
            location = /50%25 { return 206; }
            location ~ "x\t" { return 210; }
            location /x//y { return 207; }
            location ~ "^/n/[[:digit:]]{2}\Z" { return 208; }
            location ~ (?i)\Q.p+p\E$ { return 209; }
        }""")
    steps = {"/a": 201, "/a.p+p": 201, "/a*": 202, "/a*/b": 203, "/a*.P+P": 209, "/50%2525": 206}
    steps |= {"/50%25": 200, "/x//y": 200, "/n/12": 208, "/n/123": 200, "/x%09": 210}
    await agree(proxies, *((request(target), status) for target, status in steps.items()))


def random_locations(chance, statuses, base="/", depth=0):
    blocks = []
    suffixes = ["a", "b", "a/", "ab", "a/b", "*"] + [""] * (depth == 0)
    for suffix in chance.sample(suffixes, chance.randint(0, 3 - depth)):
        modifier = chance.choice(["", "", "^~", "="])
        inside = random_locations(chance, statuses, base + suffix, depth + 1) * (modifier != "=")
        blocks.append(f"location {modifier} {base}{suffix} {{ return {next(statuses)}; {inside} }}")
    for regex in chance.sample(["~ b$", "~* A$", "~ ^/a/", "~ a|bb"], chance.randint(0, 2)):
        inside = f"location ~ ab {{ return {next(statuses)}; }}" * (chance.random() < 0.3)
        blocks.append(f"location {regex} {{ return {next(statuses)}; {inside} }}")
    return "\n".join(blocks)


async def test_random_nested_locations_choose_the_same_block(both):
    chance = random.Random(1)
    hosts = [f"s{number}.test" for number in range(25)]
    nginx, dripgate = await both(
        "\n".join(
            f"server {{ LISTEN; server_name {host}; location = /z {{ return 200; }} "
            f"{random_locations(chance, iter(range(510, 600)))} }}"
            for host in hosts
        )
    )
    paths = ["/" + "".join(each) for n in range(5) for each in product("ab/*", repeat=n)]
    wire = await dripgate.connect()
    seen = set()
    for host in hosts:
        for path in chance.sample(paths, 40):
            wire.send(to(host, path))
            expected = await status_of(nginx, to(host, path))
            assert (await wire.read_message()).status == expected, (host, path)
            seen.add(expected)
    assert len(seen) > 10


def with_line(line):
    return line + b"\r\nHost: a\r\n\r\n"


def with_field(field, body=b""):
    return b"POST / HTTP/1.1\r\nHost: a\r\n" + field + b"\r\n\r\n" + body


ODD_REQUESTS = [
    *map(with_line, [b"GET / HTTP/1.2", b"GET  /  HTTP/1.1 ", b"\r\nM-SEARCH / HTTP/1.1"]),
    *map(with_line, [b'GET /"<>{}|^\xff?%zz HTTP/1.1', b"GET ws://a/ HTTP/1.1"]),
    *map(with_field, [b"X:", b"X:\ta\t", b"Cookie: a=\x01\x1b\x7fb", b"X[y]: a", b"X\xc3\xa9: a"]),
    *map(with_field, [b"Sec-WebSocket-Key1: a", b"Content-Type: a\r\nContent-Type: b"]),
    with_field(b"\r\n".join(b"X%d: a" % number for number in range(900))),
    with_field(b"Transfer-Encoding: Chunked", b"1;a=b\r\nx\r\n0\r\nT: a\r\n\r\n"),
]
# The manual lists these, with the reasons.
REFUSED_ON_PURPOSE = [
    b"GET / HTTP/1.1\nHost: a\n\n",
    *map(with_line, [b"GET /#fragment HTTP/1.1", b"GET ftp://a/ HTTP/1.1", b"PRI / HTTP/1.1"]),
    *(request(headers={"Host": host}) for host in ("a,b", "user@a", "a:x", "bücher.test")),
    *map(with_field, [b"No-Colon", b"X: a\x0b"]),
    *(
        with_field(b"Transfer-Encoding: chunked", body)
        for body in (b"1 \r\nx\r\n0\r\n\r\n", b"1\nx\n0\n\n", b"0\r\nContent-Length: 1\r\n\r\n")
    ),
]


async def test_what_nginx_forwards_is_forwarded_unless_it_is_ambiguous(both):
    nginx, dripgate = proxies = await both("server { LISTEN; location / { PASS; } }")
    await agree(proxies, *((data, 200) for data in ODD_REQUESTS))
    for data in REFUSED_ON_PURPOSE:
        assert (await status_of(nginx, data), await status_of(dripgate, data)) == (200, 400), data
