"""The `api` scenario: what a client of a JSON API sends, and whose keys there are."""

import json

PATH = "/v1/orders"
BODY_BYTES = 1024

KEY = "key-5f1c9a7e3b2d4086-%07d"
KEYS = 1000
TENANTS = {KEY % number: f"tenant-{number % 50}" for number in range(KEYS)}

# With Host, Content-Length and the key, these make a dozen.
HEADERS = (
    "User-Agent: orders-client/4.12.0 (Linux; x86_64) Python/3.12",
    "Accept: application/json",
    "Accept-Encoding: gzip, deflate, br",
    "Accept-Language: en-GB,en;q=0.9",
    "Content-Type: application/json",
    "Origin: https://shop.example",
    "Cookie: session=8c1f0b6e52d94a7fb3e0d17a64c9e285; locale=en-GB",
    "Idempotency-Key: 3d0c7a52-91be-4f68-a7d4-5e2b8c16f903",
    "Traceparent: 00-7be41c09d35a48f2916e0ac8d4b7f351-c92e5d017fa3b864-01",
)


def _order() -> str:
    items = [{"sku": f"A-{n:05}", "quantity": n, "price_cents": 199 * n} for n in range(1, 17)]
    order = {"currency": "EUR", "items": items, "note": ""}
    return json.dumps(order | {"note": "x" * (BODY_BYTES - len(json.dumps(order)))})


BODY = _order()
