"""Every spelling of a field gives the value that a backend would read, or is refused."""

import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.payloads.body import Body, UnreadableBodyError

FORM = "application/x-www-form-urlencoded"
JSON = "application/json"
MULTIPART = "multipart/form-data; boundary=b"
ANN = b'{"email": "ann"}'


def part(disposition, value=b"ann", *headers):
    lines = [b"--b", b"Content-Disposition: " + disposition, *headers, b"", value, b""]
    return b"\r\n".join(lines)


def field(name, value=b"ann", *headers):
    return part(b'form-data; name="%b"' % name, value, *headers)


def parts(*each):
    return b"".join(each) + b"--b--\r\n"


def read(data, label=FORM, path="email", encodings=()):
    """The field's different values, or the status that refuses the body."""
    try:
        return set(Body(data, [label] if label else [], encodings).values(path))
    except UnreadableBodyError as error:
        status, reason = error.status, str(error)
    assert "ann" not in reason
    return status


def cases(*rows):
    return pytest.mark.parametrize(("label", "data"), rows, ids=lambda each: ascii(each)[:60])


def under(label, *bodies):
    return [(label, each) for each in bodies]


@cases(
    *under(
        FORM,
        b"password=x&email=ann&",
        b"%65mai%6C=%61n%6e",
        b"email=ann&email=ann",
        b"EMail=ann",
        "ema\N{LATIN SMALL LETTER DOTLESS I}l=ann".encode(),
        b"ema%C4%B0l=ann",
        b"email[]=ann",
        b"email%5B0%5D=ann",
        b"x=1&[email]=ann",
        b"email]=ann",
        b"+%20email=ann",
        b"x=1& email=ann",
        b"email%00x=ann",
        b"em%FFail=ann",
        b"!email=ann",
        b"x=1;email=ann",
        b"\xef\xbb\xbfemail=ann",
        b"email=ann&password=100%&note=%FF",
        b"email=ann&email_confirmation=x&email2=x&_email=x&email+address=x&billing[email]=x",
        b"email=ann&_charset_=UTF-8",
        b'{"x": "&email=ann&"}',
    ),
    *[(label, b"email=ann") for label in (None, FORM.upper(), f'{FORM}; charset="ISO-8859-1";')],
    *[(label, ANN) for label in (None, FORM, MULTIPART, "text/plain", "text/xml", "nonsense")],
    *[(label, ANN) for label in (f"{JSON}; utf-8", f"{JSON}, {JSON}", f"{JSON};charset=UTF8")],
    *under(
        JSON,
        b"\xef\xbb\xbf \r\n\t" + ANN + b"\n",
        rb'{"\u0065mail": "\u0061nn"}',
        rb'{"email\u0000x": "ann"}',
        b'{"EMAIL": "ann", "email": "ann"}',
        b'{"email": [["ann"], "ann"]}',
        b'[{"email": "ann"}, 1]',
        b'{"email": "ann", "link": "/?a=1&email=x&", "other": {"email": "x"}}',
        rb'{"email": "ann", "other": "\ud800\u0000"}',
    ),
    ("text/plain", b"\xef\xbb\xbf " + ANN),
    ("application/vnd.api+json", b"[%b]" % ANN),
    *under(
        MULTIPART,
        parts(field(b"email")),
        b"\r\n" + parts(field(b"EMAIL[]"), field(b" email")).rstrip(),
        parts(part(b"Form-Data;NAME=email", b"ann", b"Content-Type: text/plain; charset=utf-8")),
        parts(part(b'form-data; filename=""; name="email"')),
        parts(part(b'form-data; name="email"; filename="a.txt"')),
        parts(field(b"%65mail")),
        parts(field(b"email", b"ann", b"Content-Transfer-Encoding: 8BIT", b"Content-Length: 3")),
        parts(field(b"email"), field(b"x", b"AA==", b"Content-Transfer-Encoding: base64")),
        parts(field(b"email"), field(b"x", b"\xff\0", b"Content-Type: text/x; charset=utf-16")),
        parts(field(b"email"), field(b"x", field(b"email", b"x").replace(b"--b", b"--c"))),
        parts(field(b"email"), part(b"form-data; name=x; filename=a; filename*=utf-8''%C3%A4")),
        parts(field(b"email"), part('form-data; name="x"; filename="ä \\"1\\";.png"'.encode())),
    ),
    ('Multipart/Form-Data;charset=UTF-8;boundary="b"', parts(field(b"email"))),
    ('multipart/form-data; boundary="b"; charset="utf-8"', parts(field(b"email"))),
    ('multipart/form-data; boundary="=_a"', parts(field(b"email")).replace(b"--b", b"--=_a")),
)
def test_each_spelling_gives_the_one_value(label, data):
    assert read(data, label) == {"ann"}


