"""What became of each directive: it was carried over, or a warning names it.

A translator calls `carry` for a directive whose meaning it has put into the result, and `note` for
anything that it drops or changes, be it only a parameter. Reading a directive records nothing, so
`leftovers` can report whatever is left.
"""

from collections.abc import Iterable
from itertools import groupby

from dripgate.offline.nginx.tree import Directive, one_line

_MAX_NAMES_SHOWN = 4


class ImportReport:
    def __init__(self) -> None:
        self.carried: set[Directive] = set()
        self.noted: set[Directive] = set()
        # Blocks whose warning also stands for all that they hold.
        self.noted_whole: set[Directive] = set()
        # Limits that an nginx that stays must go on applying.
        self.kept: set[Directive] = set()
        self._by_text: dict[str, dict[Directive, None]] = {}

    def carry(self, *directives: Directive | None) -> None:
        self.carried.update(filter(None, directives))

    def note(self, directive: Directive, text: str) -> None:
        self.noted.add(directive)
        self._by_text.setdefault(text, {})[directive] = None

    def keep(self, limit: Directive, text: str) -> None:
        self.kept.add(limit)
        self.note(limit, text)

    def note_whole(self, block: Directive, text: str) -> None:
        self.noted_whole.add(block)
        self.note(block, text)

    def note_parameters(self, directive: Directive, names: Iterable[str]) -> None:
        if dropped := ", ".join(names):
            self.note(directive, f"dripgate has no such parameter, and leaves out {dropped}.")

    def lines(self) -> list[str]:
        """Returns one warning for each text, with all the places that it is about."""
        groups = [(in_file_order(found), text) for text, found in self._by_text.items()]
        groups.sort(key=lambda group: (group[0][0].file, group[0][0].line, group[1]))
        return [_warning(directives, text) for directives, text in groups]


def in_file_order(directives: Iterable[Directive]) -> list[Directive]:
    """Sorts directives, and drops the repeats that come of including one file several times."""
    unique = {(each.file, each.line, each.name): each for each in directives}
    return [unique[place] for place in sorted(unique)]


def _warning(directives: list[Directive], text: str) -> str:
    first = directives[0]
    names = list(dict.fromkeys(each.name for each in directives))
    shown = ", ".join(names[:_MAX_NAMES_SHOWN]) + " and others" * (len(names) > _MAX_NAMES_SHOWN)
    others = [each for each in directives if each.place != first.place]
    also = "; ".join(
        f"{one_line(file)}:{_line_ranges({each.line for each in found})}"
        for file, found in groupby(others, lambda each: each.file)
    )
    return one_line(f"{first.place}: {shown}: {text}") + (f" Also at {also}." if also else "")


def _line_ranges(lines: set[int]) -> str:
    """Returns text such as `3, 7-9`."""
    starts = sorted(line for line in lines if line - 1 not in lines)
    ends = sorted(line for line in lines if line + 1 not in lines)
    ranges = zip(starts, ends, strict=True)
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)
