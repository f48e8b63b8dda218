"""The values of a request's variables, as `explain` shows them."""

import re
from collections.abc import Iterable, Iterator

from dripgate.config.settings import Config
from dripgate.engine.readers import Readers
from dripgate.engine.request import Request
from dripgate.offline.condition_wording import passed_on_by
from dripgate.printing import excerpt, printable

MAX_BODY_VALUE_LENGTH = 200
MAX_VALUES_SHOWN = 5
# Other values are shown, since seeing how a key is spelt is what the command is for.
_CREDENTIAL = re.compile(
    r"bearer_token|body_.*(pass(word|wd|phrase|code)?|pwd|secret|token|key|otp|pin|code)"
)


def quoted(text: str) -> str:
    return f'"{printable(text)}"'


class Values:
    def __init__(self, config: Config, readers: Readers, request: Request) -> None:
        self._config = config
        self._readers = readers
        self._request = request

    def is_credential(self, names: Iterable[str]) -> bool:
        passed_on, jwt = passed_on_by(self._config, names), self._config.jwt
        if jwt and not set(passed_on).isdisjoint(self._token_sources(jwt.source.variables)):
            return True
        return any(map(_CREDENTIAL.fullmatch, passed_on))

    def _token_sources(self, names: set[str]) -> set[str]:
        return {*passed_on_by(self._config, names), "http_authorization"}

    def of(self, name: str) -> Iterator[str]:
        """Yields what a variable or a map is for this request."""
        if name in self._config.maps:
            yield from self.of_maps({name})
        else:
            yield f"Here ${name} is {self.listed(name)}."

    def listed(self, name: str) -> str:
        values = self._readers.values(name)(self._request) or [""]
        shown = [self._shown(value, [name]) for value in values[:MAX_VALUES_SHOWN]]
        if len(values) > MAX_VALUES_SHOWN:
            shown.append(f"{len(values) - MAX_VALUES_SHOWN:,} more")
        return " and ".join(shown)

    def of_maps(self, names: set[str]) -> Iterator[str]:
        """Yields the result of each map among these names, and of each map that they read."""
        maps = self._config.maps
        pending = sorted(names & maps.keys())
        for name in pending:
            source = maps[name].source
            looked_up = self._shown(self._readers.template(source)(self._request), source.variables)
            yield f"Here ${name} is {self.listed(name)}, as {source.text} is {looked_up}."
            pending += sorted((source.variables & maps.keys()) - set(pending))

    def _shown(self, text: str, names: Iterable[str]) -> str:
        if text and self.is_credential(names):
            return '"***"'
        if any(name.startswith("body_") for name in passed_on_by(self._config, names)):
            return f'"{excerpt(text, MAX_BODY_VALUE_LENGTH)}"'
        return quoted(text)
