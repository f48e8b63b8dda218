"""Finds the usage in a language model's answer, and measures its text, as the bytes pass.

Every format is a series of JSON objects, here called events, with something between them: the
`data:` of server-sent events, the commas of an array, a line break or nothing.

JSON parsers hold at least a whole string, and a string here may have any size. So this only
follows strings and brackets, which tells it where it is, and gives the few small values that
matter to `json`. Usage counts only as a member of an event, or of the event's `message` or
`response`. A client can have the same words put anywhere deeper.
"""

import json

from dripgate.payloads.llm_usage import OUTPUT_COUNTS, ReportedCounts

MAX_KEPT_BYTES = 16 * 1024
QUOTE, BACKSLASH, COLON, COMMA, SPACE, LETTER_U = 0x22, 0x5C, 0x3A, 0x2C, 0x20, 0x75
OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = 0x7B, 0x7D, 0x5B, 0x5D

# What the scanner is reading. TOOL_INPUT and FIELD last through a whole value, however nested.
NAME, OTHER_VALUE, TEXT, DELTA, TOOL_INPUT, FIELD = 0, 1, 2, 3, 4, 5

USAGE_NAMES = (b"usage", b"usageMetadata")
WRAPPER_NAMES = (b"message", b"response")
# What a member's value is, by its name and its place.
KINDS_ANYWHERE = {
    **dict.fromkeys((b"content", b"text", b"refusal", b"transcript", b"partial_json"), TEXT),
    **dict.fromkeys((b"thinking", b"reasoning", b"reasoning_content"), TEXT),
    **dict.fromkeys((b"arguments", b"args", b"input"), TOOL_INPUT),
}
KINDS_IN_WRAPPER = {**KINDS_ANYWHERE, **dict.fromkeys(USAGE_NAMES, FIELD)}
KINDS_IN_EVENT = {
    **KINDS_IN_WRAPPER,
    **dict.fromkeys((b"type", b"done", b"prompt_eval_count", b"eval_count"), FIELD),
    b"response": TEXT,
    b"delta": DELTA,
}

# Clients stop reading at any of these, without waiting for the end of the body.
DONE = b"[DONE]"
LAST_EVENTS = frozenset(
    [
        (b"type", b'"message_stop"'),
        (b"type", b'"response.completed"'),
        (b"type", b'"response.incomplete"'),
        (b"type", b'"response.failed"'),
        (b"done", b"true"),
    ]
)

_decode = json.JSONDecoder().raw_decode


