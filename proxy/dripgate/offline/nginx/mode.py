"""What the kinds of import share, and the few things in which they differ."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dripgate.offline.nginx.access import AccessRule
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.sites import Site
from dripgate.offline.nginx.tree import CommentedEntry, Directive, Settings
from dripgate.offline.nginx.variables import VariableTranslator
from dripgate.offline.nginx.zones import Use, Zones


@dataclass(frozen=True)
class Source:
    """The configuration that is being imported, with the translators that every mode uses."""

    http: Directive
    # Where relative paths start.
    folder: Path
    site: Site
    # The names that lead to each server.
    hosts: dict[Directive, list[str]]
    variables: VariableTranslator
    zones: Zones
    report: ImportReport


@dataclass
class Draft:
    """A route without its hosts, and with its limits not yet in their final form."""

    path: str
    comments: list[str]
    # Its destination, and the settings that go with that.
    answer: Settings = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    rules: list[AccessRule] = field(default_factory=list)

    @property
    def open_rules(self) -> list[AccessRule]:
        return [rule for rule in self.rules if not rule.why_closed]

    @property
    def closing_rules(self) -> list[AccessRule]:
        return [rule for rule in self.rules if rule.why_closed]


class Mode(Protocol):
    """One kind of import. `convert` calls these in the order in which they stand here."""

    upstreams: dict[str, CommentedEntry]
    # Then nginx goes on doing all that is not a limit, so only limits can be lost.
    keeps_nginx: bool

    def routes_of(self, server: Directive) -> list[Draft]: ...

    def for_other_hosts(self, draft: Draft) -> Draft:
        """Returns a route of the default server, as it must be for hosts that no route names."""

    def settings(self) -> Settings:
        """Returns the top-level settings."""

    def advice(self, drafts: list[Draft]) -> str:
        """Returns what the operator has to do next."""
