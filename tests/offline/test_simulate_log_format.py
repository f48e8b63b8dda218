"""`--log-format`, which takes nginx's `log_format`."""

import re
from pathlib import Path

import pytest

from dripgate.errors import OperatorError
from dripgate.offline.simulate.entry import UnreadableLineError
from dripgate.offline.simulate.formats.log_format import LogFormatError, compile_log_format
from dripgate.offline.simulate.formats.wrappers import MAX_LINE_LENGTH
from dripgate.offline.simulate.lines import LineParser
from tests.support.log_samples import SAMPLES, WRAPPERS
from tests.support.simulating import START_S, combined

VALUES = {
    "remote_addr": "2001:db8::1",
    "remote_port": "4000",
    "remote_user": "-",
    "time_local": "02/Mar/2026:09:00:02 +0000",
    "time_iso8601": "2026-03-02T09:00:02+00:00",
    "msec": f"{START_S + 2}.000",
    "request_time": "2.000",
    "request": "POST /a?b HTTP/1.1",
    "request_method": "POST",
    "request_uri": "/a?b",
    "uri": "/a",
    "is_args": "?",
    "args": "b",
    "scheme": "https",
    "target": "backend",
    "start_time": "soon",
    "client_list": "staff",
    "captured_headers": "none",
    "host": "shop.example",
    "status": "201",
    "http_user_agent": "probe/1 (a, b) c",
    "http_x_forwarded_for": "203.0.113.9, 2001:db8::1",
    "upstream_addr": "10.1.0.5:80, 10.1.0.6:80 : 10.1.0.7:80",
}
FORMAT = '$remote_addr [$time_local] "$request" $request_time'


def written(template, **values):
    values = VALUES | values
    return re.sub(r"\$\{?(\w+)(?:(?<=time)\}(?=s))?", lambda found: values[found[1]], template)


def parse(log_format, line):
    return LineParser(None, {"user-agent"}, log_format=compile_log_format(log_format)).parse(line)


def assert_is_the_request(entry):
    found = entry.time_ms, entry.address.text, entry.method, entry.target, entry.service_ms
    assert found == (START_S * 1000, "2001:db8::1", "POST", "/a?b", 2000)


@pytest.mark.parametrize(
    "pasted",
    [
        FORMAT,
        f"  {FORMAT};\n",
        f"'{FORMAT}'",
        f"main '{FORMAT}';",
        f"escape=json '{FORMAT}'",
        f"log_format main escape=default '{FORMAT}\\n';",
        "log_format  main  '$remote_addr [$time_local] '  # who's there\r\n"
        "\t'\"$request\" '\r\n\t'$request_time';",
        'log_format main "$remote_addr [$time_local] " "\\"$request\\" " $request_time;',
        '"$remote_addr [$time_local] "\n  "\\"$request\\" ${Request_Time}"',
    ],
)
def test_the_format_is_taken_as_people_paste_it(pasted):
    assert_is_the_request(parse(pasted, written(FORMAT)))


@pytest.mark.parametrize(
    "template",
    [
        '"$remote_addr" "$msec" "$request" "$request_time"',
        "$time_iso8601 $remote_addr $request $status $upstream_addr ${request_time}s",
        "$remote_addr | $time_local | $request | $http_user_agent | $request_time",
        "$msec\t$remote_addr:$remote_port\t$request_method\t$uri$is_args$args\t$request_time",
        "$remote_addr $msec $target $start_time $request_method $uri $args $request_time",
        "$http_x_forwarded_for $client_list $captured_headers $msec $request $request_time",
        '$msec $remote_addr $request_time $http_user_agent $status "$request_method $request_uri"',
        "$remote_addr,$host,$msec,$request_method,$uri,$args,$request_time",
        "$remote_addr $msec $request_method $scheme://$host$request_uri $request_time",
        "$remote_addr $remote_user [$time_local] $http_x_forwarded_for $request $request_time",
        "$msec $remote_addr $request $http_user_agent $status $request_time",
        '$http_x_forwarded_for - [$time_local] "$request" $request_time',
        '{"t":$msec,"c":"$remote_addr","r":"$request","a":"$http_user_agent","d":$request_time}',
    ],
)
def test_any_layout_gives_the_same_request_in_any_wrapper(simulator, template):
    assert_is_the_request(entry := parse(template, written(template) + "\n"))
    if "user_agent" in template:
        assert entry.headers == [("user-agent", VALUES["http_user_agent"])]
    log = [wrap(written(template)) for wrap in WRAPPERS.values()]
    lines = simulator.each(log, "--log-format", template)
    assert [(each["time"], each["remote_addr"]) for each in lines] == [
        (START_S, "2001:db8::1")
    ] * len(WRAPPERS)


@pytest.mark.parametrize(
    ("escaping", "logged", "meant"),
    [("default", r"a\x22b", 'a"b'), ("json", r"a\"\u001B\\", 'a"\x1b\\'), ("none", 'a"\\', 'a"\\')],
)
def test_each_escaping_is_undone(escaping, logged, meant):
    template = f'"$http_user_agent" {FORMAT}'
    entry = parse(f"escape={escaping} '{template}'", written(template, http_user_agent=logged))
    assert entry.headers == [("user-agent", meant)]