@cases(
    *under(
        FORM,
        b"email=x&email=ann",
        b"email=x&Email=ann",
        b"email=x&email[]=ann",
        b"email=x&y=1;email=ann",
        b"email=ann;y=1",
        b"email=&email=ann",
        b'{"email": "x", "y": "&email=ann&"}',
    ),
    (None, b'{"email": "ann", "y": "&email=x&"}'),
    (f"{JSON}; x={FORM}", b'{"email": "x", "y": "&email=ann&"}'),
    *under(
        JSON,
        b'{"email": "ann", "email": "x"}',
        b'{"email": "ann", "Email": null}',
        b'{"email": ["x", "ann"]}',
        b'[{"email": "x"}, {"email": "ann"}]',
    ),
    (MULTIPART, parts(field(b"email", b"x"), part(b'form-data; name="email"; filename=""'))),
)
def test_a_decoy_does_not_hide_the_value(label, data):
    values = read(data, label)
    assert "ann" in values
    assert len(values) == 2


@cases(
    *under(
        FORM,
        b"user[email]=ann",
        b"user%5Bemail%5D[]=ann",
        b"User.Email=ann",
        b"user['email']=ann",
        b"user[0][email]=ann",
        b"user[email=ann",
    ),
    *under(
        JSON,
        b'{"user": {"email": "ann"}, "email": "x"}',
        b'{"user.email": "ann"}',
        b'{"user": {"email": "ann"}, "user": {"name": "x"}}',
        b'{"user": [{"Email": "ann"}]}',
    ),
    (MULTIPART, parts(field(b"user[email]"))),
)
def test_a_nested_field(label, data):
    assert read(data, label, "user.email") == {"ann"}


@pytest.mark.parametrize("name", [b"user_name", b"user.name", b"user+name", b"user[name"])
def test_php_spells_an_underscore_in_several_ways(name):
    assert read(name + b"=ann", path="user_name") == {"ann"}


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        (["10", "10.0", "1e1", "100E-1", '"10"', "[10]"], "10"),
        (["0", "-0", "-0.0"], "0"),
        (["0.5", "5e-1"], "0.5"),
        (["true", '"true"'], "true"),
        (["false"], "false"),
        (["null", '""'], ""),
    ],
)
def test_a_json_value_has_one_text(spellings, text):
    for each in spellings:
        assert read(b'{"email": %b}' % each.encode(), JSON) == {text}


@cases(
    *under(FORM, b"", b"name=ann"),
    *under(JSON, b"", b"{}", b"[]", b'"ann"', b'{"email": []}'),
    *under(MULTIPART, b"", parts(), parts(field(b"name"))),
    ("image/png", b""),
)
def test_an_absent_field_has_no_value(label, data):
    assert read(data, label) == set()


