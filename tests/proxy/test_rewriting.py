"""`strip_prefix` and `request_headers`."""

import pytest

from tests.support.wire import request


@pytest.mark.parametrize(
    ("path", "target", "forwarded"),
    [
        ("/api/", "/api/a?x=/api/", "/a?x=/api/"),
        ("/api/", "/api/", "/"),
        ("/api", "/api?x", "/?x"),
        ("/api", "/api/api/a/", "/api/a/"),
        ("= /api", "/api", "/"),
        ("^~ /api/", "/api/a%2Fb%41", "/a%2Fb%41"),
        ("/api/", "/%61pi/a%20b%3F%0d%0a", "/a%20b%3F%0D%0A"),
        ("/api/", "/x/../api//a", "/a"),
        ("/api/", "/api/../api/a", "/a"),
        ("/api/", "//api/%252e%252e/a", "/%252e%252e/a"),
        ("/api/", "http://example.com/api/a", "/a"),
        ("/é/", "/%C3%A9/%FF", "/%FF"),
        ("/", "/a//b", "/a//b"),
    ],
)
async def test_the_prefix_is_cut_from_the_target(serve, backend, path, target, forwarded):
    proxy = await serve(f"routes: [{{path: {path}, upstream: BACKEND, strip_prefix: true}}]")
    assert await proxy.statuses(1, target) == [200]
    assert backend.requests[0].first_line.decode() == f"GET {forwarded} HTTP/1.1"


@pytest.mark.parametrize(
    "target",
    ["/apilogin", "/api//login", "/api%2Flogin", "/api./login", "/api../login", "/api/x/../login"],
)
async def test_no_spelling_reaches_a_path_past_its_own_route(serve, backend, target):
    proxy = await serve("""
        routes:
          - {path: /api, upstream: BACKEND, strip_prefix: true}
          - {path: /api/login, respond: {status: 403}}
    """)
    assert (await proxy.get(target)).status in (403, 404)
    assert not backend.requests


@pytest.fixture
async def forwarded(serve, backend):
    """What the backend gets of a request, under these `request_headers`."""

    async def forward(changes, *arguments, **options):
        proxy = await serve(f"routes: [{{upstream: BACKEND, request_headers: {changes}}}]")
        assert (await proxy.ask(request(*arguments, **options))).status == 200
        return backend.requests[0]

    return forward


async def test_headers_are_set_and_removed_whatever_their_case(forwarded):
    got = await forwarded(
        "{set: {Host: files.internal, X-Who: 'at $remote_addr'}, remove: [cookie, X-Real-IP]}",
        headers={"x-who": "forged", "X-WHO": "again", "Cookie": "a=1", "Accept": "*/*"},
        method="POST",
        body=b"Cookie: in the body\r\n",
    )
    assert got.values("host") == ["files.internal"]
    assert got.values("x-forwarded-host") == ["example.com"]
    assert got.values("x-who") == ["at 127.0.0.1"]
    assert got.values("cookie") == got.values("x-real-ip") == []
    assert (got.header("accept"), got.body) == ("*/*", b"Cookie: in the body\r\n")


async def test_a_client_cannot_drop_a_set_header_by_naming_it_in_connection(forwarded):
    got = await forwarded("{set: {X-Tier: free}}", headers={"Connection": "X-Tier"})
    assert got.values("x-tier") == ["free"]


async def test_an_empty_value_removes_the_header_but_keeps_the_host(forwarded):
    got = await forwarded("{set: {Host: $arg_h, X-User: $arg_u}}", headers={"X-User": "forged"})
    assert (got.values("host"), got.values("x-user")) == (["example.com"], [])


async def test_a_line_break_in_a_variable_stays_inside_its_header(forwarded):
    got = await forwarded("{set: {X-A: $arg_a, X-B: $uri}}", "/%0d%0aEvil:1?a=%0aEvil:%001%ff")
    assert got.values("x-a") == ["%0AEvil:%001\xff"]
    assert got.values("x-b") == ["/%0D%0AEvil:1"]
