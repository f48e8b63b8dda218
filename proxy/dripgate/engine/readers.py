"""Turns variables, templates and maps into functions of a request, once for each configuration."""

from collections.abc import Callable, Mapping

from dripgate.engine.policy import MapPolicy
from dripgate.engine.regex import Captures
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Reader, ValuesReader, built_in

ResultReader = Callable[[Request, Captures | None], str]

WHOLE_ADDRESS = 128


class Readers:
    """`ipv6_prefix` shapes the text that a reader returns, and never what a map matches."""

    def __init__(self, maps: Mapping[str, MapPolicy]) -> None:
        self._maps = maps
        # Not `functools.cache`: its cycle would keep an old map until a full collection.
        self._map_readers: dict[tuple[str, int], Reader] = {}

    def variable(self, name: str, ipv6_prefix: int = WHOLE_ADDRESS) -> Reader:
        """The reader raises BadRequestError if the request has two different values."""
        if name in self._maps:
            if (name, ipv6_prefix) not in self._map_readers:
                self._map_readers[name, ipv6_prefix] = self._compile_map(name, ipv6_prefix)
            return self._map_readers[name, ipv6_prefix]
        if name == "remote_addr" and ipv6_prefix != WHOLE_ADDRESS:
            return lambda request: request.address.grouped(ipv6_prefix)
        found = built_in(name)
        return found.read(found.member(name)) if found.read else _sole(name, self.values(name))

    def values(self, name: str) -> ValuesReader:
        """Reads every value that a request has for the variable."""
        if name not in self._maps and (found := built_in(name)).read_all:
            return found.read_all(found.member(name))
        read = self.variable(name)
        return lambda request: (read(request),)

    def template(self, template: Template, ipv6_prefix: int = WHOLE_ADDRESS) -> Reader:
        readers = [self._part(part, ipv6_prefix) for part in template.parts]
        if len(readers) == 1:
            return readers[0]
        return lambda request: "".join([read(request) for read in readers])

    def _part(self, part: str | Variable, ipv6_prefix: int) -> Reader:
        if isinstance(part, str):
            return lambda _: part
        return self.variable(part.name, ipv6_prefix)

    def _compile_map(self, name: str, ipv6_prefix: int) -> Reader:
        policy = self._maps[name]
        read_source = self.template(policy.source)
        read_default = self.template(policy.default, ipv6_prefix)
        table = policy.table
        results = [self._result(*result, ipv6_prefix) for result in policy.results]

        def read(request: Request) -> str:
            if found := table.find(text := read_source(request)):
                result, regex = found
                if isinstance(result, str):
                    return result
                return results[result](
                    request, regex.search(text) if regex and regex.groups else None
                )
            return read_default(request)

        return read

    def _result(self, template: Template, groups: frozenset[str], ipv6_prefix: int) -> ResultReader:
        def compile_part(part: str | Variable) -> ResultReader:
            if isinstance(part, Variable) and part.name in groups:
                group = int(part.name) if part.name.isdigit() else part.name
                return lambda _, captures: (captures and captures[group]) or ""
            read = self._part(part, ipv6_prefix)
            return lambda request, _: read(request)

        parts = [compile_part(part) for part in template.parts]
        if len(parts) == 1:
            return parts[0]
        return lambda request, captures: "".join([part(request, captures) for part in parts])


def _sole(name: str, read_all: ValuesReader) -> Reader:
    def read(request: Request) -> str:
        values = read_all(request)
        if len(values) == 1:
            return values[0]
        if len(set(values)) > 1:
            # The backend might use one while the limit counted the other.
            raise BadRequestError(f"${name} arrived twice, with different values")
        return values[0] if values else ""

    return read
