"""`allow` and `deny` lists, where the first match wins, as conditions.

A short list whose `allow`s come first is written in the rule. Any other becomes a map, which all
its routes share. A map takes the longest range, and that is the first match once the entries that
an earlier range covers are dropped.
"""

from dataclasses import dataclass
from functools import cache

from dripgate.engine.address import Network
from dripgate.offline.nginx.conditions import EVERYBODY, RequestFilter
from dripgate.offline.nginx.ranges import NEVER_MATCHES, is_mapped, parse_range
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import CommentedEntry, Directive, Settings
from dripgate.offline.nginx.variables import VariableTranslator

_MAX_ENTRIES_IN_A_RULE = 8
_ADDRESS = "$remote_addr"


@dataclass(frozen=True)
class AddressList:
    first: Directive
    # None stands for nobody. An address that matches no entry is neither denied nor allowed.
    denied: RequestFilter | None
    not_allowed: RequestFilter | None


class AddressLists:
    def __init__(self, variables: VariableTranslator, report: ImportReport) -> None:
        self._variables = variables
        self._report = report
        self._of_level = cache(self._translate)
        self._map_names: dict[str, str] = {}

    def in_force(self, block: Directive) -> AddressList | None:
        entries = block.inherited("allow", "deny")
        return self._of_level(entries[0].parent) if entries else None

    def _translate(self, level: Directive) -> AddressList:
        entries = level.own("allow", "deny")
        verdicts, otherwise = self._verdicts(entries)
        allowed, denied = (
            [text for text, verdict in verdicts.items() if verdict == wanted]
            for wanted in ("allow", "deny")
        )
        is_in_order = list(verdicts) == allowed + denied
        if len(verdicts) > _MAX_ENTRIES_IN_A_RULE or not is_in_order:
            variable = self._map(entries[0], verdicts, otherwise)
            by_map = (
                RequestFilter({variable: ["deny"]}),
                RequestFilter(unless={variable: ["allow"]}),
            )
            return AddressList(entries[0], *by_map)
        others = RequestFilter(unless={_ADDRESS: allowed}) if allowed else EVERYBODY
        if otherwise == "deny":
            return AddressList(entries[0], others, others)
        listed = RequestFilter({_ADDRESS: denied}, others.unless) if denied else None
        return AddressList(entries[0], listed, listed if otherwise == "allow" else others)

    def _verdicts(self, entries: list[Directive]) -> tuple[dict[str, str], str]:
        """Returns `allow` or `deny` for each range that can match, and the verdict of `all`."""
        verdicts: dict[Network, str] = {}
        lengths: set[int] = set()
        otherwise = ""
        for entry in entries:
            if entry.args[0] == "all":
                otherwise = entry.name
                self._report.carry(entry)
                break
            if entry.args[0] == "unix:":
                continue
            if entry.name == "allow" and is_mapped(entry.args[0]):
                self._report.note(entry, NEVER_MATCHES)
                continue
            network = entry.parsed(entry.args[0], parse_range)
            wider = (network.supernet(new_prefix=n) for n in lengths if n <= network.prefixlen)
            if not any(each in verdicts for each in wider):
                verdicts[network] = entry.name
                lengths.add(network.prefixlen)
                self._report.carry(entry)
        return {_text_of(network): verdict for network, verdict in verdicts.items()}, otherwise

    def _map(self, first: Directive, verdicts: dict[str, str], otherwise: str) -> str:
        default = {"default": otherwise} if otherwise else {}
        settings: Settings = {"from": _ADDRESS, **default, "values": verdicts}
        # Several levels may include one file.
        if (content := str(settings)) not in self._map_names:
            entry = CommentedEntry(settings, [first.place])
            self._map_names[content] = self._variables.add_map("access", entry)
        return self._map_names[content]


def _text_of(network: Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)
