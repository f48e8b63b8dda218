"""Usage, read from an answer's bytes."""

import gzip
import json
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.payloads.llm_meter import UsageMeter
from tests.support import llm
from tests.support.llm import JSON, SSE, cut, encoded, sse

PROMPT = 50
# 400 bytes, which are taken for 100 tokens.
TEXT = ['forty bytes of text, with a é and a "\n\\'] * 10
each_format = pytest.mark.parametrize("make", llm.FORMATS, ids=lambda make: make.__name__)


def metered(pieces, content_type=SSE, is_complete=True, status=200, encoding=""):
    """Like the proxy, it stops at the first sign that the answer is complete."""
    meter = UsageMeter(status, content_type, encoding, -1, PROMPT)
    return meter.usage(any(map(meter.feed, pieces)) or is_complete)


def bytewise(data):
    return cut(data, range(len(data)))


@each_format
def test_the_reported_usage_is_found_wherever_the_answer_is_cut(make):
    answer = make()
    body = answer.body
    assert metered(bytewise(body), answer.content_type) == answer.usage
    for at in range(len(body)):
        assert metered(cut(body, [at]), answer.content_type) == answer.usage, at


@given(
    st.sampled_from([make for make in llm.FORMATS if make is not llm.embeddings]),
    st.lists(st.text('"\\{}[]:,\nuaé😀') | st.sampled_from(llm.WORDS), min_size=1),
    st.lists(st.integers(0, 3000)),
)
def test_no_text_changes_the_reported_usage(make, words, places):
    answer = make(words)
    assert metered(cut(answer.body, places), answer.content_type) == answer.usage


@pytest.mark.parametrize(
    "answer",
    [
        llm.chat_stream(),
        llm.anthropic_stream(),
        llm.ollama_stream(),
        *(
            llm.responses_stream(last=f"response.{x}")
            for x in ("completed", "incomplete", "failed")
        ),
    ],
)
def test_a_stream_is_complete_at_its_last_event_and_no_sooner(answer):
    meter = UsageMeter(200, answer.content_type, "", -1, PROMPT)
    said = [meter.feed(each) for each in bytewise(answer.body.rstrip())]
    assert said.index(True) == len(said) - 1


def test_an_answer_of_known_size_is_complete_at_its_last_byte():
    body = llm.chat().body
    meter = UsageMeter(200, "Application/JSON; charset=utf-8", "", len(body), PROMPT)
    assert [meter.feed(body[:-1]), meter.feed(body[-1:])] == [False, True]
    assert meter.usage(True) == llm.chat().usage


@pytest.mark.parametrize(
    "answer", [llm.chat_stream(TEXT, has_usage=False), llm.responses_stream(TEXT, has_usage=False)]
)
def test_without_usage_the_text_is_counted_once_and_its_wrapping_not_at_all(answer):
    assert len("".join(TEXT).encode()) == 400
    for pieces in ([answer.body], bytewise(answer.body)):
        assert metered(pieces) == (PROMPT, 100, PROMPT + 100)


@pytest.mark.parametrize(
    ("make", "events", "usage"),
    [
        (llm.chat_stream, 6, (PROMPT, 50, 100)),
        (llm.responses_stream, 6, (PROMPT, 50, 100)),
        (llm.ollama_stream, 5, (PROMPT, 50, 100)),
        (llm.gemini_stream, 5, (39, 50, 89)),
        (llm.gemini_array, 5, (39, 50, 89)),
        (llm.anthropic_stream, 1, (37, 1, 38)),
        (llm.anthropic_stream, 8, (37, 51, 88)),
        (llm.anthropic_stream, -1, (38, 213, 251)),
        (llm.chat_stream, -1, (32, 208, 240)),
    ],
)
def test_a_stream_cut_short_costs_its_last_report_and_the_text_since(make, events, usage):
    answer = make(TEXT)
    assert metered(answer.events[:events], answer.content_type, is_complete=False) == usage


def test_a_stream_that_ends_in_an_error_is_not_charged_by_its_opening_event():
    error = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    assert metered([*llm.anthropic_stream(TEXT).events[:8], error]) == (37, 51, 88)


@pytest.mark.parametrize("output_tokens", [0, 1])
def test_text_that_follows_a_streams_last_report_is_not_free(output_tokens):
    opening = sse({"usage": {"prompt_tokens": 4, "completion_tokens": output_tokens}})
    rest = llm.chat_stream(TEXT, has_usage=False).events
    assert metered([opening, *rest]) == (4, output_tokens + 100, output_tokens + 104)


@pytest.mark.parametrize("is_complete", [True, False])
def test_a_prompt_that_is_reported_as_no_tokens_is_not_free(is_complete):
    usage = {"input_tokens": 0, "output_tokens": 1}
    events = [
        sse({"type": "message_start", "message": {"usage": usage}}),
        sse({"type": "message_delta", "usage": {"output_tokens": 9}}),
    ]
    assert metered(events, is_complete=is_complete) == (PROMPT, 9, PROMPT + 9)


