"""Choosing a route: the host first, like nginx's `server`, then the path, like its `location`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from dripgate.engine.regex import Regex


@dataclass(frozen=True, slots=True)
class Location:
    text: str
    kind: Literal["exact", "prefix", "priority_prefix", "regex"]
    # For a regex, its source.
    path: str
    regex: Regex | None = None


class Locations:
    """An exact path wins, then the longest prefix if it is `^~`, a regex, the longest prefix."""

    def __init__(self, entries: Iterable[tuple[Location, Any]]) -> None:
        self._exact: dict[str, Any] = {}
        self._prefixes: dict[str, tuple[Any, bool]] = {}
        self._regexes: list[tuple[Regex, Any]] = []
        for location, value in entries:
            if location.regex:
                self._regexes.append((location.regex, value))
            elif location.kind == "exact":
                self._exact[location.path] = value
            else:
                self._prefixes[location.path] = value, location.kind == "priority_prefix"
        self._prefix_lengths = sorted({len(prefix) for prefix in self._prefixes}, reverse=True)

    def find(self, uri: str) -> Any:
        if uri in self._exact:
            return self._exact[uri]
        longest = None
        for length in self._prefix_lengths:
            if entry := self._prefixes.get(uri[:length]):
                longest, beats_regexes = entry
                if beats_regexes:
                    return longest
                break
        for regex, value in self._regexes:
            if regex.matches(uri):
                return value
        return longest


class Router:
    """Finds the value of the route that serves a host and a normalised path."""

    def __init__(self, entries: Iterable[tuple[tuple[str, ...], Location, Any]]) -> None:
        """Each entry is a route's hosts, its path and its value."""
        by_host: dict[str | None, list[tuple[Location, Any]]] = {None: []}
        for hosts, path, value in entries:
            for host in hosts or [None]:
                by_host.setdefault(host, []).append((path, value))
        self._other_hosts = Locations(by_host[None])
        self._hosts = {host: Locations(found) for host, found in by_host.items() if host}
        self._has_wildcards = any(host.startswith("*.") for host in self._hosts)

    def find(self, host: str, uri: str) -> Any:
        locations = self._hosts.get(host)
        if self._has_wildcards:
            while locations is None and (host := host.partition(".")[2]):
                locations = self._hosts.get("*." + host)
        return (self._other_hosts if locations is None else locations).find(uri)