@cases(
    *under(
        FORM,
        b"email=ann%",
        b"email=%u0061nn",
        b"%u0065mail=ann",
        b"email=ann%00",
        b"email=ann%FF",
        b"email=%C1%A1nn",
        b"email[$eq]=ann",
        b"email.$eq=ann",
        b"email[];x=ann",
        b"email[=]=ann",
        b"email[=%5d=ann",
        b"email=%C3%A4&_charset_=iso-8859-1",
        b'{"email": "ann"}&email=x',
        b'/*&email=x&*/{"email": "ann"}',
        b'\xc2\xa0{"email": "ann", "y": "&email=x&"}',
        b"<email>ann<!--&email=x&--></email>",
    ),
    (f"{FORM}; charset=iso-8859-1", b"email=%C3%A4"),
    *under(
        JSON,
        ANN + ANN,
        ANN + b"x",
        ANN[:-1],
        b"email=ann",
        b"{'email': 'ann'}",
        b'{"email": "ann",}',
        b'{"email": "ann", "x": NaN}',
        b'{"\xc1\xa5mail": "ann"}',
        b'{"email": {"$eq": "ann"}}',
        b'{"email": 1e999}',
        rb'{"email": "ann\u0000"}',
        rb'{"email": "ann\ud800"}',
    ),
    *under(
        MULTIPART,
        b"email=ann",
        field(b"email"),
        field(b"email") + b"--b",
        parts(field(b"email")).replace(b"\r\n", b"\n"),
        parts(field(b"x", b"1\n" + field(b"email"))),
        parts(field(b"x", b"1" + field(b"email"))),
        parts(field(b"x"), field(b"email").replace(b"--b", b"--b ")),
        parts(field(b"x"), field(b"email").replace(b"--b", b"--bx")),
        parts(field(b"x")) + parts(field(b"email")),
        parts(field(b"x")) + b"&email=ann",
        b"&email=ann&\r\n" + parts(field(b"x")),
        ANN + b"\r\n" + parts(field(b"email", b"x")),
        parts(b"--b\r\n\r\nann\r\n"),
        parts(field(b"x", b"ann", b'Content-Disposition: form-data; name="email"')),
        parts(field(b"x", b"ann", b'X: Content-Disposition: form-data; name="email"')),
        parts(field(b"x", b"ann", b'\t; name="email"')),
        parts(field(b"email", b"x", b"X: 1\n\nann")),
        parts(part(b"form-data; name*=utf-8''email")),
        parts(part(b"form-data; name=x; name*0=email")),
        parts(part(b'form-data; name="x"; name="email"')),
        parts(part(b'form-data; name="x"; filename="; name=email"')),
        parts(part(b"form-data; name='email'")),
        parts(part(b'form-data; name = "email"')),
        parts(part(b'form-data; name=""; filename="email"')),
        parts(part(b'attachment; name="email"')),
        parts(field(rb"em\ail")),
        parts(field(b"email\0x")),
        parts(field(b"=?utf-8?q?email?=")),
        parts(field(b"email", b"=61nn", b"Content-Transfer-Encoding: quoted-printable")),
        parts(field(b"email", b"YW5u", b"Content-Transfer-Encoding: base64")),
        parts(field(b"email", b"annx", b"Content-Length: 3")),
        parts(field(b"email", b"ann", b"Content-Type: multipart/mixed; boundary=c")),
        parts(field(b"email", b"ann\xff")),
    ),
)
def test_what_backends_read_in_different_ways_gets_400(label, data):
    assert read(data, label) == 400


@cases(
    *[
        (label, ANN.decode().encode(charset))
        for label in (JSON, FORM, None, "text/plain")
        for charset in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")
    ],
    (f"{JSON}; charset=utf-7", b'{"+AGU-mail": "ann"}'),
    (f"{JSON}; charset=utf-8; charset=utf-7", ANN),
    (f"{JSON}; charset*=utf-8''utf-7", ANN),
    (f"{FORM}; charset=ibm037", b"email=ann"),
    (FORM, b"email=ann&_charset_=utf-7"),
    (FORM, b"email=ann\0"),
    (f"{FORM}, text/xml", b"email=ann"),
    (f"{JSON}; x={FORM}; y=multipart", b"email=ann"),
    ("text/plain", b"email=ann"),
    ("application/xml", b"<email>ann</email>"),
    ("application/octet-stream", b"\x89PNG"),
    (MULTIPART, parts(field(b"_charset_", b"utf-7"), field(b"email"))),
    (MULTIPART, parts(field(b"email", b"+AGE-nn", b"Content-Type: text/plain; charset=utf-7"))),
    *[
        (label, parts(field(b"email")))
        for label in (
            "multipart/form-data",
            "multipart/mixed; boundary=b",
            f"{MULTIPART}; boundary=c",
            f"{MULTIPART},c",
            f"{MULTIPART}=c",
            f"{MULTIPART}; charset=utf-7",
            f"{MULTIPART}urlencoded",
            "multipart/form-data; BOUNDARY=b",
            "multipart/form-data; xboundary=c; boundary=b",
            "multipart/form-data; boundary*=utf-8''b",
            'multipart/form-data; boundary="boundary=b"',
            'multipart/form-data; boundary="\\b"',
            'multipart/form-data; boundary=""',
        )
    ],
)
def test_another_format_or_charset_gets_415(label, data):
    assert read(data, label) == 415


