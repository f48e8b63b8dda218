"""Writes a zone's settings, and reads which zones refused."""

import json


def window(limit, length):
    return f"algorithm: sliding_window, limit: {limit}, window: {length}"


def violated(refusal):
    return json.loads(refusal.body)["violated-policies"]
