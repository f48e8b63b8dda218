"""Which key an operator means by an override, and how much of it may be stored and shown."""

from dripgate.admin.found_keys import KeyFinder
from dripgate.admin.keys import readings_of
from dripgate.admin.readings import Reading
from dripgate.admin.runtime import Runtime
from dripgate.admin.terms import BadTermsError, quoted
from dripgate.engine.policy import ZonePolicy, variables_behind
from dripgate.engine.variables import built_in
from dripgate.stores.store import MASK, KeyOrFingerprint, Store, label_of, shown_key, split_key
from dripgate.stores.usage import stored_name

MIN_CREDENTIAL_LENGTH = 16


def choices_of(
    runtime: Runtime, store: Store, zone: ZonePolicy, text: str, looked_up: str
) -> list[KeyOrFingerprint]:
    """An id gives way to its key, where that is known: a key is the same on every node."""
    found = KeyFinder(runtime, store).behind_id(zone, text, looked_up)
    return [found.key] if found and isinstance(found.key, str) else readings_of(zone, text)


def check_unseen_key(runtime: Runtime, zone: ZonePolicy, key: str) -> None:
    """Refuses what looks like a token or an API key, given in place of the key that it leads to.

    Such an override would never hold, and its label would publish the credential.
    """
    text = split_key(key)[1]
    reading = Reading(text, runtime.policy)
    for derived in [] if reading.network else reading.derived_keys_in(zone):
        if text not in derived:
            meant = quoted(label_of(zone.spec, derived))
            raise BadTermsError(f"this is not a key, but leads to the key {meant}; give that")


def label_for(runtime: Runtime, zone: ZonePolicy, key: str, is_known: bool) -> str:
    """Text that no request has had may be a mistyped credential, so less of it is shown."""
    if is_known:
        return stored_name(shown_key(zone.spec, key))[1:].decode()
    entry, text = split_key(key)
    sources = variables_behind(zone.key[entry].variables, runtime.policy.maps)
    if len(text) >= MIN_CREDENTIAL_LENGTH and any(built_in(each).is_secret for each in sources):
        return MASK + text[-4:]
    return label_of(zone.spec, key)
