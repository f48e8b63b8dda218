from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from dripgate.config import ConfigError, parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe

ZONE = "zones: {a: {key: $uri, rate: 1r/s}}\n"


def test_every_problem_is_reported_at_once_in_the_order_of_the_file(problems_in):
    problems = problems_in("""\
        listen: nowhere
        upstreams: {app: "app:8000"}
        zones:
          login:
            key: $remote_adr
            rate: 5/min
            brust: 3
            nodelay: true
            delay: 2
        routes:
          - upstream: ap
            limits: [logn]
          - respond: {status: 99}
    """)
    expected = [
        (1, 'listen: "nowhere" is not an address'),
        (5, 'Did you mean "$remote_addr"?'),
        (6, 'Did you mean "5r/m"?'),
        (7, 'Did you mean "burst"?'),
        (9, "conflicts with nodelay"),
        (11, 'Did you mean "app"?'),
        (12, 'Did you mean "login"?'),
        (13, "the route on line 11 already serves"),
        (13, '"99" is not a whole number from 200 to 599'),
    ]
    for problem, (line, words) in zip(problems, expected, strict=True):
        assert problem.startswith(f"dripgate.yaml:{line}: ")
        assert words in problem


def test_the_errors_in_the_manual_are_real(problems_in):
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    problems = problems_in("""\
        zones:
          login:
            key: $remote_addr
            rate: 5/min
        routes:
          - upstream: app:8000
            limits: [logn]
    """)
    assert "\n".join(problems) in manual


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("just text", "is given where a mapping is expected"),
        ("zones: [a]", "a list is given where a mapping is expected"),
        ("status: [429]", "a list is given where one value is expected"),
        ("status: 200", "from 400 to 599"),
        ("listen: []", "at least 1"),
        ("listen: [80, '0.0.0.0:80']", "is repeated"),
        ("access_log: on", "off, stdout or a file's path"),
        ("access_log: stdot", 'Did you mean "stdout"?'),
        (f"routes: [{{path: ~{'a' * 100_001}, respond: {{}}}}]", "over 100,000 characters"),
        ("client_ip_header: X Real IP", "not a header's name"),
        ("upstreams: {a: {servers: [a, a]}}", "with a weight"),
        ("zones: {a/b: {key: $uri, rate: 1r/s}}", "is not a name"),
        ("zones: {a: {key: $uri}}", '"rate" is missing. The steady rate, such as'),
        ("zones: {a: {key: $uri, rte: 1r/s}}", 'Did you mean "rate"?'),
        ("zones: {a: {key: $uri, rate:1r/s}}", "needs a space after the colon"),
        ("zones: {a: {key: '', rate: 1r/s}}", "nothing would be limited"),
        ("zones: {a: {key: $htp_x_key, rate: 1r/s}}", 'Did you mean "$http_x_key"?'),
        (f"zones: {{a: {{key: [{'$uri, ' * 17}], rate: 1r/s}}}}", "at most 16"),
        ("zones: {a: {key: $uri, rate: 1r/s, size: 10}}", "from 32k to 16g"),
        ("zones: {a: {key: $uri, rate: 1r/s, algorithm: leaky}}", 'Did you mean "leaky_bucket"?'),
        ("zones: {a: {key: $uri, rate: 1r/s, when: {uri: /a}}}", 'Did you mean "$uri"?'),
        ("zones: {a: {key: $uri, rate: 1r/s, when: {$uri: []}}}", "would never match"),
        ("zones: {a: {key: $uri, rate: 1r/s, unless: {$http_x: }}}", 'write ""'),
        ("zones: {a: {key: $uri, rate: 1r/s, when: {$uri: /a, $URI: /b}}}", "repeats a variable"),
        (ZONE + "limits: [a, {zone: a}]", "named twice"),
        (ZONE + "limits: [{zone: a, nodelay: yes, delay: 1}]", "conflicts with nodelay"),
        (ZONE + "limits: [{zone: a, brust: }]", 'Did you mean "burst"?'),
        ("routes: [{path: /}]", "neither upstream nor respond"),
        ("routes: [{upstrem: 'a:1'}]", 'Did you mean "upstream"?'),
        ("routes: [{upstream: 'a:1', respond: {}}]", "both upstream and respond"),
        ("routes: [{upstream: 9000}]", 'Did you mean "127.0.0.1:9000"?'),
        ("upstreams: {api.v1: a}\nroutes: [{upstream: api.v2}]", 'Did you mean "api.v1"?'),
        ("routes: [{upstream: 'a:1', timeouts: {idle: 1s}}]", '"idle" is not a setting here'),
        ("routes: [{respond: {status: 204, body: x}}]", "have no body"),
        ("routes: [{respond: {headers: {Content-Length: 1}}}]", "frames the message"),
        ('routes: [{respond: {headers: {A: "b\\r\\nC: d"}}}]', '"b\\r\\nC: d" has a line break'),
        ("routes: [{path: /a, respond: {}}, {path: ^~ /a, respond: {}}]", "already serves"),
        ("routes: [{host: [a, b], respond: {}}, {host: B, respond: {}}]", "already serves"),
        ("maps: {a: {from: $b}, b: {from: $uri, default: $a}}", "cycle: $a reads $b reads $a"),
        ("maps: {a: {from: $uri, values: {x: $a}}}", "cycle: $a reads $a"),
        ("maps: {a: {from: $uri, values: {'~(x)': $2}}}", "unknown variable"),
        ("maps: {a: {from: $remote_addr, values: {'::1': x, '0::1': y}}}", "is repeated"),
        ("maps: {a: {from: $uri}, A: {from: $uri}}", "ignore case"),
        ("maps: {host: {from: $uri}}", "already names a variable"),
        ("maps: {api-tier: {from: $uri}}", 'Did you mean "api_tier"?'),
        ("maps: {a: {from: $uri, values_file: absent.yaml}}", "cannot be read"),
        ("x-a: &a {key: $uri, rate: fast}\nzones: {a: *a, b: *a}", '"fast" is not a rate'),
    ],
    ids=lambda text: text[:60],
)
def test_one_mistake_gets_one_message_that_says_what_to_do(problems_in, text, words):
    [problem] = problems_in(text)
    assert words in problem


