"""Turns variables, templates and maps into functions of a request, once for each configuration."""

from collections.abc import Callable, Mapping

from dripgate.engine.key_shape import KeyShape, folded, shortened
from dripgate.engine.policy import MapPolicy, phase_of
from dripgate.engine.regex import Captures
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.templates import Template, Variable
from dripgate.engine.variables import Phase, Reader, ValuesReader, built_in

ResultReader = Callable[[Request, Captures | None], str]

AS_IT_IS = KeyShape()


class Readers:
    """A `KeyShape` applies to the text that a reader returns, and never to what a map matches."""

    def __init__(self, maps: Mapping[str, MapPolicy]) -> None:
        self.maps = maps
        # Not `functools.cache`: its cycle would keep an old map until a full collection.
        self._map_readers: dict[tuple[str, KeyShape], Reader] = {}

    def variable(self, name: str, shape: KeyShape = AS_IT_IS) -> Reader:
        """The reader raises BadRequestError if the request has two different values."""
        if name in self.maps:
            if (name, shape) not in self._map_readers:
                self._map_readers[name, shape] = self._compile_map(name, shape)
            return self._map_readers[name, shape]
        if name == "remote_addr" and shape != AS_IT_IS:
            ipv4_prefix, ipv6_prefix = shape.ipv4_prefix, shape.ipv6_prefix
            return lambda request: _grouped_address(request, ipv6_prefix, ipv4_prefix)
        found = built_in(name)
        return found.read(found.member(name)) if found.read else _sole(name, self.values(name))

    def values(self, name: str) -> ValuesReader:
        """Reads every value that a request has for the variable."""
        if name not in self.maps and (found := built_in(name)).read_all:
            return found.read_all(found.member(name))
        read = self.variable(name)
        return lambda request: (read(request),)

    def template(self, template: Template, shape: KeyShape = AS_IT_IS) -> Reader:
        return _joined([self._part(part, shape) for part in template.parts])

    def key(self, template: Template, shape: KeyShape) -> Reader:
        readers = [self._part(part, shape) for part in template.parts]
        if shape.ignore_case:
            readers = [
                read if isinstance(part, str) else _then(read, folded)
                for part, read in zip(template.parts, readers, strict=True)
            ]
        is_from_body = phase_of(template.variables, self.maps) == Phase.BODY
        return _then(_joined(readers), shortened) if is_from_body else _joined(readers)

    def _part(self, part: str | Variable, shape: KeyShape) -> Reader:
        if isinstance(part, str):
            return lambda _: part
        return self.variable(part.name, shape)

    def _compile_map(self, name: str, shape: KeyShape) -> Reader:
        policy = self.maps[name]
        read_source = self.template(policy.source)
        read_default = self.template(policy.default, shape)
        is_of_address = policy.source.parts == (Variable("remote_addr"),)
        table = policy.table
        results = [self._result(*result, shape) for result in policy.results]

        def read(request: Request) -> str:
            text = read_source(request)
            if found := table.find(text, request.address if is_of_address else None):
                result, regex = found
                if isinstance(result, str):
                    return result
                return results[result](
                    request, regex.search(text) if regex and regex.groups else None
                )
            return read_default(request)

        return read

    def _result(self, template: Template, groups: frozenset[str], shape: KeyShape) -> ResultReader:
        def compile_part(part: str | Variable) -> ResultReader:
            if isinstance(part, Variable) and part.name in groups:
                group = int(part.name) if part.name.isdigit() else part.name
                return lambda _, captures: (captures and captures[group]) or ""
            read = self._part(part, shape)
            return lambda request, _: read(request)

        parts = [compile_part(part) for part in template.parts]
        if len(parts) == 1:
            return parts[0]
        return lambda request, captures: "".join([part(request, captures) for part in parts])


def _grouped_address(request: Request, ipv6_prefix: int, ipv4_prefix: int) -> str:
    """A lambda cannot have C types, so it calls this."""
    return request.address.grouped(ipv6_prefix, ipv4_prefix)


def _joined(readers: list[Reader]) -> Reader:
    if len(readers) == 1:
        return readers[0]
    return lambda request: "".join([read(request) for read in readers])


def _then(read: Reader, change: Callable[[str], str]) -> Reader:
    return lambda request: change(read(request))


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
