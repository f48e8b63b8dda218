"""A search of refusals and its result, as they pass between nodes.

Both are JSON, to which a later release may add fields. Times are relative, so the nodes' clocks
need not agree. Decoding raises ValueError for a message that is damaged.
"""

import json
from dataclasses import fields
from ipaddress import ip_network
from typing import Any

from dripgate.telemetry.refusal_log import RecordedRefusal, RefusalQuery

_TYPES: dict[str, Any] = {each.name: each.type for each in fields(RecordedRefusal)}
_TIMES = ("first_ms", "last_ms", "until_ms")
# What stands for the fields that an older node does not send.
_ADDED_LATER = {"has_request": False}


def encode_query(query: RefusalQuery) -> bytes:
    network, keys = query.network and str(query.network), [key.hex() for key in query.fingerprints]
    return json.dumps({"range": network, "keys": keys, "request": query.id_hash.hex()}).encode()


def decode_query(message: bytes) -> RefusalQuery:
    try:
        found = json.loads(message)
        network = ip_network(found["range"]) if found["range"] else None
        keys = [bytes.fromhex(each) for each in found["keys"]]
        return RefusalQuery(network, keys, bytes.fromhex(found.get("request", "")))
    except (KeyError, TypeError) as error:
        raise ValueError("a damaged query") from error


def encode_refusals(refusals: list[RecordedRefusal], node: str, now_ms: int) -> bytes:
    def encoded(refusal: RecordedRefusal) -> dict[str, Any]:
        values = {name: getattr(refusal, name) for name in _TYPES}
        return values | {name: values[name] - now_ms for name in _TIMES} | {"node": node}

    return json.dumps({"refusals": [*map(encoded, refusals)]}, default=bytes.hex).encode()


def decode_refusals(message: bytes, now_ms: int) -> list[RecordedRefusal]:
    def decoded(values: dict[str, Any]) -> RecordedRefusal:
        values = _ADDED_LATER | values
        typed: dict[str, Any] = {
            name: bytes.fromhex(values[name]) if kind is bytes else kind(values[name])
            for name, kind in _TYPES.items()
        }
        return RecordedRefusal(**typed | {name: typed[name] + now_ms for name in _TIMES})

    try:
        return [*map(decoded, json.loads(message)["refusals"])]
    except (KeyError, TypeError) as error:
        raise ValueError("a damaged answer") from error