def test_a_bad_configuration_exits_with_status_2():
    assert ConfigError.exit_status == 2


def test_a_password_in_a_url_is_not_repeated(problems_in):
    [problem] = problems_in("routes: [{upstream: 'http://me:hunter2@app'}]")
    assert "password" in problem
    assert "hunter2" not in problem


def test_a_long_chain_of_maps_is_refused(problems_in):
    chain = "".join(f"  m{n}: {{from: $m{n + 1}}}\n" for n in range(40))
    [problem] = problems_in(f"maps:\n{chain}  m40: {{from: $uri}}")
    assert "more than 32 maps" in problem


def test_the_report_is_bounded(problems_in):
    problems = problems_in("".join(f"{'k' * 500}{n}: 1\n" for n in range(5000)))
    assert problems[100:] == ["Too many problems; the rest are not listed."]
    assert max(map(len, problems)) < 500


def test_one_problem_that_recurs_without_end_stops_the_reading(problems_in):
    problems = problems_in(f"x-a: &a nowhere\nlimits: [{'*a, ' * 20_000}]")
    assert problems[1:] == ["Too many problems; the rest are not listed."]


def test_the_sample_for_the_property_below_is_valid():
    assert len(parse_config(FULL).routes) == 2


FULL = """
    listen: [{address: 80}]
    trusted_proxies: [10.0.0.0/8]
    access_log: a.log
    timeouts: {read: 1s}
    upstreams: {app: {servers: [{url: app}]}}
    maps: {m: {from: $uri, default: d, values: {'~(a)': $1}}}
    zones: {z: {key: [$m], rate: 1r/s, algorithm: leaky_bucket, when: {$remote_addr: ['::1']}}}
    limits: [{zone: z, nodelay: yes, delay: }]
    routes:
      - {path: /, host: [a], upstream: app, limits: [z]}
      - {respond: {status: 200, body: b, headers: {A: b}}}
"""
WORDS = ["", "z", "app", "$m", "<<", "~", "0", ",", "${env:DRIPGATE_UNSET:-}", "${env:", "\0"]
ANYTHING = st.recursive(
    st.none() | st.sampled_from(WORDS) | st.text("a1$~*/:.[]{}(\\é ", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=4,
)


def slots_of(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from slots_of(value)


@seed(1)
@settings(max_examples=400, deadline=None, database=None)
@given(st.data(), ANYTHING)
def test_any_value_in_any_place_is_read_or_refused_without_a_traceback(data, value):
    tree = yaml.load(FULL, yaml.CSafeLoader)
    slots = list(slots_of(tree))
    parent, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    parent[key] = value
    with suppress(ConfigError):
        config = parse_config(yaml.dump(tree, Dumper=yaml.CSafeDumper))
        assert describe(config)
        assert all(warnings_for(config))
