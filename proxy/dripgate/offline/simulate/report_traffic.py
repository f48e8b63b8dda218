"""The parts of the report that say who sent requests, and when."""

from collections.abc import Iterator

from dripgate.limits.units import format_duration
from dripgate.offline.simulate.charts import traffic_chart
from dripgate.offline.simulate.markup import Html, tag
from dripgate.offline.simulate.summary import Busiest, Client, Moment, Timeline, ZoneSummary
from dripgate.offline.simulate.wording import Times, counted, describe_moment

HIT_COLUMNS = ("delayed", "refused", "denied")
SECONDS_SHOWN = 3
SENDERS_SHOWN = 3
# The rest are one click away.
CLIENTS_SHOWN = 5


def with_colour_key(column: str, label: str) -> Html:
    has_colour = column in ("passed", *HIT_COLUMNS, "other")
    return tag("span", tag("i", css=f"key {column}") if has_colour else "", label)


def charts(timeline: Timeline, other: str) -> Iterator[Html]:
    """`other` is what to call the timeline's column of that name."""
    names = {column: column for column in ("passed", "delayed", "refused")}
    if any(timeline.denied):
        names["denied"] = "denied"
    if any(timeline.other):
        names["other"] = other
    caption = tag("span", f"Requests in each {format_duration(timeline.step_s * 1000)}, in UTC.")
    yield tag("p", caption, *(with_colour_key(*each) for each in names.items()), css="legend")
    yield Html(traffic_chart(timeline, names, height=220))
    hit = {column: column for column in HIT_COLUMNS if any(getattr(timeline, column))}
    # When so few are hit, they are barely visible in the chart above.
    if hit and sum(sum(getattr(timeline, column)) for column in hit) < sum(timeline.passed) / 20:
        yield tag("p", f"Only those {' or '.join(hit)}:")
        yield Html(traffic_chart(timeline, hit, height=140))


def moments(timeline: Timeline, busiest: Busiest, times: Times) -> Iterator[Html]:
    yield tag("h3", "The busiest minutes, and who sent the most")
    yield _moments(busiest.minutes, times)
    yield tag("h3", "The busiest seconds")
    yield _moments(busiest.seconds[:SECONDS_SHOWN], times)
    if timeline.step_s > 60:
        which = f"The busiest minute of each {format_duration(timeline.step_s * 1000)}"
    else:
        which = "Every second" if timeline.step_s == 1 else "Every minute"
    yield tag("details", tag("summary", f"{which}, in order"), _moments(timeline.moments, times))


def _moments(listed: list[Moment], times: Times) -> Html:
    return tag("ol", *(_moment(moment, times) for moment in listed), css="rows moments")


def _moment(moment: Moment, times: Times) -> Html:
    start = tag("span", tag("b", times.moment(moment)))
    when = tag("div", start, tag("span", describe_moment(moment)))
    shown = moment.senders[:SENDERS_SHOWN]
    senders = [tag("span", tag("code", each.key), f" ({each.requests:,})") for each in shown]
    if rest := moment.requests - sum(each.requests for each in shown):
        senders.append(tag("span", f"others ({rest:,})"))
    return tag("li", when, tag("div", *senders))


def clients(zone: ZoneSummary, times: Times) -> Iterator[Html]:
    is_whole = len(zone.most_hit) == zone.clients_hit
    yield tag("h3", "The clients hit" if is_whole else f"The {len(zone.most_hit)} clients hit most")
    keys = with_colour_key("passed", "active"), with_colour_key("refused", "hit")
    caption = tag("span", "From first to last, within the whole log:")
    yield tag("p", caption, *keys, css="legend")
    rows = [_client(client, zone.timeline, times) for client in zone.most_hit]
    yield tag("ol", *rows[:CLIENTS_SHOWN], css="rows clients")
    if rest := rows[CLIENTS_SHOWN:]:
        more = tag("summary", f"{len(rest)} more")
        yield tag("details", more, tag("ol", *rest, css="rows clients"))


def _client(client: Client, timeline: Timeline, times: Times) -> Html:
    active = client.first_time, client.last_time
    hit = client.first_hit_time, client.last_hit_time
    counts = f"{counted(client.requests, 'request')}: {client.delayed:,} delayed, "
    counts += f"{client.refused:,} refused"
    bars = _bar("passed", *active, timeline), _bar("refused", *hit, timeline)
    facts = f"active {times.span(*active)}", f"hit {times.span(*hit)}", f"peak {times.peak(client)}"
    return tag(
        "li",
        tag("div", tag("code", client.key), tag("small", counts)),
        tag(
            "div",
            tag("div", *bars, css="track"),
            tag("small", *(tag("span", each) for each in facts)),
        ),
    )


def _bar(css: str, first_s: int, last_s: int, timeline: Timeline) -> Html:
    span_s = len(timeline.passed) * timeline.step_s
    left, width = (first_s - timeline.start) / span_s, (last_s + 1 - first_s) / span_s
    return tag("i", css=css, style=f"left:{left:.2%};width:{width:.2%}")
