from ipaddress import ip_network

import pytest

from dripgate.config.addresses import parse_address, parse_host, parse_server_url
from dripgate.config.problems import BadValueError
from dripgate.config.regex import compile_regex
from dripgate.config.syntax import (
    parse_location,
    parse_pattern,
    parse_template,
)
from dripgate.engine.patterns import LiteralPattern
from dripgate.engine.templates import Variable


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("everybody", ("everybody",)),
        ("$binary_remote_addr", (Variable("remote_addr"),)),
        ("$HOST:$uri", (Variable("host"), ":", Variable("uri"))),
        ("${arg_ID}x", (Variable("arg_id"), "x")),
        ("${http_X-Api-Key}", (Variable("http_x_api_key"),)),
        ("${Cookie_Session-Id}", (Variable("cookie_Session-Id"),)),
        ("$http_a-$http_b", (Variable("http_a"), "-", Variable("http_b"))),
        ("a$$b$$$uri", ("a$b$", Variable("uri"))),
    ],
)
def test_a_template_is_split_into_text_and_variables(text, parts):
    assert parse_template(text).parts == parts


@pytest.mark.parametrize("text", ["$", "${uri", "$http_", "$1", "$nope", "$http_x-api-key"])
def test_a_template_that_would_not_read_what_it_seems_to_is_refused(text):
    with pytest.raises(BadValueError):
        parse_template(text)


@pytest.mark.parametrize(
    ("text", "subject", "literal"),
    [
        ("2001:DB8:0::1", "remote_addr", "2001:db8::1"),
        ("::ffff:192.0.2.1", "remote_addr", "192.0.2.1"),
        ("2001:DB8:0::1", "http_x", "2001:DB8:0::1"),
        ("post", "request_method", "POST"),
        ("Example.COM.", "host", "example.com"),
        ("curl/8", "http_user_agent", "curl/8"),
        ("/10.0.0.0/8", "uri", "/10.0.0.0/8"),
        ("\\~home", None, "~home"),
    ],
)
def test_a_literal_is_spelt_as_requests_spell_it(text, subject, literal):
    assert parse_pattern(text, subject) == LiteralPattern(literal)


@pytest.mark.parametrize(
    ("text", "network"),
    [("10.1.2.3/8", "10.0.0.0/8"), ("::/0", "::/0"), ("::ffff:10.0.0.0/104", "10.0.0.0/8")],
)
def test_an_address_with_a_prefix_is_a_range(text, network):
    assert parse_pattern(text).network == ip_network(network)


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("10.0.0.0/33", None),
        ("10.0.0.*", "remote_addr"),
        ("10.0.0/8", "remote_addr"),
        ("GET|POST", "request_method"),
        ("*.example.com", "host"),
        ("${TOKEN}", "http_x"),
        ("~", None),
        ("~(", None),
        ("~[[:alpha:]]", None),
        ("~a{99999999999999999999}", None),
    ],
)
def test_a_pattern_that_is_broken_or_could_never_match_is_refused(text, subject):
    with pytest.raises(BadValueError):
        parse_pattern(text, subject)


def test_pcre_names_are_translated_only_where_they_are_groups():
    assert compile_regex(r"(?<Word>\w+)-\k<Word>\z", False).search("ab-ab")["word"] == "ab"
    assert compile_regex(r"(?<!a)(?<=b)c>", False).search("bc>")
    assert compile_regex(r"\(?<A>", False).search("<A>")
    assert not compile_regex(r"[(?<a>]", False).search("P")


def test_only_a_starred_regex_ignores_case():
    assert parse_pattern("~*bot").regex.search("GoogleBOT")
    assert not parse_pattern("~bot").regex.search("GoogleBOT")


@pytest.mark.parametrize(
    ("text", "kind", "path"),
    [
        ("/a", "prefix", "/a"),
        ("= /a", "exact", "/a"),
        ("=/a", "exact", "/a"),
        ("^~  /a b", "priority_prefix", "/a b"),
        ("~* \\.php$", "regex", "\\.php$"),
        ("/.env", "prefix", "/.env"),
    ],
)
def test_locations_have_the_forms_of_nginx(text, kind, path):
    location = parse_location(text)
    assert (location.kind, location.path) == (kind, path)


@pytest.mark.parametrize("text", ["login", "=", "^/a", "/api/*", "/a?b=1", "/a%20b", "/a//b", "~"])
def test_a_location_that_would_miss_its_requests_is_refused(text):
    with pytest.raises(BadValueError):
        parse_location(text)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_address, "8080", "0.0.0.0:8080"),
        (parse_address, ":8080", "0.0.0.0:8080"),
        (parse_address, "*:8080", "0.0.0.0:8080"),
        (parse_address, "localhost:0", "localhost:0"),
        (parse_address, "[0::1]:80", "[::1]:80"),
        (parse_server_url, "app:8000", "http://app:8000"),
        (parse_server_url, "HTTP://My_App/", "http://my_app:80"),
        (parse_server_url, "[::1]:8000", "http://[::1]:8000"),
        (parse_host, "*.Example.com", "*.example.com"),
        (parse_host, "bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_addresses_are_read_in_their_usual_spellings(parse, text, expected):
    assert str(parse(text)) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_address, text) for text in ["localhost", "65536", "::1:80", "1.2.3.256:80"]),
        *((parse_server_url, text) for text in ["9000", "ftp://a", "a:0", "a:80/v1", "http://"]),
        *((parse_host, text) for text in ["a.example:80", ".example.com", "*", "www.*", "a b"]),
    ],
)
def test_other_addresses_are_refused(parse, text):
    with pytest.raises(BadValueError):
        parse(text)


@pytest.mark.parametrize(
    ("condition", "meant"),
    [("$uri: /a%20b", "/a b"), ('$host: "*.example.com"', r"example\.com$")],
)
def test_a_literal_that_cannot_match_names_the_one_that_would(problems_in, condition, meant):
    [problem] = problems_in(f"zones: {{z: {{key: k, rate: 1r/s, when: {{{condition}}}}}}}")
    assert meant in problem.partition("Did you mean")[2]
