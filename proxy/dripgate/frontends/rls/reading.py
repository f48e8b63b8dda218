"""Makes a request of each descriptor in a call."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from dripgate.engine.address import Address, parse_address
from dripgate.engine.descriptor import Descriptor, entry_name
from dripgate.engine.request import BadRequestError, Request, host_of, split_absolute
from dripgate.frontends.checks.dialects import METHOD, BadCheckError
from dripgate.frontends.rls.messages import RateLimitRequest

MAX_DESCRIPTORS = 64
MAX_ENTRIES = 64
MAX_NAME_BYTES = 128
# A descriptor that lacks one of these has it from the first that does not.
INHERITED = ("remote_address", "method", "host", "path")


def read_descriptors(data: bytes) -> list[Descriptor]:
    """Raises BadCheckError, only for what a client of the gateway cannot cause."""
    try:
        call = RateLimitRequest.FromString(data)
    except DecodeError:
        raise BadCheckError("the message is not a RateLimitRequest") from None
    if not 0 < len(call.descriptors) <= MAX_DESCRIPTORS:
        raise BadCheckError(f"a call must have from 1 to {MAX_DESCRIPTORS} descriptors")
    all_entries = [_entries_of(each) for each in call.descriptors]
    if len(all_entries) > 1:
        for name in INHERITED:
            if first := next((each[name] for each in all_entries if name in each), None):
                for entries in all_entries:
                    entries.setdefault(name, first)
    return [
        Descriptor(
            entries,
            each.hits_addend.value if each.HasField("hits_addend") else call.hits_addend or None,
            each.is_negative_hits,
        )
        for each, entries in zip(call.descriptors, all_entries, strict=True)
    ]


def request_of(descriptor: Descriptor, peer: Address) -> Request:
    """Raises BadRequestError."""
    entries = descriptor.entries
    method, target = _one(entries, "method"), _one(entries, "path") or "/"
    if method and not METHOD.fullmatch(method):
        raise BadRequestError("the method is malformed")
    authority = _one(entries, "host")
    if target[0] != "/" and (target != "*" or method != "OPTIONS"):
        authority, target = split_absolute(target)
    host = host_of(authority) if authority else ""
    request = Request(client_of(descriptor, peer), method, "http", host, target, descriptor)
    request.is_check = True
    return request


def client_of(descriptor: Descriptor, peer: Address) -> Address:
    """Raises BadRequestError."""
    if "remote_address" not in descriptor.entries:
        return peer
    if (address := parse_address(_one(descriptor.entries, "remote_address"))) is None:
        raise BadRequestError("remote_address is not an address")
    return address


def _entries_of(descriptor: Any) -> dict[str, list[str]]:
    if len(descriptor.entries) > MAX_ENTRIES:
        raise BadCheckError(f"a descriptor has more than {MAX_ENTRIES} entries")
    entries: dict[str, list[str]] = {}
    for entry in descriptor.entries:
        value = entry.value.decode("utf-8", "surrogateescape")
        entries.setdefault(_name_of(entry.key), []).append(value)
    return entries


@lru_cache(maxsize=1024)
def _name_of(key: bytes) -> str:
    if len(key) > MAX_NAME_BYTES:
        raise BadCheckError(f"an entry's key is longer than {MAX_NAME_BYTES} bytes")
    return entry_name(key.decode("latin-1"))


def _one(entries: Mapping[str, Sequence[str]], name: str) -> str:
    values = entries.get(name, ("",))
    if len(values) > 1 and len(set(values)) > 1:
        raise BadRequestError(f"the entry {name} arrived twice, with different values")
    return values[0]
