"""A regex matches and captures the same on `re`, on RE2 and in a real nginx."""

import random
from urllib.parse import quote, unquote

import pytest

from dripgate.config.regex import compile_regex
from dripgate.engine import regex as engine
from tests.support.nginx import FRAME, nginx_in
from tests.support.ports import free_port
from tests.support.wire import request

ATOMS = [
    *"aBks/.é", "É", "ÿ", "\u212a", "{", "{,}", r"\$", r"\.", r"\n", r"\v",
    r"\xe9", r"\xc3", r"\101", *(rf"\{letter}" for letter in "wWsSdD"),
    "[^/]", "[a$*]", "[^a-k]", "[é]", "[^É]", r"[\s]", r"[^\s]", r"[\S/]", r"[^\W]", r"[\v]",
    "[]a]", r"[\x80-\xff]", r"[^\s\S]",
]  # fmt: skip
ANCHORS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B"]
REPEATS = ["", "", "", "", "*", "+", "?", "{2}", "{0,2}", "*?", "+?", "??"]
GROUPS = ["(", "(", "(", "(?:", "(?i:", "(?-i:", "(?s:", "(?m:", "(?=", "(?!", "(?>"]
CHARACTERS = [*"aAbBkKsS1 $_{/\n\n\n\r\vééÉÿ\u212a\u017f", "\udcff", "\udce9", "\udc85", "\udca0"]


def random_regex(choose, depth=0):
    parts = []
    for _ in range(choose([1, 1, 2, 3])):
        match choose(["atom"] * 4 + ["anchor"] + ["group"] * (2 - depth)):
            case "atom":
                parts.append(choose(ATOMS) + choose(REPEATS))
            case "anchor":
                parts.append(choose(ANCHORS))
            case "group":
                branches = (random_regex(choose, depth + 1) for _ in range(choose([1, 1, 2])))
                parts.append(f"{choose(GROUPS)}{'|'.join(branches)}){choose(['', '', '?'])}")
    if depth == 0 and choose([True, False, False]):
        # Each round takes a byte: RE2 captures differently from a round that takes none.
        parts.append(f"({choose(ATOMS)}|{choose(ATOMS)}a?){choose(REPEATS)}")
    return "".join(parts)


def site_for(regexes, port):
    """Answers with what each regex captures from the decoded path, between its `<` and `>`."""
    maps = ['map $uri $text { "~(?s)^/<(.*)>\\z" $1; }']
    for number, (source, ignore_case) in enumerate(regexes):
        groups = range(1, min(compile_regex(source, ignore_case).groups, 9) + 1)
        pattern = f"~{'*' * ignore_case}(?:{source})".replace("\\", "\\\\")
        result = "".join(f"<${group}>" for group in groups)
        maps.append(f'map $text $r{number} {{ "{pattern}" "={result}"; }}')
    body = ";".join(f"$r{number}" for number in range(len(regexes)))
    server = f'server {{ listen 127.0.0.1:{port}; merge_slashes off; return 200 "{body}"; }}'
    return "\n".join(["variables_hash_max_size 8192;", *maps, server])


def result_of(regex, text):
    captures = regex.search(text)
    assert bool(regex.matches(text)) == bool(captures)
    groups = range(1, min(regex.groups, 9) + 1)
    return "=" + "".join(f"<{captures[group] or ''}>" for group in groups) if captures else ""


@pytest.mark.parametrize("seed", range(2))
async def test_either_engine_agrees_with_nginx(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    regexes = [(random_regex(rng.choice), rng.random() < 0.5) for _ in range(400)]
    # None is empty, since nginx's map tries no regex on empty text.
    targets = {
        quote("".join(rng.choices(CHARACTERS, k=rng.randrange(1, 6))), errors="surrogateescape")
        for _ in range(60)
    }
    engines = {}
    for name, prefers_re2 in [("re", False), ("RE2", True)]:
        monkeypatch.setattr(engine, "may_backtrack_far", lambda _, answer=prefers_re2: answer)
        engines[name] = [compile_regex(*each) for each in regexes]
    assert sum(regex.is_linear for regex in engines["RE2"]) > len(regexes) / 2

    with free_port() as port:
        (tmp_path / "nginx.conf").write_text(FRAME)
        (tmp_path / "site.conf").write_text(site_for(regexes, port))
        async with nginx_in(tmp_path, port) as nginx:
            answers = {each: await nginx.ask(request(f"/<{each}>")) for each in sorted(targets)}

    for target, answer in answers.items():
        text = unquote(target, errors="surrogateescape")
        expected = answer.body.decode(errors="surrogateescape").split(";")
        for name, compiled in engines.items():
            for regex, result in zip(compiled, expected, strict=True):
                assert result_of(regex, text) == result, (
                    name,
                    regex.source,
                    regex.ignore_case,
                    text,
                )
