"""`explain` on deny rules, bodies and costs that are not constants."""

import re
import subprocess
import sys

import pytest

from dripgate.config import parse_config
from dripgate.offline.explain import arguments, explain
from dripgate.offline.explain.arguments import FORM, UsageError

CONFIG = """
max_inspected_body: 200
zones:
  ip: {key: $remote_addr, rate: 99r/s, burst: 99, nodelay: true}
  login: {key: $body_email, ignore_case: true, rate: 9r/s, burst: 99, nodelay: true,
          count_when: {$status: 401}}
  tokens: {algorithm: token_bucket, key: $bearer_token, rate: 1r/s, capacity: 5000,
           cost: $llm_tokens}
  batch: {algorithm: fixed_window, key: all, limit: 10, window: 1m, cost: $body_count}
limits: ip
deny:
  - {when: {$remote_addr: 198.51.100.0/24}, status: 444}
  - {when: {$http_user_agent: '~*bot'}, dry_run: true}
routes:
  - {path: /login, respond: {}, limits: login}
  - {path: /v1/, respond: {}, limits: tokens, deny: [{unless: {$body_model: small}}]}
  - {path: /batch, respond: {}, limits: batch}
  - {path: /trial, respond: {}, limits: [{zone: batch, dry_run: true}]}
  - {path: /reset, respond: {}, deny: [{when: {$body_password: hunter2}}]}
  - {path: /plain, respond: {}}
"""
TOKEN = "Authorization: Bearer sk-0123456789abcdef"


def ask(url, data=None, *headers, ip="192.0.2.1"):
    return explain(parse_config(CONFIG), url, "POST", headers, ip, data)


@pytest.mark.parametrize("data", ["email=+Al%40X.org", '{"email": " Al@X.org"}'])
def test_a_field_of_a_form_or_of_json_makes_the_key(data):
    said = ask("/login", data)
    assert 'Its body is read.\n  $body_email is " Al@X.org".' in said
    assert 'Zone login applies.\n  Its key is "al@x.org", from $body_email.' in said
    assert "It counts only when $status is 401" in said
    assert said.endswith("It is limited by ip, login.")


def test_without_a_body_it_says_what_needs_one():
    said = ask("/v1/chat", None, TOKEN)
    assert 'Rule "/v1/ deny 1" needs the body, for $body_model.' in said
    assert "Zone tokens needs the body, for $llm_estimate." in said
    assert "It is limited by ip. The rest depends on the body: give one with -d" in said
    assert "Its key, $body_email, is empty." in ask("/login", "")
    assert "Its body is not read" in ask("/plain", "a=b")


def test_it_shows_what_is_reserved_and_no_credential():
    said = ask("/v1/chat", '{"model": "small"}', TOKEN)
    [estimate] = re.findall(r'\$llm_estimate is "(\d+)"', said)
    assert f'Its key is "***cdef", from $bearer_token.\n  This request reserves {estimate}.' in said
    assert "0123456789" not in said
    for password in ("hunter2", "guess"):
        said = ask("/reset", f"password={password}")
        assert '$body_password is "***"' in said
        assert not re.search("hunter2|guess", said)


def test_each_deny_rule_says_why_it_matches_or_not():
    said = ask("/v1/chat", '{"model": "large"}', "User-Agent: Bot")
    assert 'Rule "deny 1" does not match.\n  It applies only when $remote_addr is in 198' in said
    assert 'Rule "deny 2" matches, as a dry run.\n  Here $http_user_agent is "Bot".' in said
    assert 'Rule "/v1/ deny 1" matches.\n  Here $body_model is "large".' in said
    assert said.endswith('It gets 403 from rule "/v1/ deny 1", and is not counted.')


def test_a_top_level_rule_holds_where_no_route_matches():
    said = ask("/none", ip="198.51.100.7")
    assert said.endswith('its connection closed (444) from rule "deny 1", and is not counted.')
    assert "deny 2" not in said
    assert ask("/none").endswith("It gets 404, and no limit applies.")


def test_a_cost_is_shown_whether_or_not_it_fits():
    assert "This request costs 10." in ask("/batch", "count=10")
    assert ask("/batch", "count=11").endswith('batch, which is 10.\n  Here $body_count is "11".')
    assert "It is a dry run, and the request costs more than" in ask("/trial", "count=11")
    assert "Only dry runs need it, so the request goes on." in ask("/trial", "a" * 201)


async def test_it_foretells_the_proxys_status(serve):
    proxy, seen = await serve(CONFIG), set()
    bodies = [
        "email=a&count=2&model=small",
        "email=a&email=b&count=11",
        "count=x&password=hunter2",
        '{"email": {"a": 1}, "count": [], "model": {}}',
        '{"email": ',
        "a" * 201,
    ]
    for path in ("/login", "/v1/", "/batch", "/trial", "/reset"):
        for body, more in [*((each, {}) for each in bodies), ("a=b", {"Content-Encoding": "br"})]:
            said = ask(path, body, *(f"{name}: {value}" for name, value in more.items()))
            refusal = re.search(r"^It gets (\d+)", said, re.MULTILINE)
            headers = {"Content-Type": FORM, **more}
            answer = await proxy.get(path, method="POST", body=body.encode(), headers=headers)
            assert (int(refusal[1]) if refusal else 200) == answer.status, (path, body)
            seen.add(answer.status)
    assert seen == {200, 400, 403, 413, 415, 429}


def test_a_files_bytes_are_taken_as_they_are(tmp_path):
    path = tmp_path / "body"
    path.write_bytes(
        b'--b\r\nContent-Disposition: form-data; name="email"\r\n\r\na\r\nb\r\n--b--\r\n'
    )
    said = ask("/login", f"@{path}", "Content-Type: multipart/form-data; boundary=b")
    assert r'Its key is "a\r\nb"' in said


def test_the_command_reads_standard_input_and_posts(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    command = [sys.executable, "-m", "dripgate", "explain", "-c", "c.yaml", "/login", "-d", "@-"]
    said = subprocess.check_output(command, input="email=al", cwd=tmp_path, text=True, timeout=60)
    assert said.startswith("POST ")
    assert 'Its key is "al"' in said


def test_a_body_that_cannot_be_had_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(arguments, "MAX_INSPECTED_BYTES", 1024)
    (tmp_path / "large").write_bytes(bytes(1025))
    for given, words in [
        ([f"@{tmp_path}/none"], "cannot be read: No such file"),
        ([f"@{tmp_path}"], "cannot be read: Is a directory"),
        ([f"@{tmp_path}/large"], "the body is over 1k"),
        (["a=b", "Content-Length: 9"], "is not the body's 3 bytes"),
    ]:
        with pytest.raises(UsageError, match=words):
            ask("/login", *given)
