"""Files as people save them."""

import re

import pytest

from dripgate.config import ConfigError, load_config, parse_config
from dripgate.config.reader import MAX_FILE_BYTES

CLEAN = """\
listen: 0.0.0.0:8080
zones:
  a:
    key: $remote_addr
    rate: 10r/s
    burst: 20
    nodelay: true
routes:
  - upstream: http://app:8000
    limits: [a]
"""


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "saved.yaml").write_bytes(data)
        return load_config(tmp_path / "saved.yaml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \t\n"])
def test_encodings_and_line_endings_do_not_matter(load, encoding, line_end):
    assert load(CLEAN.replace("\n", line_end).encode(encoding)) == parse_config(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("10r/s", "10 r/s"),
        ("10r/s", "10R/S"),
        ("10r/s", "600r/m"),
        ("20", '"20"'),
        ("20", "!!int 20"),
        ("20", "020"),
        ("true", "yes"),
        ("true", "On"),
        ("0.0.0.0:8080", "8080"),
        ("0.0.0.0:8080", "[{address: 8080}]"),
        ("http://app:8000", "app:8000"),
        ("[a]", "a"),
        ("[a]", "[{zone: a}]"),
        ("listen:", "---\naccess_log: off\nlimits:\nmaps: null\nlisten:"),
        ("[a]\n", "[a]\n---\n"),
        ("    rate: 10r/s\n", "    <<: [{rate: 10r/s, burst: 1}, {rate: 1r/s}]\n"),
        ("    rate: 10r/s\n", '    "<<": {rate: 10r/s}\n'),
        (
            "zones:\n  a:\n    key: $remote_addr",
            "x-a: &a {key: $remote_addr}\nzones:\n  a:\n    <<: *a",
        ),
    ],
)
def test_other_spellings_read_like_the_clean_one(clean, typed):
    assert clean in CLEAN
    assert parse_config(CLEAN.replace(clean, typed)) == parse_config(CLEAN)


@pytest.mark.parametrize("key", ["'<<'", '"<<"'])
def test_a_maps_pattern_may_be_the_merge_key_in_quotes(key):
    config = parse_config(f"{CLEAN}maps: {{m: {{from: $http_a, values: {{{key}: shift}}}}}}")
    ((pattern, result),) = config.maps["m"].values
    assert (pattern.text, result.text) == ("<<", "shift")


def test_scalars_stay_as_written():
    config = parse_config("""
        maps: {m: {from: $args, values: {0123: a, 1:1: b, no: c, null: d}}}
        zones: {off: {key: 1e3, rate: 1r/s}}
        limits: [off]
    """)
    assert [pattern.text for pattern, _ in config.maps["m"].entries] == [
        "0123",
        "1:1",
        "no",
        "null",
    ]
    assert config.zones["off"].key[0].parts == ("1e3",)


@pytest.mark.parametrize(
    ("clean", "typed", "line", "cause"),
    [
        ("    rate", "\trate", 5, "tab"),
        ("  a:", "\ta:", 3, "tab"),
        ("    rate", "\xa0\xa0\xa0\xa0rate", 5, "no-break space"),
        ("listen: ", "listen:\xa0", 1, "no-break space"),
        ("rate: ", "rate:\xa0", 5, "no-break space"),
        ("listen:", "```yaml\nlisten:", 1, "Markdown"),
        ("$remote_addr", "\u201c$remote_addr\u201d", 4, "curly quote"),
        ("burst: 20", "rate: 1r/s", 6, '"rate" is repeated; it is first given on line 5'),
        ("limits: [a]", "host: *.example.com", 10, '"*.example.com"'),
        ("0.0.0.0:8080", "[::]:8080", 1, '"[::]:8080"'),
        ("0.0.0.0:8080", "[[::]:8080]", 1, '"[::]:8080"'),
        ("[a]", "[${env:ZONE}]", 10, 'quotes around "${env:NAME}"'),
        ("limits: [a]", 'path: "~ \\.php$"', 10, "single quotes"),
        ("burst: 20", "when: {$uri: ~^/v[12]/}", 6, "single quotes"),
        ("burst: 20", "burst:20", 6, "space after the colon"),
        ("burst: 20", "when: {$request_method: !GET }", 6, "tags are not read"),
        ("burst: 20", "<<: *nowhere", 6, "*nowhere"),
        ("burst: 20", "when: &self {$uri: *self}", 6, "*self"),
        ("routes:", "---\nroutes:", 9, "second document"),
        ("[a]", "[a", 11, "starts on line 10"),
    ],
)
def test_a_slip_in_the_yaml_is_named_with_its_line(problems_in, clean, typed, line, cause):
    problems = problems_in(CLEAN.replace(clean, typed))
    assert any(each.startswith(f"dripgate.yaml:{line}:") and cause in each for each in problems)


def test_another_encoding_is_named_with_its_line(load):
    with pytest.raises(ConfigError, match=r"saved\.yaml:11: .*Save the file as UTF-8"):
        load(f"{CLEAN}# café au lait\n".encode("latin-1"))


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_is_refused(problems_in, text):
    assert "the file is empty" in problems_in(text)[0]


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(ConfigError, match="cannot be read"):
            load_config(path)


def test_an_enormous_file_is_refused(load):
    with pytest.raises(ConfigError, match="larger than the limit of 16 MiB"):
        load(b"#" * (MAX_FILE_BYTES + 1))


def test_a_deeply_nested_file_is_refused(problems_in):
    assert "nested deeper than the limit" in problems_in("routes: " + "[" * 40 + "]" * 40)[0]
    # Recent versions of libyaml stop this one themselves, in their own words.
    assert re.search("nested deeper|nesting depth", problems_in("routes: " + "[" * 100_000)[0])


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_runaway_aliases_are_refused(problems_in, form):
    levels = [f"x-{n}: &a{n} " + form.format(f"*a{n - 1}, " * 9) for n in range(1, 30)]
    assert "aliases expanded" in problems_in("\n".join(["x-0: &a0 {a: b}", *levels]))[0]


def test_an_enormous_comma_separated_list_is_refused(problems_in):
    assert "over the limit of 500,000" in problems_in("limits: " + "a," * 600_000)[0]


def test_aliases_cannot_multiply_long_text(problems_in):
    text = f"x-long: &a {'a' * 1_000_000}\nlimits: [{'*a, ' * 1000}]"
    assert "aliases expanded" in problems_in(text)[0]
