"""Listeners' and upstreams' settings, and what a route changes in a request."""

import pickle

import pytest
import trustme

from dripgate.config import parse_config

APP = "upstreams: {app: {servers: 'https://a', %s}}"
LISTEN = "listen: [{address: 8443, tls: {%s}}]"
ROUTE = "routes: [{upstream: 'a:80', %s}]"


@pytest.fixture(autouse=True)
def certificates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ca = trustme.CA()
    issued = ca.issue_cert("example.com")
    issued.cert_chain_pems[0].write_to_path("cert.pem")
    issued.private_key_pem.write_to_path("key.pem")
    ca.private_key_pem.write_to_path("other.pem")


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        (LISTEN % "cert: cert.pem", "key"),
        (LISTEN % "cert: gone.pem, key: key.pem", "gone.pem cannot be read: No such file"),
        (LISTEN % "cert: cert.pem, key: .", "cannot be read: Is a directory"),
        (LISTEN % "cert: /dev/zero, key: key.pem", "is over 4 MiB"),
        (LISTEN % "cert: cert.pem, key: other.pem", "other.pem is not the key of"),
        (LISTEN % "cert: key.pem, key: cert.pem", "are not a certificate and its key"),
        ("listen: [{address: 80, proxy_protocol: on}]", "list the balancers in trusted_proxies"),
        (APP % "tls: {ca: gone.pem}", "cannot be read: No such file"),
        (APP % "tls: {ca: key.pem}", "holds no certificate"),
        (APP % "tls: {server_name: '*.a.test'}", "is not one server's name"),
        (APP % "tls: {server_name: 'a.test:443'}", "is not one server's name"),
        (APP % "balance: least_connection", 'Did you mean "least_connections"?'),
        (APP % "breaker: {failures: 0}", "is not a whole number from 1"),
        (APP % "breaker: sometimes", "sometimes"),
        (APP % "health: healthz", "is not a path to ask for"),
        (APP % 'health: "/a\\r\\nX: 1"', "is not a path to ask for"),
        ("upstreams: {app: {servers: 'a:443', tls: {ca: cert.pem}}}", "would go unencrypted"),
        ("upstreams: {app: {servers: [{url: 'a:80', weight: 0}]}}", "from 1 to 1"),
        ("upstreams: {app: {servers: ['a:80', 'http://A']}}", "give it once, with a weight"),
        ("upstreams: {app: 'unix:app.sock'}", "is not a socket's absolute path"),
        (f"upstreams: {{app: 'unix:/{'a' * 103}'}}", "longer than a socket's path may be"),
        (ROUTE % "path: ~ ^/a, strip_prefix: true", "needs a prefix to strip"),
        ("routes: [{respond: {status: 200}, strip_prefix: true}]", "forwards nothing"),
        (ROUTE % "upgrades: [websocket, H2C]", "would escape every limit"),
        (ROUTE % "upgrades: HTTP/2.0", "would escape every limit"),
        (ROUTE % "upgrades: ['tcp h2c']", "is not a protocol's name"),
        ("routes: [{respond: {status: 200}, upgrades: tcp}]", "forwards nothing"),
        (ROUTE % "request_headers: {remove: Host}", "set it instead"),
        (ROUTE % "request_headers: {set: {Content-Length: 1}}", "frames the message"),
        (ROUTE % "request_headers: {set: {Host: a, host: b}}", "is set twice"),
        (ROUTE % 'request_headers: {set: {X-A: "1\\r\\nX-B: 2"}}', "has a line break"),
        (ROUTE % "request_headers: {set: {X-A: $remote_adr}}", 'Did you mean "$remote_addr"?'),
    ],
)
def test_a_bad_setting_is_named_with_its_line(problems_in, yaml, words):
    (problem,) = problems_in(f"\n{yaml}")
    assert problem.startswith("dripgate.yaml:2: ")
    assert words in problem


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"], ids=["crlf", "bom"])
def test_certificates_saved_on_windows_load(tmp_path, mark):
    for path in tmp_path.glob("*.pem"):
        path.write_bytes(mark + path.read_bytes().replace(b"\n", b"\r\n"))
    config = parse_config(
        f"{LISTEN % 'cert: cert.pem, key: key.pem'}\n{APP % 'tls: {ca: cert.pem}'}"
    )
    assert config.upstreams["app"].tls.context().cert_store_stats()["x509"] == 1


def test_settings_carry_their_certificate_and_do_not_show_its_key(tmp_path):
    config = pickle.loads(pickle.dumps(parse_config(LISTEN % "cert: cert.pem, key: key.pem")))
    assert {path.name for path in config.files} == {"cert.pem", "key.pem"}
    (tmp_path / "key.pem").unlink()
    config.listen[0].tls.context()
    assert "PRIVATE KEY" not in repr(config)
