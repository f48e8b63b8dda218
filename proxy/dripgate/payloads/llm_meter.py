"""What one answer of a language model has used: as it reports that, or else by an estimate."""

import zlib

from dripgate.payloads.llm_scanner import AnswerScanner
from dripgate.payloads.llm_usage import Usage, tokens_in

ZLIB_ENCODINGS = ("gzip", "x-gzip", "deflate")
# Tells zlib to take either header, gzip's or its own.
EITHER_HEADER = 32 + zlib.MAX_WBITS
INFLATED_PIECE_BYTES = 64 * 1024
MEDIA_TYPES = ("audio/", "image/", "video/")


class UsageMeter:
    """Takes the body in pieces, cut anywhere, and keeps almost none of it."""

    __slots__ = (
        "_inflater",
        "_is_media",
        "_is_readable",
        "_is_success",
        "_left_bytes",
        "_prompt_tokens",
        "_scanner",
        "_unread_bytes",
    )

    def __init__(
        self, status: int, content_type: str, encoding: str, size_bytes: int, prompt_tokens: int
    ) -> None:
        """`size_bytes` is the body's, or -1 if unknown. `prompt_tokens` is an estimate."""
        media_type, encoding = content_type.partition(";")[0].strip().lower(), encoding.lower()
        # In any other type the model's text stands unescaped, and could pose as usage.
        has_events = media_type in ("", "text/event-stream") or "json" in media_type
        self._is_readable = has_events and encoding in ("", "identity", *ZLIB_ENCODINGS)
        self._is_media = media_type.startswith(MEDIA_TYPES)
        self._is_success = 200 <= status < 300
        self._inflater = zlib.decompressobj(EITHER_HEADER) if encoding in ZLIB_ENCODINGS else None
        self._scanner = AnswerScanner()
        self._prompt_tokens = prompt_tokens
        self._left_bytes = size_bytes
        # What could not be read counts as text, so that it is not free.
        self._unread_bytes = 0

    def feed(self, data: bytes) -> bool:
        """Returns whether the answer is complete."""
        if not self._is_readable:
            self._unread_bytes += 0 if self._is_media else len(data)
        elif self._inflater is None:
            self._scanner.feed(data)
        else:
            self._inflate(data)
        self._left_bytes -= len(data)
        return self._left_bytes == 0 or self._scanner.has_ended

    def _inflate(self, data: bytes) -> None:
        inflater = self._inflater
        assert inflater is not None
        try:
            piece = inflater.decompress(data, INFLATED_PIECE_BYTES)
            while piece:
                self._scanner.feed(piece)
                piece = inflater.decompress(inflater.unconsumed_tail, INFLATED_PIECE_BYTES)
        except zlib.error:
            self._unread_bytes += len(data)
            self._is_readable = False
        # Whatever follows the compressed stream would pile up inside zlib.
        if inflater.eof:
            self._unread_bytes += len(inflater.unused_data)
            self._is_readable = False

    def usage(self, is_complete: bool) -> Usage:
        scanner = self._scanner
        input_tokens, output_tokens, total = scanner.counts.totals()
        if self._is_success:
            if input_tokens is None:
                input_tokens = self._prompt_tokens
            if output_tokens is None or scanner.has_text_after_last_report() or not is_complete:
                text_bytes = scanner.unreported_text_bytes() + self._unread_bytes
                output_tokens = (output_tokens or 0) + tokens_in(text_bytes)
        input_tokens, output_tokens = input_tokens or 0, output_tokens or 0
        return Usage(input_tokens, output_tokens, max(total, input_tokens + output_tokens))
