"""What a real browser makes of TLS and of refusals."""

import asyncio
import base64
import hashlib

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.browser import chromium

FETCH = """
    return fetch(arguments[0]).then(
        answer => [answer.status, answer.headers.get("Retry-After")], error => error.name)
"""


@pytest.fixture(scope="module")
def certificate():
    return trustme.CA().issue_cert("127.0.0.1")


@pytest.fixture(scope="module")
def browser(certificate):
    """It accepts this one certificate, known by its key."""
    key = x509.load_pem_x509_certificate(certificate.cert_chain_pems[0].bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    pin = base64.b64encode(digest.digest()).decode()
    with chromium(f"--ignore-certificate-errors-spki-list={pin}") as browser:
        yield browser


async def test_chromium_loads_a_page_through_the_tls_listener(
    browser, certificate, serve, backend, tmp_path
):
    pem = tmp_path / "both.pem"
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    proxy = await serve(f"listen: [{{address: '127.0.0.1:0', tls: {{cert: {pem}, key: {pem}}}}}]")
    await asyncio.to_thread(browser.get, f"https://127.0.0.1:{proxy.port}/")
    text = await asyncio.to_thread(browser.execute_script, "return document.body.innerText")
    assert text == "ok"
    assert backend.requests[0].header("x-forwarded-proto") == "https"


@pytest.mark.parametrize(("is_listed", "seen"), [(True, [429, "60"]), (False, "TypeError")])
async def test_a_page_of_another_origin_reads_a_refusal_if_cors_lists_it(
    browser, serve, backend, is_listed, seen
):
    proxy = await serve(f"""
        cors: {{origins: ["{backend.url if is_listed else "https://app.example.com"}"]}}
        zones: {{per_ip: {{key: $remote_addr, rate: 1r/m}}}}
        limits: per_ip
    """)
    assert await proxy.statuses(1) == [200]
    await asyncio.to_thread(browser.get, backend.url)
    api = f"http://127.0.0.1:{proxy.port}/"
    assert await asyncio.to_thread(browser.execute_script, FETCH, api) == seen
