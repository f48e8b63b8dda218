"""The tokens that a language model's answer says it used, by the names that each API has."""

from typing import NamedTuple

BYTES_PER_TOKEN = 4
# Far above any real count, and far below what overflows a cost.
MAX_TOKENS = 10**9

# A row is one API's counts, which add up: OpenAI's chat, Anthropic and Responses, Gemini, Ollama.
# Rows are never added to each other, since a gateway may report the same tokens in two ways.
INPUT_COUNTS = (
    ("prompt_tokens",),
    ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    ("promptTokenCount", "toolUsePromptTokenCount"),
    ("prompt_eval_count",),
)
OUTPUT_COUNTS = (
    ("completion_tokens",),
    ("output_tokens",),
    ("candidatesTokenCount", "thoughtsTokenCount"),
    ("eval_count",),
)
TOTAL_COUNTS = (("total_tokens",), ("totalTokenCount",))
COUNT_NAMES = frozenset(name for row in INPUT_COUNTS + OUTPUT_COUNTS + TOTAL_COUNTS for name in row)


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class ReportedCounts:
    """The last value of each count. A stream's reports are running totals, so none are added."""

    __slots__ = ("_counts",)

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def update(self, report: dict[str, object]) -> None:
        for name, count in report.items():
            if name in COUNT_NAMES and isinstance(count, (int, float)) and count >= 0:
                self._counts[name] = int(min(count, MAX_TOKENS))

    def totals(self) -> tuple[int | None, int | None, int]:
        """The input and the output, each None if unknown, and the total or 0."""
        # No prompt is empty, so 0 is a backend's way to say that it has not counted.
        input_tokens, output_tokens = self.sum_of(INPUT_COUNTS) or None, self.sum_of(OUTPUT_COUNTS)
        total = self.sum_of(TOTAL_COUNTS) or 0
        if not (input_tokens or output_tokens or total):
            # A backend that does not count may report zeros, which no real answer uses.
            return None, None, 0
        if total and input_tokens is None:
            input_tokens = max(0, total - (output_tokens or 0))
            output_tokens = output_tokens or 0
        elif output_tokens is None and total > (input_tokens or 0):
            output_tokens = total - (input_tokens or 0)
        return input_tokens, output_tokens, total

    def sum_of(self, rows: tuple[tuple[str, ...], ...]) -> int | None:
        """By the row with the highest sum. None if no count in any row was reported."""
        highest = None
        for row in rows:
            total = 0
            for name in row:
                if name in self._counts:
                    total += self._counts[name]
                    highest = max(highest or 0, total)
        return highest


def tokens_in(text_bytes: int) -> int:
    return (text_bytes + BYTES_PER_TOKEN - 1) // BYTES_PER_TOKEN
