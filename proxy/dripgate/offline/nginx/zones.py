"""`limit_req`, `limit_conn` and `limit_rate`, as zones and their uses.

nginx sets a burst or a status where a zone is used. What all the uses of a zone agree on is written
once, in the zone, so call `adopt` on all uses before `route_settings` on any.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial

from dripgate.config.units import parse_integer, parse_size
from dripgate.limits.units import format_size
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import (
    CommentedEntry,
    Directive,
    Settings,
    UntranslatableError,
    unique_name,
)
from dripgate.offline.nginx.variables import VariableTranslator

NGINX_STATUS = 503
_SMALLEST_ZONE_BYTES = 32 << 10
_LARGEST_ZONE_BYTES = 16 << 30
_ALL_KINDS = ("limit_req", "limit_conn", "limit_rate")
_BY_ADDRESS = "$remote_addr"
_NEVER_EMPTY = re.compile(r"^[^$]|\$\{?(remote_addr|host|server_name|uri|request_uri)\b")

_parse_count = partial(parse_integer, least=0, most=1_000_000_000)
_parse_positive = partial(parse_integer, least=1, most=1_000_000_000)
_parse_status = partial(parse_integer, least=400, most=599)


@dataclass(frozen=True)
class Use:
    directive: Directive
    zone: str
    settings: Settings
    # None for a zone that refuses nothing.
    status: int | None
    # The other directives that it was made from, such as the one that sets its status.
    modifiers: tuple[Directive | None, ...]
    # None if dripgate lacks nginx's key, and so counts by address.
    key: str | None = _BY_ADDRESS
    longest_delay_ms: int = 0

    @property
    def has_another_key(self) -> bool:
        return self.key is None

    @property
    def counts_everybody(self) -> bool:
        """Whether its key is never empty."""
        return bool(self.key and _NEVER_EMPTY.search(self.key))

    @property
    def effect(self) -> str:
        """The same text for all uses that limit alike."""
        return f"{self.zone} {self.settings} {self.status}"


def followed_by(first: list[Use], later: list[Use]) -> list[Use]:
    """Returns the limits on a request that nginx redirects from one location to another.

    nginx applies each kind of limit once, in the first location that has any.
    """
    kinds = {use.directive.name for use in first}
    return first + [use for use in later if use.directive.name not in kinds]


class Zones:
    def __init__(
        self, http: Directive, variables: VariableTranslator, report: ImportReport
    ) -> None:
        self.entries: dict[str, CommentedEntry] = {}
        self.status = NGINX_STATUS
        self._variables = variables
        self._report = report
        self._declared: dict[str, Directive] = {}
        self._conn_limits: dict[str, int] = {}
        self._keys: dict[str, str | None] = {}
        self._milli_per_s: dict[str, int] = {}
        self._common: dict[str, Settings] = {}
        self._bucket = cache(self._add_bucket)
        self._slots = cache(self._add_slots)
        self._pacer = cache(self._add_pacer)
        for directive in http.own("limit_req_zone", "limit_conn_zone"):
            name, _, size = directive.options(1).get("zone", "").partition(":")
            if not (name and size):
                raise directive.error("it needs zone=NAME:SIZE")
            if self._declared.setdefault(name, directive) is not directive:
                raise directive.error(f"{name} is already declared at {self._declared[name].place}")
            if directive.name == "limit_req_zone" and directive.args[0].strip():
                self._bucket(name)

    def uses_in(self, block: Directive, kinds: tuple[str, ...] = _ALL_KINDS) -> list[Use]:
        """Returns a block's limits in the order that nginx applies them.

        Each kind is inherited on its own.
        """
        translators = {
            "limit_req": self._request_limit,
            "limit_conn": self._connection_limit,
            "limit_rate": self._bandwidth_limit,
        }
        uses = [translators[kind](each, block) for kind in kinds for each in block.inherited(kind)]
        by_zone: dict[str, Use] = {}
        for use in filter(None, uses):
            if by_zone.setdefault(use.zone, use) is not use:
                raise use.directive.error(f"this level already uses {use.zone}")
        return list(by_zone.values())

    def _request_limit(self, directive: Directive, block: Directive) -> Use | None:
        options = directive.options()
        if "zone" not in options or options.keys() - {"zone", "burst", "nodelay", "delay"}:
            raise directive.error('it takes zone=, burst= and nodelay or delay=, and ends with ";"')
        if not self._is_declared(options["zone"], directive):
            return None
        settings: Settings = {}
        if burst := directive.parsed(options.get("burst", "0"), _parse_count):
            settings["burst"] = burst
            last = next((name for name in reversed(options) if name.endswith("delay")), None)
            if last == "nodelay":
                settings["nodelay"] = True
            elif last == "delay":
                settings["delay"] = directive.parsed(options["delay"], _parse_count)
        use = self._use(directive, block, self._bucket(options["zone"]), settings)
        if "nodelay" in settings or "dry_run" in settings:
            return use
        waiting = max(burst - directive.parsed(options.get("delay", "0"), _parse_count), 0)
        delay_ms = waiting * 1_000_000 // self._milli_per_s[options["zone"]]
        return replace(use, longest_delay_ms=delay_ms)

    def _connection_limit(self, directive: Directive, block: Directive) -> Use | None:
        name, limit = directive.args[0], directive.parsed(directive.args[1], _parse_positive)
        if not self._is_declared(name, directive):
            return None
        if self._conn_limits.setdefault(name, limit) != limit:
            self._report.note(
                directive,
                f"a zone has one limit, so this use of {name} is a zone of its own, "
                "and counts its requests apart from the others.",
            )
        return self._use(directive, block, self._slots(name, limit), {})

    def _use(self, directive: Directive, block: Directive, zone: str, settings: Settings) -> Use:
        if block.is_on(f"{directive.name}_dry_run"):
            settings["dry_run"] = True
        given = block.setting(f"{directive.name}_status")
        status = given.parsed(given.args[0], _parse_status) if given else NGINX_STATUS
        modifiers = given, block.setting(f"{directive.name}_dry_run")
        return Use(directive, zone, settings, status, modifiers, self._keys[zone])

    def _bandwidth_limit(self, rate: Directive, block: Directive) -> Use | None:
        after = block.value("limit_rate_after", "0")
        if "$" in rate.args[0] + after:
            self._report.note(rate, "a rate cannot come from a variable, so nothing is paced.")
            return None
        if not (bytes_per_s := rate.parsed(rate.args[0], parse_size)):
            self._report.carry(rate)
            return None
        self._report.note(
            rate, "nginx paces each response alone; now an address's responses share it."
        )
        zone = self._pacer(bytes_per_s, rate.parsed(after, parse_size))
        return Use(rate, zone, {}, None, (block.setting("limit_rate_after"),))

    def _is_declared(self, name: str, use: Directive) -> bool:
        if name in self._declared and self._declared[name].name == f"{use.name}_zone":
            # With an empty key, a zone limits nothing.
            return bool(self._declared[name].args[0].strip())
        self._report.keep(
            use,
            f"no {use.name}_zone declares {name}, so this limit is MISSING. "
            "Import the file that has both.",
        )
        return False

    def _add_bucket(self, name: str) -> str:
        directive = self._declared[name]
        options = directive.options(1)
        written = re.fullmatch(r"([0-9]+)(?:r/([sm]))?", options.get("rate", "1"))
        if not written or options.keys() - {"zone", "rate", "sync"}:
            raise directive.error("it takes a key, zone=NAME:SIZE and a rate such as rate=10r/s")
        count, unit = directive.parsed(written[1], _parse_positive), written[2] or "s"
        rate, comments = f"{count}r/{unit}", []
        milli_per_s, lost = divmod(count * 1000, 60)
        self._milli_per_s[name] = milli_per_s if unit == "m" else count * 1000
        if unit == "m" and lost:
            comments.append(
                f"nginx rounds {rate} down to this rate. Write {rate} for the exact one."
            )
            rate = f"{milli_per_s // 1000}.{milli_per_s % 1000:03}r/s"
        return self._add_declared(name, {"rate": rate}, comments)

    def _add_slots(self, name: str, limit: int) -> str:
        return self._add_declared(name, {"algorithm": "concurrency", "limit": limit}, [])

    def _add_declared(self, name: str, rule: Settings, comments: list[str]) -> str:
        directive = self._declared[name]
        options = directive.options(1)
        self._report.carry(directive)
        try:
            key = self._variables.template(directive.args[0])
        except UntranslatableError as error:
            key = None
            text = f"{error}. Until you give {name} a key, it counts every request by address."
            self._report.note(directive, text)
            comments.append(f"CHECK THE KEY: {error}.")
        if "sync" in options:
            self._report.note(directive, "to share a zone between machines, set redis.")
        size_bytes = directive.parsed(options["zone"].partition(":")[2], parse_size)
        size = format_size(min(max(size_bytes, _SMALLEST_ZONE_BYTES), _LARGEST_ZONE_BYTES))
        settings = {"key": key or _BY_ADDRESS, "size": size, **rule}
        zone = self._add(name, CommentedEntry(settings, [directive.place, *comments]))
        self._keys[zone] = key
        return zone

    def _add_pacer(self, bytes_per_s: int, burst_bytes: int) -> str:
        rate = format_size(bytes_per_s)
        settings: Settings = {"key": _BY_ADDRESS, "algorithm": "bandwidth", "rate": f"{rate}/s"}
        if burst_bytes:
            settings["burst"] = format_size(burst_bytes)
        return self._add(f"limit_rate_{rate}", CommentedEntry(settings))

    def _add(self, wanted: str, entry: CommentedEntry) -> str:
        name = unique_name(wanted, self.entries)
        key = str(entry.settings["key"])
        if any(each in key for each in ("remote_addr", *self._variables.maps)):
            entry.settings["ipv6_prefix"] = 128
        self.entries[name] = entry
        return name

    def adopt(self, uses: list[Use]) -> None:
        """Takes the uses of all routes, and moves what they agree on into their zones."""
        statuses = Counter(use.status for use in uses if use.status)
        self.status = statuses.most_common(1)[0][0] if statuses else NGINX_STATUS
        by_zone: dict[str, list[Use]] = {}
        for use in uses:
            by_zone.setdefault(use.zone, []).append(use)
            self._report.carry(*use.modifiers)
            if use.has_another_key:
                self._report.note(use.directive, "its zone has another key than in nginx.")
            else:
                self._report.carry(use.directive)
        for name, (first, *others) in by_zone.items():
            common = self._common[name] = {
                setting: value
                for setting, value in first.settings.items()
                if all(use.settings.get(setting) == value for use in others)
            }
            has_one_status = all(use.status == first.status for use in others)
            if has_one_status and first.status not in (None, self.status):
                common["status"] = first.status
            self.entries[name].settings |= common

    def route_settings(self, uses: list[Use]) -> Settings:
        """Returns a route's `limits`, and its `status` if it needs one."""
        limits = []
        for use in uses:
            own = {
                name: v for name, v in use.settings.items() if name not in self._common[use.zone]
            }
            limits.append({"zone": use.zone, **own} if own else use.zone)
        settings: Settings = {"limits": limits} if limits else {}
        refusing = [use for use in uses if use.status]
        if any(use.status != self._common[use.zone].get("status", self.status) for use in refusing):
            settings["status"] = status = refusing[0].status
            for use in refusing:
                if use.status != status:
                    text = f"beside limit_req it refuses with {status}, as a route has one status."
                    self._report.note(use.directive, text)
        return settings