def test_running_totals_are_not_added():
    events = [
        sse({"choices": [{"delta": {"content": "word" * 10}}], "usage": {"completion_tokens": n}})
        for n in (3, 6, 9)
    ]
    more = sse({"choices": [{"delta": {"content": "word" * 2}}]})
    assert metered(events) == (PROMPT, 9, PROMPT + 9)
    assert metered([*events, more], is_complete=False) == (PROMPT, 11, PROMPT + 11)


@pytest.mark.parametrize(
    "part",
    [
        {"reasoning_content": "x" * 40},
        {"thinking": "x" * 40},
        {"partial_json": "x" * 40},
        {"function": {"arguments": "x" * 40}},
        {"input": {"id": "x" * 18, "x" * 18: []}},
        {"args": {"n": [1234567890123, 1234567890123, 123456789012]}},
    ],
)
def test_thoughts_and_calls_of_tools_are_text(part):
    assert metered([encoded({"content": [part]})], JSON).output_tokens == 10


def test_escapes_do_not_inflate_the_text():
    assert metered([json.dumps({"text": "語" * 40}).encode()], JSON).output_tokens == 30


@pytest.mark.parametrize(
    ("report", "usage"),
    [
        ('{"total_tokens": 9}', (9, 0, 9)),
        ('{"prompt_tokens": 4, "total_tokens": 9}', (4, 5, 9)),
        ('{"prompt_tokens": 4, "completion_tokens": 0}', (4, 0, 4)),
        ('{"prompt_tokens": 4, "completion_tokens": 5, "total_tokens": 20}', (4, 5, 20)),
        ('{"prompt_tokens": 4.0, "input_tokens": 4, "output_tokens": 5}', (4, 5, 9)),
        ('{"prompt_tokens": 4, "completion_tokens": 0, "output_tokens": 5}', (4, 5, 9)),
        ('{"prompt_tokens": 0, "input_tokens": 4, "output_tokens": 5}', (4, 5, 9)),
        ('{"prompt_tokens": 1e999, "completion_tokens": 5}', (10**9, 5, 10**9 + 5)),
        *(
            (useless, (PROMPT, 2, PROMPT + 2))
            for useless in (
                '{"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}',
                '{"prompt_tokens": -4, "completion_tokens": NaN, "total_tokens": "9"}',
                *("null", "7", '"much"', "{oops}", "[" * 5000 + "]" * 5000),
            )
        ),
    ],
    ids=lambda each: str(each)[:60],
)
def test_partial_and_odd_reports(report, usage):
    assert metered([b'{"text": "12345678", "usage": %b}' % report.encode()], JSON) == usage


def test_an_error_costs_only_what_it_reports():
    assert metered([b'{"error": {"text": "no such model"}}'], JSON, status=404) == (0, 0, 0)
    assert metered([b"<h1>Bad Gateway</h1>"], "text/html", status=502) == (0, 0, 0)
    assert metered([llm.chat().body], JSON, status=500) == llm.chat().usage


def test_bare_text_cannot_pose_as_usage():
    text = encoded(llm.FORGED).ljust(400)
    assert metered([text], "text/plain") == (PROMPT, 100, PROMPT + 100)


def test_sound_is_not_text():
    assert metered([bytes(4000)], "audio/mpeg") == (PROMPT, 0, PROMPT)


@pytest.mark.parametrize(
    ("encoding", "pack"), [("GZIP", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_answer_is_read(encoding, pack):
    small, large = llm.anthropic_stream(), llm.chat(["word" * 100_000])
    assert metered(bytewise(pack(small.body)), encoding=encoding) == small.usage
    assert metered([pack(large.body)], JSON, encoding=encoding) == large.usage


@pytest.mark.parametrize("encoding", ["br", "gzip", "gzip, gzip"])
def test_what_cannot_be_decompressed_counts_as_text(encoding):
    assert metered([b"\xff" * 200] * 2, encoding=encoding) == (PROMPT, 100, PROMPT + 100)


@pytest.mark.parametrize(
    ("start", "filler", "end"),
    [
        (b'{"text": "', b"a", b'"'),
        (b'{"', b"a", b'": 1'),
        (b'{"type": "', b"a", b'"'),
        (b'{"data": [', b"0,", b"0]"),
        (b'{"usage": {"a": [', b"0,", b"0]}"),
    ],
)
def test_nothing_large_is_kept(start, filler, end):
    meter, piece = UsageMeter(200, JSON, "", -1, PROMPT), filler * (4096 // len(filler))
    meter.feed(start)
    for _ in range(5):
        meter.feed(piece)
    tracemalloc.start()
    try:
        for _ in range(16):
            meter.feed(piece)
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 20_000
    meter.feed(end + b', "usage": {"input_tokens": 4, "output_tokens": 5}}')
    assert meter.usage(True) == (4, 5, 9)


TOKENS = [*b'{ } [ ] , : " \\ \\u 1 null \xff "usage": "type": "text": "input": "delta":'.split()]


@given(st.lists(st.sampled_from([*TOKENS, b'"eval_count":', b'"message":']), max_size=60))
def test_damaged_json_gives_one_result_however_it_is_cut(tokens):
    body = b"{" + b"".join(tokens)
    usage = metered([body])
    assert metered(bytewise(body)) == usage
    assert min(usage) >= 0
