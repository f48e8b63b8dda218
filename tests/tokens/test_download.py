"""A JWKS over TLS, behind redirects, and from an issuer that stalls."""

import ssl

import pytest
import trustme
from aiohttp import web

from dripgate.runtime import jwks_download
from dripgate.runtime.jwks_download import DownloadError, download


async def test_tls_is_verified_and_a_redirect_must_keep_it(
    aiohttp_server, issuer, tmp_path, monkeypatch
):
    async def handle(request):
        places = {"/moved": "/keys", "/loop": "/loop", "/plain": issuer.url}
        if request.path in places:
            raise web.HTTPFound(places[request.path])
        return web.Response(body=b"keys")

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    app = web.Application()
    app.router.add_get("/{name}", handle)
    url = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=context)).port}"
    with pytest.raises(DownloadError, match="certificate is not trusted"):
        await download(f"{url}/keys")

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert await download(f"{url}/moved") == b"keys"
    for path, cause in ("/loop", "more than 3 times"), ("/plain", "not https"):
        with pytest.raises(DownloadError, match=cause):
            await download(url + path)
    assert not issuer.wires


async def test_an_issuer_that_stalls_is_given_up(issuer, monkeypatch):
    monkeypatch.setattr(jwks_download, "FETCH_TIMEOUT_MS", 200)
    issuer.is_open.clear()
    with pytest.raises(DownloadError, match="no whole answer"):
        await download(issuer.url)
