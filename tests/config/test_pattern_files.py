"""`{file: PATH}`: lists as they are published and saved, and what is wrong with bad ones."""

import pickle
import random
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from dripgate.config import ConfigError, json_schema, list_files, parse_config, pattern_files
from dripgate.config.addresses import parse_network
from dripgate.config.problems import BadValueError
from dripgate.config.regex import compile_regex
from dripgate.config.warnings import warnings_for
from dripgate.engine.regex_set import REGEXES_PER_SET, RegexSet
from dripgate.runtime.watch import Watch
from tests.config.test_regex_beside_nginx import CHARACTERS, random_regex

ADDRESSES = """\
; Spamhaus DROP
192.0.2.0/25 ; SBL123
#
# FireHOL, with a café's repeats and overlaps

192.0.2.64/26
192.0.2.0/25
198.51.100.7\t12
  198.51.100.77/30# host bits
2001:DB8:0:1::/64
2001:db8::7;one
::ffff:203.0.113.8/126
203.0.113.64/255.255.255.252
203.0.113.200
"""
LISTED = [
    *("192.0.2.0", "192.0.2.127", "198.51.100.7", "198.51.100.76", "198.51.100.79"),
    *("2001:db8:0:1::", "2001:db8:0:1:ffff:ffff:ffff:ffff", "2001:db8::7"),
    *("203.0.113.11", "203.0.113.67", "203.0.113.200", "::ffff:192.0.2.1"),
]
NOT_LISTED = [
    *("192.0.1.255", "192.0.2.128", "198.51.100.12", "198.51.100.75", "198.51.100.80"),
    *("2001:db8:0:2::", "2001:db8::8", "203.0.113.12", "203.0.113.68", "::192.0.2.1"),
]


def rule_on(variable="$remote_addr", patterns="{file: list.txt}"):
    return f"deny: [{{when: {{{variable}: {patterns}}}}}]\nroutes: [{{respond: {{}}}}]"


@pytest.fixture
def load(tmp_path):
    """Writes list.txt, and loads a configuration beside it."""

    def load(content, text=None):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "list.txt").write_bytes(data)
        return parse_config(text or rule_on(), origin=tmp_path / "main.yaml")

    return load


@pytest.fixture
def pattern(load):
    def pattern(content, variable="remote_addr"):
        (found,) = load(content, rule_on(f"${variable}")).deny[0].when[variable]
        return pickle.loads(pickle.dumps(found))

    return pattern


@pytest.fixture
def error(load, tmp_path):
    def error(content, text=None):
        with pytest.raises(ConfigError) as caught:
            load(content, text)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return error


def matching(pattern, texts):
    return [text for text in texts if pattern.patterns.matches(text)]


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(ADDRESSES, id="plain"),
        pytest.param(ADDRESSES.replace("\n", "\r\n"), id="crlf"),
        pytest.param(ADDRESSES.replace("\n", "\r"), id="cr"),
        pytest.param(ADDRESSES.replace("\n", " \xa0\t\n"), id="padded"),
        pytest.param(ADDRESSES.rstrip(), id="no-final-newline"),
        pytest.param(ADDRESSES.encode("utf-8-sig"), id="bom"),
        pytest.param(ADDRESSES.replace("\n2001", "\n\ufeff2001"), id="joined-files-with-boms"),
        pytest.param(ADDRESSES.encode("cp1252"), id="comment-in-cp1252"),
    ],
)
def test_a_block_list_is_read_however_it_was_saved(pattern, saved):
    found = pattern(saved)
    assert found.text == "the 10 patterns in list.txt"
    assert matching(found, LISTED + NOT_LISTED) == LISTED


@pytest.mark.parametrize("content", ["", "\ufeff", "# nothing today\n\n"])
def test_an_empty_list_matches_nothing_and_gets_a_warning(pattern, load, content):
    (warning,) = warnings_for(load(content))
    assert warning.endswith('list.txt:1: "list.txt" lists no pattern, so it matches nothing.')
    assert matching(pattern(content, "http_user_agent"), ["", "192.0.2.1", "curl"]) == []


def test_the_whole_of_one_family_is_none_of_the_other(pattern):
    ipv4, ipv6 = ["0.0.0.0", "255.255.255.255"], ["::", "ffff:" * 7 + "ffff"]
    assert matching(pattern("0.0.0.0/0"), ipv4 + ipv6) == ipv4
    assert matching(pattern("::/0"), ipv4 + ipv6) == ipv6