@pytest.mark.parametrize(
    ("logged", "values", "zone"),
    [
        ("http_x_key", "aba", "key: $http_x_key"),
        ("cookie_s", "aba", "key: $cookie_s"),
        ("http_cookie", ["s=a", "s=b", "t=c; s=a"], "key: $cookie_s"),
        ("http_authorization", ["Bearer a", "Bearer b", "Bearer a"], "key: $bearer_token"),
        ("http_host", ["a", "b", "A:80"], "key: $host"),
        ("scheme", ["https", "http", "https"], "key: $scheme"),
        ("https", ["on", "", "on"], "key: $scheme"),
        ("jwt_sub", "aba", "key: $jwt_sub"),
        ("status", ["200", "404", "200"], "key: $uri, count_when: {$status: 404}"),
        ("upstream_http_x_cost", "011", "key: $uri, cost: $upstream_http_x_cost"),
    ],
)
def test_its_variables_inform_the_replay(simulator, logged, values, zone):
    template = f'$remote_addr $msec "$request" "${logged}"'
    config = f"zones: {{z: {{algorithm: fixed_window, limit: 1, window: 1h, {zone}}}}}\nlimits: z"
    if logged == "jwt_sub":
        config += "\njwt: {jwks: 'https://a.example/', algorithms: [RS256], issuer: a, audience: b}"
    log = [written(template, **{logged: value}) + "\n" for value in values]
    outcomes = simulator.outcomes(log, "--log-format", template, config=config)
    assert outcomes == ["PASSED", "PASSED", "REJECTED"]


def test_the_formats_in_the_manual_are_read():
    page = (Path(__file__).parents[2] / "docs/replay-logs.md").read_text()
    (template,) = re.findall(r"--log-format '(.*)'", page)
    assert_is_the_request(parse(template, written(template)))
    (directive,) = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
    line = written("".join(re.findall("'(.*)'", directive)), http_x_tenant="a")
    for entry in (parse(directive, line), LineParser(None, set()).parse(line)):
        assert_is_the_request(entry)


def test_a_decoded_path_is_not_decoded_again_and_has_no_arguments(simulator):
    template = '$remote_addr $msec "$uri"'
    config = "zones: {a: {key: $arg_a, rate: 1r/s}, u: {key: $uri, rate: 1r/s}}\nlimits: [a, u]"
    log = [written(template, uri="/100% a?#") + "\n"] * 2
    summary = simulator.summary(log, "--log-format", template, config=config)
    assert summary["unjudged"] == {"a": "the log lacks $arg_a"}
    assert summary["zones"]["u"]["most_hit"][0]["key"] == "/100% a?#"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('$remote_addr "$request"', "has no time"),
        ('$http_x_real_ip $msec "$request"', "has no client"),
        ("$remote_addr $msec $status", "has no request"),
        (' - [] "" ', "single quotes"),
        ("", "has no variable"),
        ('%h %l %u %t "%r"', "has no variable of nginx"),
        (f"{FORMAT} $a$b", r"ambiguous: nothing stands between \$a and \$b"),
        (f"$http_user_agent $http_cookie {FORMAT}", r"ambiguous: \$http_user_agent may hold"),
        (f'{FORMAT} "$http_user_agent $http_referer"', r"where it ends and \$http_referer begins"),
        (f"log_format a '{FORMAT}", "a quote is not closed"),
        (f"log_format a '{FORMAT}'; log_format b '$a';", "Give one log_format"),
        (f"log_format a escape=xml '{FORMAT}';", "escape= takes"),
        (f"{FORMAT}\n$status", "line break"),
        pytest.param(FORMAT * 1000, "characters long", id="long"),
    ],
)
def test_a_format_that_cannot_be_used_says_why(text, message):
    with pytest.raises(LogFormatError, match=message):
        compile_log_format(text)


def test_a_bad_format_is_bad_usage(simulator):
    done = simulator.run(combined(), "--log-format", "$remote_addr $msec")
    assert done.exit_code == 2
    assert "--log-format: it has no request" in done.stderr


def test_a_line_of_another_format_is_shown_only_by_its_shape(simulator):
    with pytest.raises(OperatorError, match=r"does not match --log-format: xxxxxx0 000\.0\.0\.0 -"):
        simulator.run("hunter2 " + combined(), "--log-format", f"$http_x_key {FORMAT}")


@pytest.mark.parametrize(
    "filling", [" ", "a ", "a, ", '" "', "|", "1:", "[", "/", "\\", "{} ", "\t"]
)
def test_a_hostile_line_does_not_make_a_match_backtrack(filling):
    """With backtracking, any of these would take hours."""
    templates = [
        "$a|$b|$c|$d|$e|$f|$remote_addr|$msec|$request",
        'escape=none \'"$a" "$b" "$c" "$d" "$request" $remote_addr $msec\'',
        "escape=none '\"$http_user_agent\" $a $upstream_addr $request $remote_addr $msec'",
        '$http_user_agent $upstream_addr $upstream_status "$a" $request $remote_addr $msec',
    ]
    tail = filling * (MAX_LINE_LENGTH // len(filling))
    for template in templates:
        with pytest.raises(UnreadableLineError):
            parse(template, f'"{tail}x')
    parser = LineParser(None, set())
    assert parser.parse(SAMPLES["Traefik"].partition('-" 7')[0] + tail).service_ms == 0
    for sample in ("Envoy", "HAProxy", "ALB"):
        with pytest.raises(UnreadableLineError):
            parser.parse(SAMPLES[sample][:70] + tail)
