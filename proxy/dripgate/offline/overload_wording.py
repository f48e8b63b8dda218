"""An upstream's limit, queue, buffer and `client_abort`, in plain words."""

from collections.abc import Iterator

from dripgate.config.overload import Queue
from dripgate.config.settings import Config
from dripgate.config.upstreams import Upstream
from dripgate.limits.units import describe_duration, describe_requests, format_size


def describe_upstreams(config: Config) -> Iterator[str]:
    """A paragraph for each upstream in use that has any of these settings."""
    for name, upstream in config.upstreams_in_use.items():
        if upstream.max_in_flight or upstream.buffer_bytes or upstream.client_abort:
            yield from ("", f"Upstream {name}:")
            yield from (f"  {sentence}" for sentence in _describe_upstream(config, upstream))


def _describe_upstream(config: Config, upstream: Upstream) -> Iterator[str]:
    if upstream.max_in_flight:
        yield from _describe_limit(upstream)
        if config.fleet:
            yield "Redis does not share this limit: each node sends that many."
        yield from _describe_queue(upstream.queue)
    if upstream.buffer_bytes:
        size = format_size(upstream.buffer_bytes)
        size += " B" if size.isdecimal() else ""
        yield f"Up to {size} of a request's body is read before it is forwarded."
        yield f"Up to {size} of a response is held for a client that reads slowly."
    elif upstream.max_in_flight:
        yield "Nothing is buffered, so a slow client keeps the backend busy: see buffer."
    if upstream.waits_after_abort:
        yield "If a client leaves, its request keeps its slots until the backend begins to answer."
    else:
        yield "If a client leaves, the backend's connection is closed and the slots are freed."


def _describe_limit(upstream: Upstream) -> Iterator[str]:
    if isinstance(limit := upstream.max_in_flight, int):
        yield f"Each server gets {describe_requests(limit)} at a time from this machine."
        yield "A request has its slot to the end of the response, however long that streams."
        return
    least, most = upstream.adaptive.bounds
    if least == most:
        yield f"Each server gets {describe_requests(most)} at a time from this machine."
        yield "The limit cannot adapt, as its min and max are the same."
    else:
        yield f"Each server gets {least} to {most} requests at a time from this machine."
        yield "Between those, the limit follows the server's latency."
    yield "A request has its slot until the response begins, so open streams are not limited."


def _describe_queue(queue: Queue) -> Iterator[str]:
    if not queue.has_places:
        yield "Nothing waits. The rest get 503, and are refunded."
        return
    wait = describe_duration(queue.max_wait_ms)
    yield f"Up to {queue.size:,} more may wait, for up to {wait}."
    yield "The rest get 503, and are refunded."
    if queue.priority:
        yield f"The lowest {queue.priority.text} goes first: 0 to 9, and 5 for any other value."
    among = "Within a priority, the" if queue.priority else "The"
    if queue.fair_by.text in ("", "$remote_addr"):
        yield f"{among} backend's time is shared equally by $remote_addr."
    elif not queue.fair_by.variables:
        yield f"{among} requests share one key, so one client can crowd out the others."
    else:
        yield f"{among} backend's time is shared equally by {queue.fair_by.text}."
        yield "Where that is empty, it is shared by address."