@given(
    st.ip_addresses() | st.ip_addresses(v=4).map(lambda each: ip_address(f"::ffff:{each}")),
    st.integers(0, 130),
)
def test_the_quick_way_to_read_a_range_agrees_with_the_yaml(address, prefix):
    text = f"{address}/{prefix}"
    try:
        expected = parse_network(text)
    except BadValueError:
        assert pattern_files._plain_range(text) is None
    else:
        number, bits, length = pattern_files._plain_range(text)
        assert ip_network((number.to_bytes(bits // 8), length), strict=False) == expected


def test_text_keeps_its_semicolons_and_hashes(pattern):
    content = """
        # Crawlers
        ; and more
        Mozilla/5.0 (compatible; Bad#1; +http://bad.example/#bot)
        café-bot/1.0   # since May
        \\#1 # bot
        \\~tilde
        ""
        ~*evil[ ]bot  # any version
        ~^scan(?!ner)
        ~^probe/\\d+$
    """
    listed = ["Mozilla/5.0 (compatible; Bad#1; +http://bad.example/#bot)", "café-bot/1.0"]
    listed += ["#1 # bot", "~tilde", "", "An EVIL Bot/2", "scan it", "probe/12"]
    others = ["Mozilla/5.0 (compatible", "café-bot/1.0 ", "#1", "tilde", "scanner", "probe/1x"]
    assert matching(pattern(content, "http_user_agent"), listed + others) == listed


def test_a_block_list_also_serves_a_header_that_holds_an_address(pattern):
    found = pattern("192.0.2.0/25 ; SBL123\n198.51.100.7\t12\n", "http_x_origin")
    texts = ["192.0.2.9", "198.51.100.7", "192.0.2.200", "nobody"]
    assert matching(found, texts) == texts[:2]


@pytest.mark.parametrize(
    ("variable", "line", "value"),
    [("request_method", "post", "POST"), ("host", "Example.COM. # ours", "example.com")],
)
def test_a_line_is_spelt_as_its_variable_is(pattern, variable, line, value):
    assert matching(pattern(line, variable), [line, value]) == [value]


@pytest.mark.parametrize("seed", range(4))
def test_a_set_of_regexes_matches_what_its_members_do(seed):
    choose = random.Random(seed)
    for _ in range(100):
        regexes = []
        while len(regexes) < 2:
            try:
                regexes.append(compile_regex(random_regex(choose.choice), choose.random() < 0.5))
            except BadValueError:
                continue
        together = RegexSet.of(regexes)
        for _ in range(40):
            text = "".join(choose.choices(CHARACTERS, k=choose.randrange(6)))
            expected = any(regex.matches(text) for regex in regexes)
            assert together.matches(text) == expected, ([each.source for each in regexes], text)


def test_each_of_thousands_of_regexes_counts(pattern):
    count = REGEXES_PER_SET + 10
    lines = [f"~*bot{n}x" for n in range(count)] + [rf"~*Käfer{n}/\d+" for n in range(200)]
    listed = [f"a BOT{n}X" for n in range(count)] + [f"käFER{n}/1" for n in range(200)]
    found = pattern("\n".join(lines), "http_user_agent")
    assert matching(found, [*listed, f"bot{count}x", "KÄfer1/1", "käfer1/"]) == listed


@pytest.mark.parametrize(
    "line",
    [
        *("192.0.2.300", "192.0.2.0/33", "192.0.2", "192.000.002.001", "192.0.2.1:80", "<html>"),
        *("192.0.2.1 192.0.2.2", "192.0.2.1,192.0.2.2", "192.0.2.1-192.0.2.9", "example.com"),
    ],
)
def test_a_bad_address_is_named_with_its_line(error, line):
    assert error(f"# list\r\n\r\n192.0.2.1\r\n{line}\r\n") == (
        f'list.txt:4: "{line}" is not an IP address or a range; '
        "write 192.0.2.7, 10.0.0.0/8 or 2001:db8::/32."
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ok\n~(", 'list.txt:2: "~(" is not a valid regular expression. The cause: missing )'),
        ("café".encode("cp1252"), "list.txt:1: the text here is not UTF-8; save the file as"),
        ("bot\n".encode("utf-16"), "list.txt:1: the text here is not UTF-8; save the file as"),
        ("bot\t12", "has a tab or an invisible character"),
        ("bot\u200b", "has a tab or an invisible character"),
        ("x" * 9000, "is longer than the limit of 8,192 characters"),
    ],
    ids=["regex", "cp1252", "utf-16", "columns", "zero-width", "long"],
)
def test_other_bad_lines(error, content, message):
    assert message in error(content, rule_on("$http_user_agent"))


def test_a_file_that_is_no_list_gets_a_few_messages(error):
    assert len(error("<p>Not found</p>\n" * 1000).splitlines()) == pattern_files.MAX_BAD_LINES


def test_no_message_shows_a_line_that_may_be_a_credential(error, load):
    text = rule_on("$bearer_token")
    assert "hunter2" not in error("hunter2\tbob", text)
    (warning,) = warnings_for(load("a\nhunter2 #bob\nhunter3 #eve", text))
    assert warning.endswith(
        'list.txt:2: the text here is all one pattern; only " # " starts a comment after text.'
    )


def test_an_ordinary_list_gets_no_warning(load):
    lines = ["192.0.2.1;12", "192.0.2.2 ; 192.0.2.9 is its twin", "192.0.2.3 # ; 192.0.2.9"]
    lines += ['""', '\\"tag"', 'Bot "1"', "~'a'"]
    assert not warnings_for(load(ADDRESSES + "\n".join(lines), rule_on("$http_user_agent")))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"~(a+)\1", "backtrack"),
        ("~é+", "matches bytes"),
        ('"Mozilla/5.0 (KHTML, like Gecko)"', "only with its quotes"),
        ("- '~*badbot'", "only with its quotes"),
        ('"BadBot",', "only with its quotes"),
        ("192.0.2.0;192.0.2.255;NL", "only its first address"),
        ("192.0.2.1; 2001:db8::/32", "only its first address"),
    ],
)
def test_a_doubtful_line_gets_a_warning(load, line, words):
    (warning,) = warnings_for(load(line, rule_on("$http_user_agent")))
    assert "list.txt:1: " in warning
    assert words in warning


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("{file: gone.txt}", '"gone.txt" cannot be read: No such file or directory. Its full path'),
        ("{file: .}", "cannot be read: Is a directory"),
        ("{file: }", "is not a file's path"),
        ("{file: [a, b]}", "is given where one value is expected"),
        ("{path: list.txt}", "write {file: PATH}"),
        ("{file: list.txt, format: drop}", "write {file: PATH}"),
    ],
)
def test_a_bad_reference_to_a_file(error, patterns, message):
    found = error("", rule_on(patterns=patterns))
    assert found.startswith("main.yaml:1: deny[0].when.$remote_addr")
    assert message in found


