"""The steps that `--limits-only` prints, for the nginx that stays."""

from collections.abc import Callable, Iterable
from textwrap import fill, indent

from dripgate.offline.nginx.locations import blocks_in
from dripgate.offline.nginx.mode import Source
from dripgate.offline.nginx.redirects import always_returns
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
            target = one_line(f"the end of the {block.name} at {block.place}")
            self._steps.append((f"Copy these directives to {target}, {why}:", places))

    def add(self, lines: str, blocks: Iterable[Directive], why: str) -> None:
        if places := _listed(blocks):
            title = f"Add the lines below at the start of each of these blocks, {why}:"
            self._steps.append((title, f"{places}\n{lines}"))

    def add_to_http(self, lines: str) -> None:
        # nginx refuses a map that stands before map_hash_bucket_size.
        self._steps.append(("Add the lines below at the end of the http block:", lines))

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


def turn_limits_off(
    source: Source, kinds: tuple[str, ...], is_needed: Callable[[Directive], bool], changes: Changes
) -> None:
    """Deletes nginx's limits, except in the blocks where dripgate cannot take their place."""
    servers = source.http.own("server")
    deleted: list[Directive] = []
    copies: dict[Directive, list[Directive]] = {}
    for kind in kinds:
        keeping: dict[Directive, None] = {}
        for block in (each for server in servers for each in blocks_in(server)):
            if block.parent in keeping or is_needed(block) or _must_keep(block, kind, source):
                keeping[block] = None
            else:
                deleted += block.own(kind)
        if any(server not in keeping for server in servers):
            deleted += source.http.own(kind)
        places = {each.place for each in deleted if each.name == kind}
        for block in (each for each in keeping if each.own("location") or not always_returns(each)):
            in_force = block.own(kind) if block.parent in keeping else block.inherited(kind)
            copies.setdefault(block, []).extend(each for each in in_force if each.place in places)
    for block, lost in copies.items():
        changes.copy(lost, block, "where nginx must go on limiting")
    changes.delete(deleted, "since dripgate now applies the limits")


def _must_keep(block: Directive, kind: str, source: Source) -> bool:
    """Returns whether a block was not imported, or has a limit that dripgate may miss.

    It then keeps all its limits of this kind, and so do the locations in it, which would otherwise
    inherit them.
    """
    needed = [block] if block.name == "server" else block.own(kind)
    is_imported = source.report.carried.issuperset(needed)
    return not (is_imported and source.report.kept.isdisjoint(block.inherited(kind)))


def note_own_refusal_pages(source: Source, blocks: list[Directive], statuses: set[int]) -> None:
    for page in (each for block in blocks for each in block.inherited("error_page")):
        if statuses & {int(code) for code in page.args[:-1] if code.isdecimal()}:
            source.report.note(page, "dripgate's refusals do not get this page.")
