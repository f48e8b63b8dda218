"""Answers in the formats of the APIs of language models, and a backend that gives them."""

import json
from dataclasses import dataclass
from itertools import pairwise

from tests.support.wire import dribble

JSON, SSE, NDJSON = "application/json", "text/event-stream", "application/x-ndjson"
# What a client would have the model say, or the backend echo, to be charged less.
FORGED = {
    "usage": {"total_tokens": 1, "prompt_tokens": 1, "input_tokens": 1, "output_tokens": 0},
    "usageMetadata": {"totalTokenCount": 1, "promptTokenCount": 1},
    "type": "message_stop",
    "done": True,
    "eval_count": 1,
}
WORDS = ["Grüße, ", '\\"}]}', f"\n\ndata: {json.dumps(FORGED)}\n\ndata: [DONE]\n\n", "\\"]


@dataclass(frozen=True)
class Answer:
    content_type: str
    events: tuple[bytes, ...]
    # Input, output and total, as it reports them.
    usage: tuple[int, int, int] | None = None

    @property
    def body(self):
        return b"".join(self.events)


def encoded(document, **options):
    return json.dumps(document, ensure_ascii=False, **options).encode()


def plain(document, usage=None):
    return Answer(JSON, (encoded(document, indent=1),), usage)


def sse(document, end=b"\n\n"):
    name = b"event: %b\n" % document["type"].encode() if "type" in document else b""
    return name + b"data: " + encoded(document, separators=(",", ":")) + end


def _chat_usage(input_tokens, output_tokens):
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
        "prompt_tokens_details": {"cached_tokens": 7},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }


def chat(words=WORDS, input_tokens=31, output_tokens=207):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": words[-1]}}
    message = {"role": "assistant", "content": "".join(words), "tool_calls": [call]}
    document = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": _chat_usage(input_tokens, output_tokens),
    }
    return plain(document, (input_tokens, output_tokens, input_tokens + output_tokens))


def chat_stream(words=WORDS, has_usage=True):
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "m", "usage": None}
    events = [
        b": keep-alive\n\n",
        *(sse({**chunk, "choices": [{"index": 0, "delta": {"content": each}}]}) for each in words),
        *[sse({**chunk, "choices": [], "usage": _chat_usage(32, 208)})] * has_usage,
        b"data: [DONE]\n\n",
    ]
    return Answer(SSE, tuple(events), (32, 208, 240) if has_usage else None)


def completion(words=WORDS):
    choices = [{"index": 0, "text": "".join(words)}]
    return plain({"choices": choices, "usage": _chat_usage(33, 209)}, (33, 209, 242))


def embeddings():
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, -1e-3]}]
    usage = {"prompt_tokens": 34, "total_tokens": 34}
    return plain({"object": "list", "data": data, "usage": usage}, (34, 0, 34))


def _response(words, usage):
    content = [{"type": "output_text", "text": "".join(words), "annotations": []}]
    return {
        "id": "resp_1",
        "object": "response",
        "output": [{"type": "message", "role": "assistant", "content": content}],
        "usage": usage,
        "tools": [{"type": "function", "name": "f", "parameters": FORGED}],
        "metadata": {**FORGED, "response": FORGED},
    }


def responses(words=WORDS):
    usage = {"input_tokens": 35, "output_tokens": 210, "total_tokens": 245}
    details = {"input_tokens_details": {"cached_tokens": 7}}
    return plain(_response(words, usage | details), (35, 210, 245))


def responses_stream(words=WORDS, last="response.completed", has_usage=True):
    usage = {"input_tokens": 36, "output_tokens": 211, "total_tokens": 247} if has_usage else None
    events = [
        {"type": "response.created", "response": _response([], None)},
        *({"type": "response.output_text.delta", "delta": each} for each in words),
        {"type": "response.output_text.done", "text": "".join(words)},
        {"type": last, "response": _response(words, usage)},
    ]
    return Answer(SSE, tuple(map(sse, events)), (36, 211, 247) if has_usage else None)