def test_only_the_identity_encoding_is_read():
    assert read(ANN, encodings=["Identity"]) == {"ann"}
    for encodings in (["gzip"], ["identity", "br"], ["identity, gzip"]):
        assert read(ANN, encodings=encodings) == 415


def test_content_type_may_be_repeated_only_with_one_value():
    assert Body(b"email=ann", [FORM, FORM], []).values("email") == ["ann"]
    with pytest.raises(UnreadableBodyError, match="twice"):
        Body(b"email=ann", [FORM, JSON], [])


def with_json(value):
    return b'{"email": "ann", "x": %b}' % value


@pytest.mark.parametrize(
    ("label", "limit", "make"),
    [
        (FORM, 10_000, lambda count: b"email=ann" + b"&x" * (count - 1)),
        (MULTIPART, 1000, lambda count: parts(field(b"email") * count)),
        (JSON, 200, lambda count: with_json(b"[" * (count - 1) + b"]" * (count - 1))),
        (JSON, 100, lambda count: with_json(b"1" * count)),
        (JSON, 100_000, lambda count: with_json(b"[%b0]" % (b"{}," * (count - 5)))),
        (JSON, 100_000, lambda count: with_json(b"[%b0]" % (b'"",' * (count - 5)))),
        (JSON, 10_000, lambda count: b'{%b"email": "ann"}' % (b'"x": 0,' * (count - 1))),
        (JSON, 10_000, lambda count: b'{"email": [%b"ann"]}' % (b'"ann",' * (count - 2))),
    ],
    ids=["fields", "parts", "depth", "digits", "objects", "strings", "keys", "members"],
)
def test_each_stated_limit(label, limit, make):
    assert read(make(limit), label) == {"ann"}
    assert read(make(limit + 1), label) == 413


def test_text_and_numbers_do_not_count_towards_the_limits():
    text = json.dumps('[{"\\' * 110_000 + "1" * 200).encode()
    assert read(with_json(text), JSON) == {"ann"}
    assert read(with_json(b"[%b0]" % (b"0," * 200_000)), JSON) == {"ann"}


def test_json_is_the_top_level_object():
    document = {"messages": [{"content": "hi", "n": 1.5}], "stream": True}
    assert Body(json.dumps(document).encode(), [], []).json == document
    assert Body(b"[{}]", [JSON], []).json is None
    assert Body(b"a=1", [], []).json is None


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(TEXT, TEXT)
def test_any_text_comes_back_from_each_format(email, other):
    fields = {"other": other, "email": email}
    assert read(urlencode(fields).encode()) == {email}
    assert read(json.dumps(fields).encode(), JSON) == {email}
    assert read(json.dumps(fields, ensure_ascii=False).encode(), JSON) == {email}
    if "--b" not in f"{email} {other}":
        data = parts(field(b"other", other.encode()), field(b"email", email.encode()))
        assert read(data, MULTIPART) == {email}


SAMPLES = [
    (FORM, b"a[]=1&email=%61nn;b"),
    (JSON, with_json(rb'[1e3, {"a": "\\\""}]')),
    (MULTIPART, parts(field(b"email", b"ann", b"Content-Type: text/plain"), field(b"x"))),
]


@given(st.sampled_from(SAMPLES), st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_body_is_read_or_refused(sample, at, cut, added):
    label, data = sample
    at %= len(data)
    result = read(data[:at] + added + data[at + cut :], label)
    assert isinstance(result, set) or result in (400, 415)
