"""Benchmarks of dripgate beside its peers. docs/performance.md describes the method.

What is measured:

    scenarios   the scenarios of CPU time per request, and their targets
    throughput  alternating rounds of one of those
    checks      whether a round did its scenario's work
    comparison  the ratios between its contenders
    waiting     ten thousand held requests: their memory, and how punctually they go
    bystander   a well-behaved client's latency during a flood
    streaming   very large bodies, and what they cost in memory
    overload    a backend with more than it can do, behind `max_in_flight`
    rls         Envoy's rate limit service: its checks a second, and their latency
    replay      `dripgate simulate` on a long log

With what:

    plan        what the command line asked for
    setups      what a proxy is asked to be, in terms that favour none
    api         the requests and keys of a JSON API
    tls         the certificate, protocol and cipher
    access_log  the fields of a log, and the count of its lines
    peers       how each proxy is configured and started
    backend     the nginx that stands behind the proxies
    store       the Redis that holds their zones
    load        wrk
    processes   pinned processes, their CPU time and memory
    report      the results as Markdown

All traffic stays on loopback. Linux only: the figures come from /proc.
"""


class BenchmarkError(Exception):
    """A run did not do what it set out to measure, so it yields no figure."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BenchmarkError(otherwise)