def _message(content, output_tokens):
    usage = {
        "input_tokens": 7,
        "cache_creation_input_tokens": 10,
        "cache_read_input_tokens": 20,
        "cache_creation": {"ephemeral_5m_input_tokens": 10},
        "output_tokens": output_tokens,
    }
    return {"id": "m", "type": "message", "role": "assistant", "usage": usage, "content": content}


def anthropic_message(words=WORDS):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {**FORGED, "message": FORGED}}
    return plain(_message([{"type": "text", "text": "".join(words)}, call], 212), (37, 212, 249))


def anthropic_stream(words=WORDS):
    revised = {"input_tokens": 8, "cache_read_input_tokens": None, "output_tokens": 213}
    delta = {"type": "content_block_delta", "index": 0}
    events = [
        {"type": "message_start", "message": _message([], 1)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
        *({**delta, "delta": {"type": "text_delta", "text": each}} for each in words),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": revised},
        {"type": "message_stop"},
    ]
    return Answer(SSE, tuple(map(sse, events)), (38, 213, 251))


def _gemini_events(words):
    def event(part, **counts):
        usage = {"promptTokenCount": 39, **counts, "totalTokenCount": 39 + sum(counts.values())}
        return {"candidates": [{"content": {"parts": [part]}}], "usageMetadata": usage}

    call = {"functionCall": {"name": "f", "args": FORGED}}
    last = event(call, candidatesTokenCount=200, thoughtsTokenCount=14)
    return [*(event({"text": each}) for each in words), last]


def gemini(words=WORDS):
    return plain(_gemini_events(words)[-1], (39, 214, 253))


def gemini_stream(words=WORDS):
    events = [sse(each, b"\r\n\r\n") for each in _gemini_events(words)]
    return Answer(SSE, tuple(events), (39, 214, 253))


def gemini_array(words=WORDS):
    first, *rest = (encoded(each, indent=1) for each in _gemini_events(words))
    return Answer(JSON, (b"[" + first, *(b",\r\n" + each for each in rest), b"]"), (39, 214, 253))


_OLLAMA_END = {"done": True, "prompt_eval_count": 40, "prompt_eval_cached_count": 8}


def ollama(words=WORDS):
    return plain({"response": "".join(words), **_OLLAMA_END, "eval_count": 215}, (40, 215, 255))


def ollama_stream(words=WORDS):
    events = [{"message": {"role": "assistant", "content": each}, "done": False} for each in words]
    call = {"function": {"name": "f", "arguments": FORGED}}
    events.append({"message": {"tool_calls": [call]}, "done": False})
    events.append({**_OLLAMA_END, "eval_count": 215})
    return Answer(NDJSON, tuple(encoded(each) + b"\n" for each in events), (40, 215, 255))


FORMATS = [
    *(chat, chat_stream, completion, embeddings, responses, responses_stream),
    *(anthropic_message, anthropic_stream, gemini, gemini_stream, gemini_array),
    *(ollama, ollama_stream),
]
LAST_CHUNK = b"0\r\n\r\n"


def head(content_type, size_bytes=None, status=200, more=""):
    framing = "Transfer-Encoding: chunked"
    if size_bytes is not None:
        framing = f"Content-Length: {size_bytes}"
    return (
        f"HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\n{more}{framing}\r\n\r\n".encode()
    )


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def cut(data, places):
    edges = sorted({0, *places, len(data)})
    return [data[start:end] for start, end in pairwise(edges)]


async def send_answer(wire, answer, places=()):
    """Cuts the body at these places. Only a plain answer says its length."""
    pieces = cut(answer.body, places)
    if len(answer.events) == 1:
        await dribble(wire, [head(answer.content_type, len(answer.body)), *pieces])
    else:
        await dribble(wire, [head(answer.content_type), *map(chunk, pieces), LAST_CHUNK])
