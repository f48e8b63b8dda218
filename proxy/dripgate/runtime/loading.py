"""Turns the configuration into what the running processes keep of it. It is meant for a thread."""

from dataclasses import dataclass
from pathlib import Path

from dripgate.config.extras import require_extras
from dripgate.config.policy import policy_of
from dripgate.config.settings import Config
from dripgate.config.warnings import warnings_for
from dripgate.engine.policy import Policy
from dripgate.runtime.collector import full_collections_paused
from dripgate.runtime.watch import Watch


@dataclass(frozen=True)
class Loaded:
    # Without `maps`, which hold objects for every entry. The policy has them as plain tables.
    config: Config
    policy: Policy
    warnings: list[str]

    @classmethod
    def of(cls, config: Config) -> "Loaded":
        require_extras(config)
        return cls(config.model_copy(update={"maps": {}}), policy_of(config), warnings_for(config))


def load(path: Path, watch: Watch) -> Loaded:
    with full_collections_paused():
        return Loaded.of(watch.load(path))
