"""`max_head_size`, `allow_underscores` and `client_ip_header: none`."""

import pytest

from tests.support.wire import request

BY_API_KEY = """
allow_underscores: true
zones: {z: {key: $http_api_key, rate: 1r/h}}
limits: z
"""


def head_of_size(size_bytes):
    return request(headers={"X": "a" * (size_bytes - len(request(headers={"X": ""})))})


@pytest.mark.parametrize(
    ("setting", "size_bytes"),
    [("max_head_size: 1k", 1024), ("", 64 * 1024), ("max_head_size: 200k", 200 * 1024)],
)
async def test_a_head_may_be_exactly_as_large_as_the_limit(serve, setting, size_bytes):
    proxy = await serve(setting)
    assert (await proxy.ask(head_of_size(size_bytes))).status == 200
    assert (await proxy.ask(head_of_size(size_bytes + 1))).status == 431
    assert (await proxy.get("/" + "a" * size_bytes)).status == 414


async def test_both_spellings_of_a_name_are_one_key(serve):
    proxy = await serve(BY_API_KEY)
    assert (await proxy.get(headers={"Api-Key": "k"})).status == 200
    assert (await proxy.get(headers={"API_key": "k"})).status == 429
    assert (await proxy.get(headers={"Api-Key": "new", "api_key": "k"})).status == 400


@pytest.mark.parametrize("trusted", ["127.0.0.1", "192.0.2.1"])
async def test_no_underscore_spells_a_header_that_is_set_or_trusted(serve, backend, trusted):
    proxy = await serve(f"""
        allow_underscores: true
        trusted_proxies: {trusted}
        client_ip_header: CF-Connecting-IP
        routes:
          - upstream: BACKEND
            request_headers: {{set: {{X-User: nobody}}, remove: [X-Debug-Mode]}}
    """)
    forged = [
        *("X_Real_IP", "x_forwarded-for", "X-Forwarded_Proto", "X_Forwarded_Prefix"),
        *("cf_connecting_ip", "Content_Length", "Transfer_Encoding", "Proxy_Authorization"),
        *("X_User", "X_Debug_Mode", "X.Real.IP", "odd_name!"),
    ]
    await proxy.get(headers={**dict.fromkeys(forged, "forged"), "_own_": "kept"})
    assert b"forged" not in backend.requests[0].head
    assert backend.requests[0].header("_own_") == "kept"


async def test_with_no_client_ip_header_only_the_proxy_protocol_names_a_client(serve, backend):
    proxy = await serve("""
        listen: [{address: "127.0.0.1:0", proxy_protocol: true}]
        trusted_proxies: [127.0.0.1, 10.0.0.0/8]
        client_ip_header: none
    """)
    claims = dict.fromkeys(["X-Forwarded-For", "X-Forwarded-Host", "Forwarded"], "192.0.2.66")
    await proxy.ask(b"PROXY TCP4 10.0.0.1 127.0.0.1 1 1\r\n" + request(headers=claims))
    assert backend.requests[0].header("x-real-ip") == "10.0.0.1"
    assert b"192.0.2.66" not in backend.requests[0].head
