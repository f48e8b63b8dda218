"""Backends as they are found in the field, behind the real command."""

import asyncio
import ssl

from tests.support.certificates import ca_without_key_usage
from tests.support.sign_in import sign_in, signing_in_connections, user_on


async def test_a_private_ca_from_plain_openssl_is_trusted_unless_strict(launch, backend, tmp_path):
    ca, context = ca_without_key_usage(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").configure_cert(context)
    server = await asyncio.start_server(backend._serve, "127.0.0.1", 0, ssl=context)
    url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        for more, status in [("", 200), ("strict: true", 502)]:
            proxy = await launch(f"""
                upstreams: {{app: {{servers: "{url}", tls: {{ca: ca.pem, {more}}}}}}}
                routes: [{{upstream: app}}]
            """)
            assert await proxy.statuses(1) == [status]
    finally:
        server.close()


async def test_a_stranger_never_gets_a_connection_that_is_signed_in(launch, backend):
    backend.script = signing_in_connections
    proxy = await launch()
    alice = await proxy.connect()
    assert await sign_in(alice, "alice") == "alice"
    assert (await proxy.get(source="127.0.0.2")).status == 401
    assert await user_on(alice) == "alice"