class AnswerScanner:
    __slots__ = (
        "_delta_bytes",
        "_depth",
        "_done_bytes",
        "_has_report",
        "_is_escaped",
        "_is_in_string",
        "_is_in_wrapper",
        "_is_last_event",
        "_kept",
        "_kept_from",
        "_kind",
        "_name",
        "_reported_output",
        "_reported_text_bytes",
        "_text_bytes",
        "_text_bytes_at_last_report",
        "_value_depth",
        "counts",
        "has_ended",
    )

    def __init__(self) -> None:
        self.counts = ReportedCounts()
        # Whether the stream has said that it is over.
        self.has_ended = False
        # The brackets that are open: now, and where the current member's value began.
        self._depth = self._value_depth = 0
        self._kind = NAME
        self._name = b""
        self._is_in_string = self._is_escaped = self._is_in_wrapper = False
        self._has_report = self._is_last_event = False
        # How much of `[DONE]` has just been read.
        self._done_bytes = 0
        # The name or field being read: its part in earlier pieces, and its start in this one.
        self._kept, self._kept_from = b"", -1
        self._text_bytes = self._delta_bytes = self._text_bytes_at_last_report = 0
        # The highest count of output that was reported, and the text that had passed by then.
        self._reported_output = self._reported_text_bytes = 0

    def feed(self, data: bytes) -> None:
        at, size = 0, len(data)
        while at < size:
            if self._is_in_string:
                at = self._read_string(data, at)
            elif self._depth:
                self._read_in_event(data, at)
                at += 1
            else:
                self._read_between_events(data[at])
                at += 1
        if self._kept_from >= 0:
            self._kept, self._kept_from = self._take_kept(data, size), 0

    def has_text_after_last_report(self) -> bool:
        return self._all_text_bytes() != self._text_bytes_at_last_report

    def unreported_text_bytes(self) -> int:
        """The model's text since the count of output last rose."""
        return max(0, self._all_text_bytes() - self._reported_text_bytes)

    def _all_text_bytes(self) -> int:
        # The Responses API streams its text as deltas, and then repeats it several times.
        return self._delta_bytes or self._text_bytes

    def _read_between_events(self, byte: int) -> None:
        if byte == OPEN_BRACE:
            self._depth, self._kind = 1, NAME
        self._done_bytes = self._done_bytes + 1 if byte == DONE[self._done_bytes] else 0
        if self._done_bytes == len(DONE):
            self._done_bytes, self.has_ended = 0, True

    def _read_in_event(self, data: bytes, at: int) -> None:
        byte = data[at]
        if byte == QUOTE:
            self._is_in_string = True
            if self._kind == NAME:
                self._kept_from = at + 1
        elif byte == COLON and self._kind == NAME:
            self._begin_value(at + 1)
        elif byte in (OPEN_BRACE, OPEN_BRACKET):
            self._depth += 1
            if self._kind < TOOL_INPUT:
                self._kind = NAME
        elif byte in (COMMA, CLOSE_BRACE, CLOSE_BRACKET):
            if self._depth == self._value_depth:
                self._end_value(data, at)
            if byte != COMMA:
                self._depth -= 1
                if not self._depth:
                    self._end_event()
        elif self._kind == TOOL_INPUT and byte > SPACE:
            self._text_bytes += 1

    def _read_string(self, data: bytes, start: int) -> int:
        """Reads to the end of the string or of the piece, and returns where to go on."""
        at, size, escape_bytes, is_escaped = start, len(data), 0, self._is_escaped
        while at < size:
            byte = data[at]
            if is_escaped:
                # `\n` is one byte of text, and `\uXXXX` is taken for three.
                is_escaped = False
                escape_bytes += 3 if byte == LETTER_U else 1
            elif byte == BACKSLASH:
                is_escaped = True
            elif byte == QUOTE:
                break
            at += 1
        self._is_escaped = is_escaped
        if self._kind in (TEXT, TOOL_INPUT):
            self._text_bytes += at - start - escape_bytes
        elif self._kind == DELTA:
            self._delta_bytes += at - start - escape_bytes
        if at < size:
            self._is_in_string = False
            if self._kind == NAME:
                self._name = self._take_kept(data, at)
        return at + 1

    def _begin_value(self, at: int) -> None:
        kinds = KINDS_ANYWHERE
        if self._depth == 1:
            kinds, self._is_in_wrapper = KINDS_IN_EVENT, self._name in WRAPPER_NAMES
        elif self._depth == 2 and self._is_in_wrapper:
            kinds = KINDS_IN_WRAPPER
        self._kind, self._value_depth = kinds.get(self._name, OTHER_VALUE), self._depth
        if self._kind == FIELD:
            self._kept_from = at

    def _end_value(self, data: bytes, at: int) -> None:
        if self._kind == FIELD:
            self._on_field(self._name, self._take_kept(data, at).strip())
        self._kind = NAME

    def _take_kept(self, data: bytes, end: int) -> bytes:
        """What is too long is cut, and is then no known name and no valid JSON."""
        end = min(end, self._kept_from + MAX_KEPT_BYTES - len(self._kept))
        kept = data[self._kept_from : end]
        if self._kept:
            kept, self._kept = self._kept + kept, b""
        self._kept_from = -1
        return kept

    def _on_field(self, name: bytes, value: bytes) -> None:
        if name in (b"type", b"done"):
            self._is_last_event |= (name, value) in LAST_EVENTS
        elif value != b"null":
            try:
                report, _ = _decode(value.decode())
            except (ValueError, RecursionError):
                return
            self.counts.update(report if isinstance(report, dict) else {name.decode(): report})
            self._has_report = True

    def _end_event(self) -> None:
        if self._has_report:
            self._text_bytes_at_last_report = self._all_text_bytes()
            output = self.counts.sum_of(OUTPUT_COUNTS) or 0
            if output > self._reported_output:
                self._reported_output, self._reported_text_bytes = output, self._all_text_bytes()
        self.has_ended |= self._is_last_event
        self._has_report = self._is_last_event = False
