"""Sizes and timeouts, and the settings of a client's connection."""

import re

from dripgate.config.units import parse_integer, parse_size
from dripgate.limits.units import UNIT_MS, format_duration, format_size
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.sites import Site
from dripgate.offline.nginx.tree import Directive, Settings

_DAY_MS = UNIT_MS["d"]
_UNIT_MS = {**UNIT_MS, "": 1000, "w": 7 * _DAY_MS, "M": 30 * _DAY_MS, "y": 365 * _DAY_MS}
_DURATION_PART = re.compile(r"([0-9]{1,12})(ms|[smhdwMy]|(?![0-9])) *")
_LONGEST_TIMEOUT_MS = 365 * _DAY_MS
_HEAD_BYTES = range(1 << 10, (1 << 20) + 1)


def duration_ms_of(directive: Directive) -> int:
    """Reads a time in nginx's syntax, such as `1m30s`."""
    if not directive.args or _DURATION_PART.sub("", directive.args[0]):
        raise directive.error("it takes a time, such as 30s")
    parts = _DURATION_PART.findall(directive.args[0])
    return sum(int(count) * _UNIT_MS[unit] for count, unit in parts)


def timeout_text(duration_ms: int) -> str:
    return format_duration(min(duration_ms, _LONGEST_TIMEOUT_MS))


def timeout_ms_of(directive: Directive | None, report: ImportReport) -> int:
    """Carries a timeout over. Returns 0 if there is none that dripgate can have."""
    if not directive:
        return 0
    if duration_ms := duration_ms_of(directive):
        report.carry(directive)
    else:
        report.note(directive, "dripgate has no timeout of 0, and keeps its default.")
    return duration_ms


def max_body_size_of(block: Directive, report: ImportReport) -> str:
    given = block.setting("client_max_body_size")
    report.carry(given)
    return format_size(given.parsed(given.args[0], parse_size)) if given else "1m"


def head_bytes_of(buffers: Directive) -> int:
    """Returns the `max_head_size` that is nearest to these `large_client_header_buffers`."""
    count = buffers.parsed(buffers.args[0], lambda text: parse_integer(text, 1, 1 << 30))
    size_bytes = count * buffers.parsed(buffers.args[1], parse_size)
    return min(max(size_bytes, _HEAD_BYTES[0]), _HEAD_BYTES[-1])


def connection_settings(site: Site, report: ImportReport) -> Settings:
    """Returns the settings that hold before a request has a route."""
    settings: Settings = {}
    if buffers := site.shared_setting("large_client_header_buffers", report):
        settings["max_head_size"] = format_size(size_bytes := head_bytes_of(buffers))
        if size_bytes == _HEAD_BYTES[-1]:
            report.note(buffers, f"dripgate takes a head of {format_size(size_bytes)} at most.")
    underscores = site.shared_setting("underscores_in_headers", report)
    if underscores and underscores.args[0].lower() == "on":
        settings["allow_underscores"] = True
    timeouts = {}
    for ours, name in (("head", "client_header_timeout"), ("idle", "keepalive_timeout")):
        given = site.shared_setting(name, report)
        if duration_ms := timeout_ms_of(given, report):
            timeouts[ours] = timeout_text(duration_ms)
        if given and given.args[1:]:
            report.note(given, "dripgate sends no Keep-Alive header.")
    return {**settings, "timeouts": timeouts} if timeouts else settings
