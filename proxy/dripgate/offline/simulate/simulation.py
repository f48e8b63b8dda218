"""From logs to a summary: read, order, replay, count and advise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, tee

from dripgate.config.policy import policy_of
from dripgate.config.settings import Config
from dripgate.engine.address import TrustedProxies
from dripgate.engine.policy import Policy
from dripgate.errors import OperatorError
from dripgate.offline.simulate import cost_notes, differences, gaps
from dripgate.offline.simulate.advice import Advisor
from dripgate.offline.simulate.answers import AnswerReader
from dripgate.offline.simulate.claims import claim_fields_of
from dripgate.offline.simulate.entry import BANNED_BY_HAND, EVERY_HEADER, Entry
from dripgate.offline.simulate.files import BAD_LINES_SHOWN, Log, why_no_requests
from dripgate.offline.simulate.formats.notes import notes_on_formats
from dripgate.offline.simulate.formats.templates import TextFormat
from dripgate.offline.simulate.lines import LineParser
from dripgate.offline.simulate.ordering import WINDOW_LINES, Ordering, spread_over_seconds
from dripgate.offline.simulate.replay import Replay, Result
from dripgate.offline.simulate.run import Run, with_zones_enforced
from dripgate.offline.simulate.statistics import Statistics
from dripgate.offline.simulate.summary import IfEnforced, Lines, Summary, ZoneSummary
from dripgate.offline.simulate.wording import counted, describe_late, describe_remainder, rule_title
from dripgate.offline.simulate.zone_statistics import MAX_CLIENTS
from dripgate.printing import printable


@dataclass(frozen=True)
class Options:
    advises: bool = True
    spreads: bool = False
    window_lines: int = WINDOW_LINES
    # For lines that do not say.
    host: str | None = None
    scheme: str | None = None
    log_format: TextFormat | None = None


def simulate(
    config: Config,
    logs: Sequence[Log],
    options: Options,
    on_result: Callable[[Result], None] | None = None,
    on_advice: Callable[[float], None] = lambda share: None,
) -> Summary:
    """Replays the logs and returns the summary. `on_advice` gets the advice's progress."""
    simulation = _Simulation(config, logs, options)
    with ExitStack() as stack:
        advisors = {
            name: stack.enter_context(closing(Advisor(config, simulation.policy, name)))
            for name in simulation.zones
            if options.advises
        }
        count = simulation.statistics.add
        for result in simulation.results():
            count(result)
            if on_result:
                on_result(result)
            if advisors and result.charges:
                for charge in result.charges:
                    entry, name = result.entry, charge.zone.name
                    advisors[name].add(charge, entry.time_ms, entry.service_ms, result.costs)
        summary = simulation.summary()
        for name, advisor in advisors.items():
            simulation.add_advice(
                summary, name, advisor, lambda share: on_advice(share / len(advisors))
            )
    return summary