@pytest.mark.parametrize(
    ("line", "count", "limit"),
    [
        ("::1", 1_000_001, "1,000,000 patterns"),
        ("~a", 10_001, "10,000 regexes"),
        ("~" + "a" * 2999, 101, "300,000 characters of regexes"),
        ("~a+", 1001, "1,000 regexes with a repeat or over four choices"),
        ("~a(?!b)", 101, "100 regexes with a lookaround, a backreference or the like"),
    ],
    ids=["patterns", "regexes", "characters", "repeats", "lookarounds"],
)
def test_one_entry_too_many_is_refused(error, line, count, limit):
    expected = f"list.txt:{count + 1}: the file is over the limit of {limit}."
    assert error("# list\n" + f"{line}\n" * count) == expected


def test_too_large_a_file_is_refused(error, load, monkeypatch):
    monkeypatch.setattr(list_files, "MAX_LIST_BYTES", 1 << 20)
    load("#" * (1 << 20))
    assert '"list.txt" is larger than the limit of 1 MiB' in error("#" * (1 << 20) + "\n")


EVERYWHERE = """
trusted_proxies: [10.0.0.0/8, {file: list.txt}]
zones:
  z:
    key: $remote_addr
    rate: 1r/s
    when: {$remote_addr: [10.0.0.0/8, {file: list.txt}]}
    unless: {$http_x_origin: {file: list.txt}}
    count_when: {$remote_addr: {file: ./list.txt}}
    count_unless: {$upstream_http_x_origin: {file: list.txt}}
deny: [{when: {$remote_addr: {file: list.txt}}}]
routes:
  - {respond: {}, limits: [{zone: z, burst: 1}], deny: [{unless: {$remote_addr: {file: list.txt}}}]}
"""


def test_a_file_is_read_once_wherever_it_stands(load, tmp_path, monkeypatch):
    modes, path_open = [], Path.open

    def counted(path, mode):
        modes.append(mode)
        return path_open(path, mode)

    monkeypatch.setattr(Path, "open", counted)
    config = load("192.0.2.0/24", EVERYWHERE)
    assert modes.count("rb") == 1
    assert config.files == {tmp_path / "list.txt"}
    zone, (route,) = config.zones["z"], config.routes
    uses = [zone.when, zone.count_when, config.deny[0].when, route.deny[0].unless]
    assert len({id(conditions["remote_addr"][-1]) for conditions in uses}) == 1
    Draft202012Validator(json_schema()).validate(yaml.safe_load(EVERYWHERE))


def test_a_bad_line_is_reported_once_wherever_its_file_stands(error):
    assert len(error("nobody", EVERYWHERE).splitlines()) == 1


def test_trusted_proxies_may_come_from_a_file(load, error):
    text = "trusted_proxies: [10.0.0.0/8, {file: list.txt}]"
    config = load("\ufeff# edge\r\n192.0.2.0/24 # west\r\n2001:db8::/32", text)
    assert list(map(str, config.trusted_proxies)) == ["10.0.0.0/8", "192.0.2.0/24", "2001:db8::/32"]
    assert error("\n~.", text).startswith('list.txt:2: "~." is not an IP address')
    assert error("# none", text).startswith("list.txt:1: the file lists no proxy")
    assert "over the limit of 10,000 trusted proxies" in error("::1\n" * 10_001, text)


@pytest.mark.parametrize("at_first", [None, "nobody", "192.0.2.1"], ids=["missing", "bad", "good"])
def test_watch_notices_a_list_even_if_it_failed_the_load(tmp_path, at_first):
    main, listed, watch = tmp_path / "main.yaml", tmp_path / "list.txt", Watch()
    main.write_text(rule_on())
    if at_first:
        listed.write_text(at_first)
    try:
        watch.load(main)
    except ConfigError:
        assert at_first != "192.0.2.1"
    assert [watch.has_stable_change() for _ in range(2)] == [False, False]
    listed.write_text("192.0.2.0/24")
    assert [watch.has_stable_change() for _ in range(2)] == [False, True]
