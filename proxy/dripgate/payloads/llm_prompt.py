"""The size of the text in a request to a language model.

Everything counts unless it is known not to be text, so no new or odd field hides any. Media is
known by its exact place, since the same shape inside a tool's schema reaches the model as text.
"""

from typing import Any

from dripgate.payloads.llm_usage import BYTES_PER_TOKEN

# What stands at a place: the name of a model or a role, or base64 that is described in three ways.
LABEL, BARE_MEDIA, DATA_URL, TYPED_MEDIA = "label", "bare media", "data URL", "typed media"
# Base64 of any other type may be a text file.
MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
MEDIA_URLS = tuple([f"data:{each}" for each in MEDIA_TYPES])
MAX_LABEL_LENGTH = 64
MIN_SHORT_NUMBER, MAX_SHORT_NUMBER = -999_999_999, 999_999_999
TYPE_NAMES = ("media_type", "mime_type", "mimeType")

_TYPED = {"data": TYPED_MEDIA}
_PART = {
    "type": LABEL,
    "text": {},
    "image_url": {"url": DATA_URL},
    "input_audio": {"data": BARE_MEDIA},
    "file": {"file_data": DATA_URL},
    "source": _TYPED,
}
_RESPONSES_PART = {"type": LABEL, "text": {}, "image_url": DATA_URL, "file_data": DATA_URL}
_GEMINI_PART = {"text": {}, "inlineData": _TYPED, "inline_data": _TYPED}
# The structure of the APIs' requests, whose own names are not text. A list is like its members.
STRUCTURE = {
    "model": LABEL,
    "images": BARE_MEDIA,
    "messages": {"role": LABEL, "images": BARE_MEDIA, "content": {**_PART, "content": _PART}},
    "input": {"role": LABEL, "type": LABEL, "content": _RESPONSES_PART, "output": _RESPONSES_PART},
    "contents": {"role": LABEL, "parts": _GEMINI_PART},
}
UNKNOWN: dict[str, Any] = {}


def prompt_bytes(document: dict[str, Any]) -> int:
    size_bytes = 0
    # Each value with what the structure says of its place, and the object that holds it.
    pending: list[tuple[Any, Any, dict[str, Any]]] = [
        (value, STRUCTURE.get(name, UNKNOWN), document)
        for name, value in document.items()
        # The rest are settings, such as `temperature`.
        if type(value) in (str, list, dict)
    ]
    while pending:
        value, place, parent = pending.pop()
        if isinstance(value, dict):
            places = place if isinstance(place, dict) else UNKNOWN
            for name, member in value.items():
                size_bytes += 0 if name in places else _text_bytes(name)
                pending.append((member, places.get(name, UNKNOWN), value))
        elif isinstance(value, list):
            for member in value:
                # A list may have half a million numbers, so they skip the stack.
                if isinstance(member, (str, list, dict)):
                    pending.append((member, place, parent))
                else:
                    size_bytes += _scalar_bytes(member)
        elif type(value) is not str:
            size_bytes += _scalar_bytes(value)
        elif isinstance(place, dict) or _is_text(value, place, parent):
            size_bytes += _text_bytes(value)
    return size_bytes


def _is_text(value: str, place: str, parent: dict[str, Any]) -> bool:
    if place == LABEL:
        # Some backends write any role into the prompt.
        return len(value) > MAX_LABEL_LENGTH
    if place == DATA_URL:
        return not value.startswith(MEDIA_URLS)
    if place == TYPED_MEDIA:
        types = [parent[name] for name in TYPE_NAMES if name in parent]
        is_media = [isinstance(each, str) and each.startswith(MEDIA_TYPES) for each in types]
        return not (types and all(is_media)) or parent.get("type") == "text"
    return False


def _text_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def _scalar_bytes(value: object) -> int:
    """A number is a token, since a prompt may be given as a list of ids. A long one is text."""
    is_long = isinstance(value, int) and (value > MAX_SHORT_NUMBER or value < MIN_SHORT_NUMBER)
    return len(str(value)) if is_long else BYTES_PER_TOKEN
