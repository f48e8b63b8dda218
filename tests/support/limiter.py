"""Decisions without sockets."""

from multidict import CIMultiDict

from dripgate.config import parse_config, policy_of
from dripgate.engine.address import parse_address
from dripgate.engine.limiter import Limiter
from dripgate.engine.request import Request
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from tests.support.clock import START_MS
from tests.support.proxies import complete


def make_request(target="/", client="192.0.2.1", method="GET", host="example.com", headers=()):
    return Request(parse_address(client), method, "http", host, target, CIMultiDict(headers))


class LocalLimiter(Limiter):
    """The real limiter, from YAML, on tables in a folder."""

    def __init__(self, yaml, folder):
        policy = policy_of(parse_config(complete(yaml, "http://127.0.0.1:9")))
        self.folder = ZoneFolder(folder)
        self.folder.prepare(policy.zone_specs, START_MS)
        super().__init__(policy, LocalStore(folder, policy.zone_specs))

    def close(self):
        self.folder.close()

    def decide(self, at_ms, target="/", **options):
        """The ticket of a request that stays in flight, unless the test settles it."""
        return self.check(make_request(target, **options), START_MS + at_ms)

    def outcomes(self, count, at_ms=0, target="/", **options):
        return [self.decide(at_ms, target, **options).outcome for _ in range(count)]
