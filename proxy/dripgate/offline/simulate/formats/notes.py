"""What a reader of the results must know about the formats that the logs had."""

from collections.abc import Iterator, Set

from dripgate.offline.simulate.entry import HOST_NAMES, NO_PEER, NO_TIME_ZONE
from dripgate.offline.simulate.wording import counted

NOTES = {
    HOST_NAMES: (
        "Some clients are logged by host name, and the name stood for the address. A name is in "
        "no range and shares no prefix, and its ban held only on the routes of the zone."
    ),
    NO_PEER: (
        "Some lines have no peer's address, so the client is the last in X-Forwarded-For that is "
        "not a trusted proxy. A client can forge that, unless a proxy adds to the header, as "
        "Envoy does with use_remote_address."
    ),
    NO_TIME_ZONE: (
        "Some times have no time zone, as in HAProxy's log, and were taken for UTC. If they are "
        "local, then so are the times shown, and calendar windows start at the wrong hour."
    ),
}


def notes_on_formats(logged_fields: Set[str], messages: int) -> Iterator[str]:
    yield from (note for fact, note in NOTES.items() if fact in logged_fields)
    if messages:
        yield f"Skipped: {counted(messages, 'message')} that a program wrote about itself."