class _Simulation:
    def __init__(self, config: Config, logs: Sequence[Log], options: Options) -> None:
        self._config, self._logs, self._options = config, logs, options
        self.policy = policy = policy_of(config)
        self._proxies = TrustedProxies(config.trusted_proxies, "X-Forwarded-For")
        answers = AnswerReader(policy)
        self._parser = parser = LineParser(
            self._proxies if config.trusted_proxies else None,
            gaps.headers_read_by(policy),
            answers if answers.is_needed else None,
            keeps_denials=bool(policy.deny_rules),
            claim_fields=claim_fields_of(policy),
            log_format=options.log_format,
        )
        self._ordering = Ordering(options.window_lines)
        entries = self._ordering.sort([log.entries(parser) for log in logs])
        if options.spreads:
            entries = spread_over_seconds(entries)

        # To find the first entry a whole window is read, which shows what these logs record.
        if (first := next(entries, None)) is None:
            raise OperatorError(why_no_requests(logs))
        self._first = first
        self._entries: Iterator[Entry] = chain([self._first], entries)
        given = {"host": options.host, "scheme": options.scheme}
        self.logged_fields = parser.logged_fields | {name for name, value in given.items() if value}
        self._unjudged = gaps.unjudged_zones(policy, self.logged_fields)
        if not config.proxies_anything:
            self._unjudged |= gaps.zones_unseen_by_gateways(policy)
        self._unjudged_rules = gaps.unjudged_rules(policy, self.logged_fields)
        self._rules = [rule for rule in policy.deny_rules if rule.name not in self._unjudged_rules]
        self.zones = {
            name: zone for name, zone in config.zones.items() if name not in self._unjudged
        }
        self._dry_zones = {
            name for name in self.zones if any(use.dry_run for use in policy.uses_of(name))
        }
        self._as_written = self._run(policy)
        self.statistics = self._as_written.statistics
        # A dry run bans nobody, and waits for no slot, so only a second replay shows its effect.
        self._enforced = (
            self._run(with_zones_enforced(policy)) if self._dry_zones else self._as_written
        )

    def _run(self, policy: Policy) -> Run:
        replay = Replay(
            self._config,
            policy,
            self.zones,
            self._options.host or "",
            self._options.scheme or "http",
            self._unjudged_rules,
            self.logged_fields,
        )
        specs = [policy.zones[name].spec for name in self.zones]
        rules = [rule.name for rule in policy.deny_rules]
        return Run(policy, replay, Statistics(replay.store, specs, rules, self._first.time_ms))

    def _run_of(self, zone: str) -> Run:
        return self._enforced if zone in self._dry_zones else self._as_written

    def results(self) -> Iterator[Result]:
        """Returns what the proxy would decide, with the configuration as it is written."""
        if self._dry_zones:
            return self._results_beside_enforced()
        return self._as_written.replay.play_all(self._entries)

    def _results_beside_enforced(self) -> Iterator[Result]:
        entries, copy = tee(self._entries)
        results = self._as_written.replay.play_all(entries)
        for result, enforced in zip(results, self._enforced.replay.play_all(copy), strict=True):
            self._enforced.statistics.add(enforced)
            yield result

    def summary(self) -> Summary:
        statistics, logs = self.statistics, self._logs
        enforced = self._enforced.statistics
        statistics.flush()
        enforced.flush()
        timeline, busiest = enforced.traffic()
        return Summary(
            files=[printable(log.name) for log in logs],
            first_time=statistics.first_ms / 1000,
            last_time=statistics.last_ms / 1000,
            lines=Lines(
                readable=sum(log.readable for log in logs),
                unreadable=sum(log.unreadable for log in logs),
                first_unreadable=[line for log in logs for line in log.bad_lines][:BAD_LINES_SHOWN],
                late=self._ordering.late,
                window=self._options.window_lines,
                messages=sum(log.messages for log in logs),
            ),
            requests=statistics.requests(),
            peak_rate=statistics.peak_rate(),
            zones={name: self._summary_of(name) for name in self.zones},
            unjudged=self._unjudged,
            deny={rule.name: statistics.deny[rule.name].summary(rule) for rule in self._rules},
            unjudged_deny=self._unjudged_rules,
            timeline=timeline,
            busiest=busiest,
            if_enforced=IfEnforced(enforced.requests(), enforced.peak_rate())
            if self._dry_zones
            else None,
            notes=[*self._notes_on_the_log(), *self._notes_on_rules(), *self._notes_on_zones()],
        )

    def _summary_of(self, name: str) -> ZoneSummary:
        uses, run = self.policy.uses_of(name), self._run_of(name)
        last_s = run.statistics.last_ms // 1000
        summary = run.statistics.zones[name].summary(self.zones[name], last_s)
        summary.dry_run = name in self._dry_zones
        summary.partly_enforced = summary.dry_run and not all(use.dry_run for use in uses)
        if not any(use.has_fixed_cost for use in uses):
            summary.total_cost = run.replay.costs.totals[name]
        return summary

    def add_advice(
        self, summary: Summary, name: str, advisor: Advisor, on_progress: Callable[[float], None]
    ) -> None:
        zone, run = summary.zones[name], self._run_of(name)
        zone.advice_withheld = cost_notes.why_no_advice(name, run.replay.costs, self.logged_fields)
        if advisor.saw_only_plans:
            zone.advice_withheld = "it is for the zone's own amounts, and every request had a plan"
        if zone.advice_withheld or not (advice := advisor.advise(on_progress)):
            return
        zone.advice = advice
        advice.warning = describe_remainder(summary.lines)
        advice.differs_because = list(differences.reasons(name, zone, advice, advisor, run))
        advice.notes.extend(cost_notes.on_advice(name, run.replay.costs))

    def _notes_on_the_log(self) -> Iterator[str]:
        yield from notes_on_formats(
            self._parser.logged_fields, sum(log.messages for log in self._logs)
        )
        if self.statistics.whole_seconds and self._options.spreads:
            yield (
                "The log's times are whole seconds. Requests that share one were spread evenly "
                "across it, which can understate bursts. Without --spread they arrive together."
            )
        elif self.statistics.whole_seconds:
            yield (
                "The log's times are whole seconds. Requests that share one arrived together at "
                "its start, which can overstate bursts. --spread spaces them evenly instead."
            )
        if 0 < self.statistics.whole_seconds < self.statistics.total:
            yield (
                "The logs are of mixed formats. Where a line lacks what others have, a header "
                "counted as absent and a request as over at once."
            )
        if late := self._ordering.late:
            yield describe_late(late, self._options.window_lines)
        if "host" not in self.logged_fields and any(route.host for route in self._config.routes):
            yield "The log names no host, so routes with a host got no requests. Give --host."
        if BANNED_BY_HAND in self._parser.logged_fields:
            yield "The log has requests that a ban by hand refused. They were replayed without it."
        if self._proxies.has(self._first.address):
            yield (
                f"The first request's client, {self._first.address.text}, is a trusted proxy. If "
                "the log has its address in place of the clients', they all count as one."
            )

    def _notes_on_rules(self) -> Iterator[str]:
        for name in self._unjudged_rules:
            if count := self.statistics.deny[name].requests:
                yield (
                    f"{rule_title(name)} was taken to match the {counted(count, 'request')} that "
                    "it denied when the log was written, and no others."
                )
        for rule in self._rules:
            read = gaps.variables_of_rule(self.policy, rule)
            yield from self._notes_on_variables(rule_title(rule.name), read, read)
            if len(self.statistics.deny[rule.name].clients) >= MAX_CLIENTS:
                yield f"{rule_title(rule.name)} matched more addresses than are counted."

    def _notes_on_variables(self, subject: str, read: set[str], matched: set[str]) -> Iterator[str]:
        """`subject` reads some variables, and needs the real text of some of those."""
        unseen = gaps.headers_behind(read) & self._parser.unseen_headers
        if unseen and EVERY_HEADER in self.logged_fields:
            yield (
                f"{subject} reads {', '.join(sorted(unseen))}, which no line's headers have. "
                "Its figures hold only if no client sent that."
            )
        if gaps.may_miss_a_hashed_query(self.policy, matched, self.logged_fields):
            yield (
                f"{subject} matches on $request_uri, and dripgate's log hides the values in "
                "its query behind hashes. A pattern that looks for one matched nothing."
            )

    def _notes_on_zones(self) -> Iterator[str]:
        notes = list(self._as_written.notes_on_waits())
        yield from notes
        for note in self._enforced.notes_on_waits():
            if note not in notes:
                yield f"{note} That is with the dry-run zones enforced."
        if 0 < len(self._dry_zones) < len(self.zones):
            yield (
                "The zones that are no dry runs are shown as they are today. Enforcing the others "
                "may change their figures."
            )
        for name in self.zones:
            run = self._run_of(name)
            read, matched = gaps.variables_of(self.policy, name), gaps.matched_by(self.policy, name)
            yield from self._notes_on_variables(f"Zone {name}", read, matched)
            yield from cost_notes.on_figures(
                self.policy, name, run.replay.costs, self.logged_fields
            )
            if run.statistics.zones[name].has_too_many_clients:
                yield (
                    f"Zone {name} has over {MAX_CLIENTS:,} clients. Its counts of clients, and the "
                    "shares in its advice, cover the first so many and those that stood out later."
                )
            if evictions := run.evictions(name):
                yield (
                    f"Zone {name} was full, and forgot {counted(evictions, 'key')} too early. The "
                    "proxy would too, though not the same ones. Raise its size."
                )
