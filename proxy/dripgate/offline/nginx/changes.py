"""The steps that `--limits-only` prints, for the nginx that stays."""

from collections.abc import Callable, Iterable, Iterator
from textwrap import fill, indent

from dripgate.offline.nginx.limit_routes import always_returns
from dripgate.offline.nginx.mode import Source
from dripgate.offline.nginx.report import in_file_order
from dripgate.offline.nginx.tree import Directive, one_line

_WIDTH = 100
_MARGIN = " " * 6


class Changes:
    def __init__(self) -> None:
        self._steps: list[tuple[str, str]] = []

    def delete(self, directives: Iterable[Directive], why: str) -> None:
        if places := _listed(directives):
            self._steps.append((f"Delete these directives, {why}:", places))

    def copy(self, directives: Iterable[Directive], block: Directive, why: str) -> None:
        if places := _listed(directives):
            target = one_line(f"the start of the {block.name} at {block.place}")
            self._steps.append((f"Copy these directives to {target}, {why}:", places))

    def add(self, lines: str, blocks: Iterable[Directive], why: str) -> None:
        if places := _listed(blocks):
            title = f"Add the lines below at the start of each of these blocks, {why}:"
            self._steps.append((title, f"{places}\n{lines}"))

    def add_to_http(self, lines: str) -> None:
        self._steps.append(("Add the lines below to the http block:", lines))

    def text(self) -> str:
        steps = (
            fill(f"{number}. {title}", _WIDTH, subsequent_indent="   ", break_on_hyphens=False)
            + f"\n\n{indent(body, _MARGIN)}\n"
            for number, (title, body) in enumerate(self._steps, start=1)
        )
        opening = "\nChange nginx as follows. The line numbers are those before any change.\n\n"
        return opening + "".join(steps) if self._steps else ""


def _listed(directives: Iterable[Directive]) -> str:
    return "".join(
        one_line(f"{each.place}: {each.name}") + "\n" for each in in_file_order(directives)
    )


def blocks_in(block: Directive) -> Iterator[Directive]:
    """Yields a server or a location, and the locations in it."""
    yield block
    for location in block.own("location"):
        yield from blocks_in(location)


def turn_limits_off(
    source: Source, kinds: tuple[str, ...], is_needed: Callable[[Directive], bool], changes: Changes
) -> None:
    """Deletes nginx's limits, except in the blocks where dripgate cannot take their place.

    Those are the blocks that were not imported, and those for which `is_needed` holds. Each keeps
    all that is in force in it, and so do the locations inside it, which would otherwise inherit.
    """
    carried = source.report.carried
    keeping: dict[Directive, None] = {}
    deleted = source.http.own(*kinds)[:]
    for block in (each for server in source.http.own("server") for each in blocks_in(server)):
        own = block.own(*kinds)
        if block.name == "server":
            is_imported = block in carried
        else:
            is_imported = all(each in carried for each in own)
        if block.parent in keeping or not is_imported or is_needed(block):
            keeping[block] = None
        else:
            deleted += own
    places = {(each.place, each.name) for each in deleted}
    for block in (each for each in keeping if not always_returns(each)):
        find = block.own if block.parent in keeping else block.inherited
        lost = (each for kind in kinds for each in find(kind) if (each.place, kind) in places)
        changes.copy(lost, block, "where nginx must go on limiting")
    changes.delete(deleted, "since dripgate now applies the limits")


def note_own_refusal_pages(source: Source, blocks: list[Directive], statuses: set[int]) -> None:
    for page in (each for block in blocks for each in block.inherited("error_page")):
        if statuses & {int(code) for code in page.args[:-1] if code.isdecimal()}:
            source.report.note(page, "dripgate's refusals do not get this page.")
