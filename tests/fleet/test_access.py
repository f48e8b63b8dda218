"""Passwords, ACL users, TLS and Unix sockets."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme
from redis.exceptions import ResponseError

from dripgate.config import ConfigError, parse_config
from dripgate.stores.redis.connection import RedisConnection
from tests.support.fleet import eventually, logged, quota
from tests.support.redis import free_port
from tests.support.wire import until

MANUAL = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
# The manual's own words, so that they are known to suffice.
RIGHTS = re.search(r"^user dripgate on >PASSWORD \S+ (.*)", MANUAL, re.MULTILINE)[1].split()
CLUSTER_RIGHTS = re.search(r"also needs `(.*?)`", MANUAL)[1].split()
PASSWORD = "open/sesame?%@:"


def add_user(server, name, *rights):
    server.client.execute_command(
        "ACL", "SETUSER", name, "on", f">{PASSWORD}", f"~{name}:*", *rights
    )
    return server.url.replace("//", f"//{name}:{quote(PASSWORD, safe='')}@")


async def test_an_acl_user_needs_only_the_rights_in_the_manual(node, own_redis, prefix):
    redis = own_redis("requirepass other", password="other")
    zones = {"z": quota(1) + ", ban: {after: 2, for: 1h}", "s": "algorithm: concurrency, limit: 9"}
    proxy = await node(f"url: '{add_user(redis, prefix, *RIGHTS)}/3'", zones)
    with redis.out_of_memory():
        assert await proxy.statuses(4) == [503] * 4
    await eventually(proxy, 200)
    assert await proxy.statuses(2) == [429, 429]
    assert redis.client.execute_command("ACL", "LOG") == []
    assert list(redis.client.info("keyspace")) == ["db3"]


async def test_an_acl_user_of_a_cluster_needs_only_the_rights_in_the_manual(node, cluster, prefix):
    urls = [add_user(shard, prefix, *RIGHTS, *CLUSTER_RIGHTS) for shard in cluster.shards]
    proxy = await node(f"cluster: ['{urls[0]}']", quota(1))
    for number in range(12):
        assert await proxy.statuses(2, client=f"192.0.2.{number}") == [200, 429]
    assert [shard.client.execute_command("ACL", "LOG") for shard in cluster.shards] == [[]] * 3


@pytest.mark.parametrize("url", ["redis://:sesame@127.0.0.1:{0.port}", "unix://:sesame@{0.socket}"])
async def test_a_password_works_over_tcp_and_a_unix_socket(node, own_redis, url):
    redis = own_redis("requirepass sesame", password="sesame")
    proxy = await node(f"url: '{url.format(redis)}'", quota(1))
    assert await proxy.statuses(2) == [200, 429]


async def test_a_sentinels_master_may_have_a_user_of_its_own(node, own_redis, prefix):
    master = own_redis("requirepass other", password="other")
    add_user(master, prefix, *RIGHTS)
    monitor = [f"sentinel monitor main 127.0.0.1 {master.port} 1", "sentinel auth-pass main other"]
    sentinel = own_redis(f"requirepass {PASSWORD}", *monitor, flags=["--sentinel"])
    url = sentinel.url.replace("//", f"//:{quote(PASSWORD, safe='')}@")
    where = f"sentinel: {{servers: ['{url}'], master: main, username: {prefix}}}"
    assert await (await node(where, quota(1))).statuses(2) == [200, 429]


async def test_a_wrong_password_is_logged_once_before_any_request(node, own_redis, caplog):
    redis = own_redis("requirepass other", password="other")
    caplog.set_level("INFO", "dripgate")
    await node(f"url: '{redis.url.replace('//', '//:hunter2@')}'", quota(1))
    await until(lambda: redis.client.info("errorstats")["errorstat_WRONGPASS"]["count"] >= 3)
    (warning,) = [line for line in caplog.messages if "redis" in line]
    assert "invalid username-password pair" in warning
    redis.client.config_set("requirepass", "hunter2")
    await until(lambda: "redis can be used again" in caplog.messages)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("unix://run/redis.sock", "unix:///path"),
        ("redis://127.0.0.1:0", "is not a Redis URL"),
        ("rediss://127.0.0.1?ssl_ca_certs=KEY", "ssl_ca_certs that holds no certificate"),
        ("rediss://127.0.0.1?ssl_certfile=CA", "a certificate and its key"),
        ("rediss://127.0.0.1?ssl_certfile=CA&ssl_keyfile=KEY", "a certificate and its key"),
        ("rediss://127.0.0.1?ssl_keyfile=KEY", "a certificate and its key"),
    ],
)
def test_a_url_that_cannot_work_as_written_is_refused(tmp_path, url, advice):
    trustme.CA().cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    trustme.CA().private_key_pem.write_to_path(key := tmp_path / "key.pem")
    with pytest.raises(ConfigError, match=advice):
        parse_config(f"redis: '{url.replace('CA', str(ca)).replace('KEY', str(key))}'")


@pytest.fixture
def tls_redis(own_redis, tmp_path):
    """Starts a server with a certificate for `name`, which wants one from its clients too."""

    def start(name="127.0.0.1"):
        authority, port = trustme.CA(), free_port()
        authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(
            pem := tmp_path / "pem"
        )
        files = [f"tls-cert-file {pem}", f"tls-key-file {pem}", f"tls-ca-cert-file {ca}"]
        own_redis(f"tls-port {port}", *files)
        return f"rediss://127.0.0.1:{port}?ssl_certfile={pem}"

    return start


@pytest.mark.parametrize(
    ("name", "options", "statuses"),
    [
        ("127.0.0.1", "&ssl_ca_certs=CA", [200, 429]),
        ("127.0.0.1", "", [503, 503]),
        ("127.0.0.1", "&ssl_cert_reqs=none", [200, 429]),
        ("other.test", "&ssl_ca_certs=CA", [503, 503]),
        ("other.test", "&ssl_ca_certs=CA&ssl_check_hostname=false", [200, 429]),
    ],
)
async def test_tls_checks_the_server_unless_told_not_to(
    node, tls_redis, tmp_path, caplog, name, options, statuses
):
    url = tls_redis(name) + options.replace("CA", str(tmp_path / "ca.pem"))
    proxy = await node(f"url: '{url}'", quota(1))
    assert await proxy.statuses(2) == statuses
    assert ("certificate verify failed" in logged(proxy, caplog)) == (503 in statuses)


@pytest.mark.parametrize(
    "where",
    [
        "url: 'URL'",
        "cluster: ['URL']",
        "sentinel: {servers: ['URL'], master: main, password: hunter3}",
    ],
)
@pytest.mark.parametrize(
    "setting", ["requirepass other", 'rename-command AUTH ""'], ids=["refused", "echoed"]
)
async def test_a_password_that_fails_reaches_no_log(node, own_redis, caplog, where, setting):
    url = own_redis(setting).url.replace("//", "//:hunter2@")
    proxy = await node(where.replace("URL", url), quota(1))
    refusal = await proxy.get()
    assert refusal.status == 503
    assert "redis failed" in logged(proxy, caplog)
    assert "hunter" not in caplog.text + refusal.body.decode()


@pytest.mark.parametrize("password", ["two  spaces", "back\\slash", "it's", "x" * 400])
def test_a_password_is_struck_from_an_error_however_it_is_quoted(password):
    connection = RedisConnection(parse_config(f"redis: redis://:{quote(password)}@127.0.0.1").fleet)
    for text in (password, repr(password)[1:-1], password[:128]):
        assert connection.describe(ResponseError(f"no {text}!")) == "no ***!"
