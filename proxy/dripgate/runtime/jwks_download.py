"""Downloads a JWKS, in bounded time and size."""

import asyncio
import os
import ssl

import aiohttp
from yarl import URL

from dripgate.frontends.key_wait import FETCH_TIMEOUT_MS
from dripgate.tls import client_context
from dripgate.tokens.key_formats import MAX_JWKS_BYTES

MAX_REDIRECTS = 3
REDIRECTS = (301, 302, 303, 307, 308)
HEADERS = {"Accept": "application/jwk-set+json, application/json", "User-Agent": "dripgate"}


class DownloadError(Exception):
    """The text quotes neither the URL, which may hold a credential, nor the answer."""


async def download(url: str) -> bytes:
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_MS / 1000):
            # Reading the system's roots takes a while.
            connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(client_context, None))
            async with aiohttp.ClientSession(connector=connector, headers=HEADERS) as session:
                return await _follow(session, URL(url))
    except TimeoutError:
        raise DownloadError(f"no whole answer came in {FETCH_TIMEOUT_MS // 1000} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DownloadError(_cause(error)) from None


async def _follow(session: aiohttp.ClientSession, url: URL) -> bytes:
    for _ in range(MAX_REDIRECTS + 1):
        async with session.get(url, allow_redirects=False) as response:
            if response.status not in REDIRECTS or "Location" not in response.headers:
                return await _body_of(response)
            url = url.join(URL(response.headers["Location"]))
        if url.scheme != "https":
            raise DownloadError("it redirects to a URL that is not https")
    raise DownloadError(f"it redirects more than {MAX_REDIRECTS} times")


async def _body_of(response: aiohttp.ClientResponse) -> bytes:
    if response.status != 200:
        raise DownloadError(f"the answer has status {response.status}")
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_JWKS_BYTES:
            raise DownloadError(f"the answer is larger than {MAX_JWKS_BYTES >> 20} MiB")
    return bytes(body)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted: {detail}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host's name does not resolve"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return f"the exchange failed ({type(error).__name__})"
