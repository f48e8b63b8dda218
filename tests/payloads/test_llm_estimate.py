"""`$llm_estimate`: the prompt's text, and the most output that a request allows."""

import json

import pytest

from dripgate.payloads.body import Body
from dripgate.payloads.llm_estimate import estimate
from dripgate.payloads.llm_prompt import prompt_bytes

TEXT = "word" * 100
BASE64 = "QUJD" * 10_000
PNG_URL = f"data:image/png;base64,{BASE64}"
PNG = {"type": "base64", "media_type": "image/png", "data": BASE64}


def estimated(document):
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return estimate(Body(data, ["application/json"], []))


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    "prompt",
    [
        {"messages": [{"role": "user", "content": TEXT}]},
        saying({"type": "text", "text": TEXT}),
        {"system": TEXT[:200], "messages": [{"role": "user", "content": TEXT[200:]}]},
        {"input": TEXT},
        {"input": [{"role": "user", "content": [{"type": "input_text", "text": TEXT}]}]},
        {"instructions": TEXT},
        {"prompt": "é" * 200},
        {"prompt": list(range(100))},
        {"contents": [{"role": "user", "parts": [{"text": TEXT}]}]},
    ],
)
def test_the_prompt_is_its_text_at_four_bytes_a_token(prompt):
    assert estimated({"model": "m", "stream": True, "temperature": 0.5, **prompt}) == (100, 1024)


@pytest.mark.parametrize(
    "prompt",
    [
        saying({"type": "image_url", "image_url": {"url": PNG_URL}}),
        saying({"type": "input_audio", "input_audio": {"data": BASE64, "format": "wav"}}),
        saying({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{BASE64}"}}),
        saying({"type": "image", "source": PNG}),
        saying({"type": "tool_result", "content": [{"type": "image", "source": PNG}]}),
        {"input": [{"content": [{"type": "input_image", "image_url": PNG_URL}]}]},
        {"contents": [{"parts": [{"inlineData": {"mimeType": "image/png", "data": BASE64}}]}]},
        {"messages": [{"role": "user", "images": [BASE64]}]},
        {"images": [BASE64]},
    ],
)
def test_media_is_not_text(prompt):
    assert estimated(prompt).prompt_tokens < 10


@pytest.mark.parametrize(
    "prompt",
    [
        saying({"type": "text", "text": PNG_URL}),
        saying({"type": "document", "source": {**PNG, "type": "text"}}),
        saying({"type": "document", "source": {**PNG, "media_type": "text/plain"}}),
        saying({"type": "document", "source": {"data": BASE64}}),
        saying({"type": "file", "file": {"file_data": f"data:text/plain;base64,{BASE64}"}}),
        saying({"type": "tool_use", "input": {"source": PNG, "images": [BASE64]}}),
        {"contents": [{"parts": [{"inlineData": {"mimeType": "text/plain", "data": BASE64}}]}]},
        {"tools": [{"input_schema": saying({"image_url": {"url": PNG_URL}})}]},
        {"tools": [{"input_schema": {"properties": {BASE64: {}}}}]},
        {"tools": [{"input_schema": {"enum": [10**79] * 500}}]},
        {"messages": [{"role": BASE64}]},
        {"Messages": [{"content": BASE64}]},
        {"a_new_field": BASE64},
    ],
)
def test_text_cannot_hide(prompt):
    assert estimated(prompt).prompt_tokens >= 10_000


@pytest.mark.parametrize(
    ("settings", "output_tokens"),
    [
        ({"max_tokens": 7}, 7),
        ({"max_output_tokens": 7}, 7),
        ({"generationConfig": {"maxOutputTokens": 7, "candidateCount": 2}}, 14),
        ({"generation_config": {"max_output_tokens": 7}}, 7),
        ({"options": {"num_predict": 7}}, 7),
        ({"max_tokens": 1, "max_completion_tokens": 5000}, 5000),
        ({"max_tokens": None, "max_completion_tokens": 7}, 7),
        (b'{"max_tokens": 5000, "max_tokens": 1}', 5000),
        ({"max_tokens": 1, "MAX_TOKENS": 5000}, 5000),
        ({"max_tokens": "5000"}, 5000),
        (b'{"max_tokens": 5e3}', 5000),
        ({"max_tokens": 7, "n": 3}, 21),
        ({"max_tokens": 7, "n": -3}, 7),
        ({"max_tokens": 7, "n": 2, "best_of": 3, "prompt": ["a", "b"]}, 42),
        ({"n": 2}, 2048),
        ({"options": {"num_predict": -1}, "max_tokens": 1}, 1024),
        *(({"max_tokens": odd}, 1024) for odd in (0, -5, "many", "nan", True, [])),
        ({"max_tokens": 10**90, "n": 10**30}, 10**9),
        ({"model": "text-embedding-3-small", "input": "a"}, 0),
        ({"model": "embed", "max_tokens": 7}, 7),
    ],
    ids=lambda each: str(each)[:60],
)
def test_the_output_is_the_largest_cap_for_each_answer(settings, output_tokens):
    assert estimated(settings).output_tokens == output_tokens


def test_an_estimate_is_never_zero():
    assert estimated({"model": "embed"}) == (1, 0)


def test_what_is_not_json_is_all_text():
    assert estimate(Body(b"a=" + b"b" * 398, [], [])) == (100, 1024)


def test_half_a_character_is_measured():
    assert prompt_bytes({"prompt": "\ud83d"}) == 3


def test_any_depth_is_measured():
    nested = TEXT
    for _ in range(5000):
        nested = [nested]
    assert prompt_bytes({"tools": nested}) == 400
