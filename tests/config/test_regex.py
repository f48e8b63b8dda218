import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.config import parse_config
from dripgate.config.regex import compile_regex
from dripgate.config.warnings import warnings_for

PIECES = [
    "a",
    "B",
    ".",
    "/",
    r"\w",
    r"\s",
    r"\S",
    r"\d",
    r"\b",
    "[^/]",
    "[a$*]",
    r"\$",
    "(a|/)",
    "é",
]
patterns = st.builds(
    lambda start, pieces, end: start + "".join(pieces) + end,
    st.sampled_from(["", "^"]),
    st.lists(
        st.builds(
            lambda piece, times: piece if piece == r"\b" else piece + times,
            st.sampled_from(PIECES),
            st.sampled_from(["", "*", "+", "?", "{,2}", "{2}", "*?"]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["", "$"]),
)


@given(patterns, st.booleans(), st.lists(st.text("aAb/1 $\n\vé\udcff", max_size=6), min_size=20))
def test_whichever_engine_runs_it_a_regex_is_pythons_on_bytes(source, any_case, texts):
    regex = compile_regex(source, any_case)
    reference = re.compile(source.encode(), re.IGNORECASE if any_case else 0)
    assert regex.is_linear
    for text in texts:
        expected = bool(reference.search(text.encode(errors="surrogateescape")))
        assert (bool(regex.matches(text)), bool(regex.search(text))) == (expected, expected)


@pytest.mark.parametrize("source", [r"^/(a+)+$", r"(.*a){20}$", "^/" + "(a|a)" * 40 + "$"])
def test_text_that_would_backtrack_for_years_is_simply_not_matched(source):
    regex = pickle.loads(pickle.dumps(compile_regex(source, False)))
    assert regex.is_linear
    assert not regex.matches("/" + "a" * 8000 + "!")


def test_a_trailing_line_break_does_not_slip_past_a_dollar():
    assert compile_regex(r"^/login/*$", False).matches("/login\n")


@pytest.mark.parametrize(
    "text",
    [
        r"routes: [{path: '~ ^/(?!api)(a+)+$', respond: {status: 200}}]",
        r"zones: {z: {key: k, rate: 1r/s, when: {$uri: '~(.+)\1'}}}",
        r"maps: {m: {from: $uri, values: {'~(?<=a)b+': x}}}",
    ],
)
def test_check_warns_of_a_regex_that_has_to_backtrack(text):
    assert any("backtrack" in warning for warning in warnings_for(parse_config(text)))
    assert not any(
        "backtrack" in each
        for each in warnings_for(parse_config(re.sub(r"\(\?<?.\w+\)|\\1", "", text)))
    )


@pytest.mark.parametrize("repeat", ["", "x*"])
@pytest.mark.parametrize("source", ["é", r"\é", r"\u00e9", r"\N{LATIN SMALL LETTER E WITH ACUTE}"])
def test_a_character_is_its_bytes_however_it_is_spelt(source, repeat):
    assert compile_regex(f"^(?<Été>{source}){repeat}$", False).search("é")["été"] == "é"


@pytest.mark.parametrize("repeat", ["", "x*"])
def test_half_a_surrogate_pair_is_only_text(repeat):
    assert compile_regex(f"a{repeat}", False).matches("\ud83da")


def test_spaces_and_comments_of_a_verbose_regex_are_skipped():
    assert compile_regex("(?x) ^ a+ (?#b) c $ # d", False).matches("aac")


@pytest.mark.parametrize(
    ("source", "splits"),
    [("[éè]", True), ("é+", True), ("é?", True), (r"[\u4e00-\u9fff]", True), ("(?:é|è)+", False)],
)
def test_check_warns_of_a_character_that_is_taken_apart(source, splits):
    config = parse_config(f"routes: [{{path: '~ {source}', respond: {{}}}}]")
    assert ["matches bytes" in warning for warning in warnings_for(config)] == [True] * splits
