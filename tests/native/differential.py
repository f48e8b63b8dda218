"""Compares the native code with the general parsers, and with its uncompiled twin."""

from collections import Counter
from random import Random

from dripgate.http import native
from dripgate.http.errors import HttpError, UpstreamError
from dripgate.http.heads import HOP_BY_HOP
from dripgate.http.request_parser import HeadParser
from dripgate.http.response_parser import ResponseHeadReader
from tests.native.inputs import heads
from tests.support.uncompiled import load_source

twin = load_source(native)

NAMES = ["host", "content-length", "connection", "cookie", "x-a", "x_a", "x.a", "a", "te", "absent"]
NUMBERS = [0, 9, 10, (1 << 32) - 1, 1 << 32, (1 << 63) - 1, 1 << 63, (1 << 64) - 1]
# What an earlier request may have left in front of a head.
PREFIXES = [b"", b"", b"GET ", b"x\r\n\r\n"]


def compare(seed, count):
    """Counts the heads that the native readers took. Raises AssertionError at a difference."""
    random, parser = Random(seed), HeadParser(max_head_bytes=65536)
    accepted = Counter(requests=0, responses=0)
    for data in heads(seed, count):
        try:
            prefix = random.choice(PREFIXES)
            request, request_fields = _read_request(parser, prefix + data, len(prefix))
            response, response_fields = _read_response(data)
            accepted["requests"] += request is not None
            accepted["responses"] += response is not None
            # The twins also get the fields that only a general parser reads.
            if fields := request_fields or response_fields:
                _compare_twins(random, fields)
        except Exception as error:
            error.add_note(f"seed {seed}, input {data!r}")
            raise
    return accepted


def _read_request(parser, data, start):
    """What the native reader makes of it, and the fields that the general way finds."""
    general = fields = None
    # As a connection does, this skips empty lines before it asks the general parser.
    first = len(data) - len(data[start:].lstrip(b"\r\n"))
    try:
        if (end := parser.find_end(data, first, 0)) >= 0:
            head = parser.parse(data[first:end])
            general = head.method, head.target, head.is_http_11, head.fields, end
            fields = head.fields
    except HttpError as error:
        general = error
    plain = native.read_plain_request(data, start)
    assert plain is None or plain == general, (plain, general)
    return plain, fields


def _read_response(data):
    general = fields = None
    try:
        if found := ResponseHeadReader().feed(data):
            head, rest = found
            general = head.status, head.status_line, head.fields, len(data) - len(rest)
            fields = head.fields
    except UpstreamError as error:
        general = error
    plain = native.read_plain_response(data)
    assert plain is None or plain == general, (plain, general)
    return plain, fields


def _compare_twins(random, fields):
    line = random.choice(fields.split(b"\r\n")[:-1])
    text = line.decode("utf-8", "surrogateescape")
    own_name = text.partition(":")[0].lower()
    for name in (own_name, random.choice(NAMES)):
        _assert_same(native.field_values(fields, name), twin.field_values(fields, name))
        _assert_same(native.field_value(fields, name), twin.field_value(fields, name))
    distinct = tuple({name.encode(): None for name in (own_name, random.choice(NAMES))})
    for names in (distinct[:1], distinct):
        _assert_same(native.sole_values(fields, names), twin.sole_values(fields, names))

    # A client chooses the names in `Connection`, so they may be any text.
    names = random.choice([[], [own_name], [own_name[:-1], text.lower(), ""], NAMES, HOP_BY_HOP])
    drops_odd_names = random.random() < 0.5
    _assert_same(
        native.FieldFilter(names, drops_odd_names).apply(fields),
        twin.FieldFilter(names, drops_odd_names).apply(fields),
    )

    numbers = random.choice(NUMBERS), random.getrandbits(random.randint(1, 64))
    parts = tuple(random.choices([fields, line, text, b"", "", *numbers], k=random.randrange(6)))
    _assert_same(native.render(parts), twin.render(parts))


def _assert_same(compiled, uncompiled):
    assert compiled == uncompiled, (compiled, uncompiled)
