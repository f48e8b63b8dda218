"""What the text that an operator types may stand for: an address, an id, and keys of each zone."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_network
from typing import Any

from multidict import MultiDict

from dripgate.admin.terms import BadTermsError, read_range
from dripgate.engine.address import IPV6_PREFIX, Address, Network, parse_address
from dripgate.engine.allowances import stored_keys
from dripgate.engine.key_shape import KeyShape
from dripgate.engine.policy import Policy, ZonePolicy, variables_behind
from dripgate.engine.readers import AS_IT_IS, Readers
from dripgate.engine.request import Request
from dripgate.engine.templates import Template
from dripgate.engine.variables import CLAIMS, Reader, built_in
from dripgate.stores.store import stored_key
from dripgate.tokens.claims import claims_in

# A fingerprint has eight bytes in a local table, and twelve in Redis.
KEY_ID = re.compile(r"id-([0-9a-f]{16}|[0-9a-f]{24})")
BEARER = re.compile(r"^bearer\s+", re.IGNORECASE)
LIKE_AN_ADDRESS = re.compile(r"(\d+[.,]){2,}\w*(/\d*)?|[\da-f]*(:[\da-f]*){2,}(/\d*)?", re.I)
# An IPv6 client owns a whole prefix.
NO_ADDRESS = Address("", 0, 32)


def id_of(fingerprint: bytes) -> str:
    return f"id-{fingerprint.hex()}"


def fingerprint_in(text: str) -> bytes | None:
    return bytes.fromhex(found[1]) if (found := KEY_ID.fullmatch(text)) else None


class Reading:
    def __init__(self, text: str, policy: Policy) -> None:
        self.text = text
        self.fingerprint = fingerprint_in(text)
        self.address = None if "/" in text else parse_address(text)
        self.network = self._read_network()
        self._token = BEARER.sub("", text)
        payload = _unverified_payload(self._token) if policy.jwt else {}
        self._claims = _claims_by_variable(payload, policy.claim_names)
        self._expiry_s = payload.get("exp")
        self._readers = GivenReaders(policy.maps)

    @property
    def is_mistyped_address(self) -> bool:
        return not self.network and LIKE_AN_ADDRESS.fullmatch(self.text) is not None

    @property
    def client_network(self) -> Network | None:
        """Where its refusals may have come from."""
        if self.network and self.network.prefixlen > IPV6_PREFIX:
            return self.network.supernet(new_prefix=IPV6_PREFIX)
        return self.network

    def has_expired(self, now_ms: int) -> bool:
        return isinstance(self._expiry_s, int | float) and self._expiry_s * 1000 < now_ms

    def plan_in(self, zone: ZonePolicy) -> str | None:
        """The plan that a JWT leads to, or "" for the zone's own. None if it does not say."""
        if not (self._claims and (source := zone.plans.source)):
            return None
        names = variables_behind(source.variables, self._readers.maps)
        if not all(built_in(name) is CLAIMS for name in names):
            return None
        plan = self._readers.apply(self._readers.template(source), NO_ADDRESS, self._claims)
        return plan if plan in zone.plans.amounts else ""

    def keys_in(self, zone: ZonePolicy) -> list[str]:
        """The stored keys that it may lead to or be. Most are keys that no request has had."""
        texts = [self.text, self._token, *([str(self.network)] if self.network else [])]
        literal = [key for text in texts for key in stored_keys(zone, text) if isinstance(key, str)]
        return list(dict.fromkeys(self.derived_keys_in(zone) + literal))

    def derived_keys_in(self, zone: ZonePolicy) -> list[str]:
        """The keys of a request that came from this address, or carried this credential."""
        found = []
        for entry, template in enumerate(zone.key):
            read = self._readers.key(template, zone.key_shape)
            # What every request gets, such as a map's default, says nothing of this client.
            anybodys = self._readers.apply(read, NO_ADDRESS, {})
            for values in self._values_for(template):
                key = self._readers.apply(read, self.address or NO_ADDRESS, values)
                if key and key != anybodys:
                    found.append(stored_key(entry, key))
        return found

    def _values_for(self, template: Template) -> list[dict[str, str]]:
        """Each way in which the text could be one of the variables behind a key."""
        maps = self._readers.maps
        names = sorted(variables_behind(template.variables, maps) - {"remote_addr"})
        has_maps = bool(template.variables & maps.keys())
        if self.address:
            return [{}] if has_maps or not names else []
        ways = [self._claims] if self._claims else []
        for name in names:
            if name == "http_authorization":
                ways += [{name: f"Bearer {self._token}"}, {name: self.text}]
            elif built_in(name) is CLAIMS:
                ways += [] if self._claims else [{name: self.text}]
            elif has_maps or built_in(name).is_secret:
                ways.append({name: self._token})
        return ways

    def _read_network(self) -> Network | None:
        if self.address:
            return ip_network(self.address.text)
        with suppress(BadTermsError):
            return read_range(self.text)
        return None


class GivenReaders(Readers):
    """Readers whose variables have the values that they are given, and are otherwise empty."""

    _values: dict[str, str]

    def variable(self, name: str, shape: KeyShape = AS_IT_IS) -> Reader:
        if name in self.maps or name == "remote_addr":
            return super().variable(name, shape)
        return lambda _: self._values.get(name, "")

    def apply(self, read: Reader, address: Address, values: dict[str, str]) -> str:
        self._values = values
        return read(Request(address, "GET", "http", "", "/", MultiDict[str]()))


def _unverified_payload(token: str) -> dict[str, Any]:
    """A JWT's. It only says whom to look for, so an expired token will do."""
    with suppress(ValueError, RecursionError):
        _, encoded, _ = token.split(".")
        if isinstance(payload := json.loads(urlsafe_b64decode(encoded + "==")), dict):
            return payload
    return {}


def _claims_by_variable(payload: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        claims = claims_in(payload, names, 0)
        return {CLAIMS.name + name: text for name, text in claims.texts.items() if text}
    return {}
