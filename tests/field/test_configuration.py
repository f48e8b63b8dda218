"""What a configuration does in silence that its author did not mean."""

import json
import re
from urllib.parse import quote

import pytest

from tests.support.ports import free_port
from tests.support.proxies import complete, finished_command
from tests.support.wire import until


@pytest.fixture
def check(tmp_path, backend):
    """Runs `dripgate check`, for its exit status and all that it prints."""

    def run(yaml):
        (tmp_path / "checked.yaml").write_text(complete(yaml, backend.url))
        return finished_command("check", "-c", tmp_path / "checked.yaml")

    return run


@pytest.fixture
def launch_with_warnings(check, launch):
    """Starts a proxy, and expects these warnings of `check`, of start-up and of a reload."""

    async def start(yaml, *patterns):
        status, output = await check(yaml)
        assert status == 0
        for pattern in patterns:
            assert re.search(f"warning: .*{pattern}", output), output
        proxy = await launch(yaml)
        assert await proxy.reloaded()
        for pattern in patterns:
            assert len(re.findall(f"WARNING .*{pattern}", proxy.stderr.decode())) == 2
        return proxy

    return start


async def test_an_exemption_by_a_forwarding_header_works_and_is_warned_of(launch_with_warnings):
    proxy = await launch_with_warnings(
        """
        limits: z
        zones: {z: {key: $remote_addr, rate: 1r/h, unless: {$http_x_real_ip: 10.0.0.0/8}}}
        """,
        r"zone z: .*\$http_x_real_ip.*\$remote_addr.*trusted_proxies",
    )
    assert await proxy.statuses(2) == [200, 429]
    assert await proxy.statuses(2, headers={"X-Real-IP": "10.0.0.1"}) == [200, 200]


async def test_a_capital_m_is_a_minute_and_is_warned_of(launch_with_warnings):
    proxy = await launch_with_warnings(
        """
        limits: [window, rate]
        zones:
          window: {algorithm: fixed_window, key: $remote_addr, limit: 1000, window: 1M}
          rate: {algorithm: token_bucket, key: $remote_addr, rate: 1000r/M, capacity: 1000}
        """,
        '"1M" is in minutes.*window: month',
        '"1000r/M" is per minute.*window: month',
    )
    assert re.findall(r"w=(\d+)", (await proxy.get()).header("RateLimit-Policy")) == ["60", "60"]


async def test_an_upstream_that_points_back_is_warned_of(launch_with_warnings):
    with free_port() as port:
        await launch_with_warnings(
            f"listen: 127.0.0.1:{port}\nroutes: [{{upstream: 'localhost:{port}'}}]",
            f"points back at dripgate's own listener 127.0.0.1:{port}",
        )


async def test_a_zone_that_counts_preflights_is_given_the_unless_to_paste(check, launch):
    yaml = """
        cors: {origins: ["https://app.example.com"]}
        limits: api
        zones:
          api:
            key: $remote_addr
            rate: 1r/h
            PASTE
    """
    _, output = await check(yaml.replace("PASTE", ""))
    advice = re.search(r"warning: zone api: .*preflights.*(unless: \{.*?\})", output)
    assert advice, output

    proxy = await launch(yaml.replace("PASTE", advice[1]))
    assert await proxy.statuses(2, method="OPTIONS") + await proxy.statuses(2) == [200] * 3 + [429]
    assert b"preflights" not in proxy.stderr


@pytest.mark.parametrize(
    "condition",
    [
        "unless: {$arg_bypass: hunter2}",
        "when: {$args: '~bypass=hunter2'}",
        "unless: {$is_staff: 'yes'}",
    ],
)
async def test_a_secret_in_a_condition_reaches_no_log(launch, condition):
    proxy = await launch(f"""
        access_log: stdout
        limits: z
        maps: {{is_staff: {{from: $request_uri, values: {{'~bypass=hunter2': 'yes'}}}}}}
        zones: {{z: {{key: $remote_addr, rate: 1r/h, {condition}}}}}
    """)
    await proxy.statuses(2, "/page?bypass=hunter2")
    await until(lambda: proxy.stdout.count(b"\n") == 2)
    assert b"hunter2" not in proxy.stdout + proxy.stderr
    assert json.loads(proxy.stdout.splitlines()[0])["uri"].startswith("/page?bypass=")


async def test_only_a_typo_is_offered_a_setting(check):
    status, output = await check("""
        min_body_size: 1k
        zones: {z: {key: $remote_port, rate: 1r/s, ipv5_prefix: 24, brust: 5}}
    """)
    assert status == 2
    assert len(output.splitlines()) == 4
    assert re.findall('Did you mean "(.*)"', output) == ["burst"]


async def test_a_regex_matches_bytes_as_in_nginx_whether_or_not_it_repeats(launch):
    proxy = await launch("""
        routes:
          - {path: /, respond: {status: 200}}
          - {path: '~* ^/é1', respond: {status: 403}}
          - {path: '~* ^/é2.*', respond: {status: 403}}
          - {path: '~ ^/3..$', respond: {status: 403}}
          - {path: '~ ^/4.{2}$', respond: {status: 403}}
    """)
    expected = {"/é1": 403, "/é2": 403, "/É1": 200, "/É2": 200, "/3é": 403, "/4é": 403}
    assert {path: (await proxy.get(quote(path))).status for path in expected} == expected
