"""nginx with `limit_req`, and the three lines that keep its connections to a backend alive."""

from pathlib import Path

from benchmarks import access_log, api, tls
from benchmarks.processes import HOST, output_of
from benchmarks.setups import CONNECTIONS, KEY_HEADER, Ports, Setup

NAME = "nginx"
PROGRAM = "nginx"

# Stream as the others do, with no temporary file, and in larger pieces than the default 4k.
_UNBUFFERED = """
    client_max_body_size 0;
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_buffer_size 64k;
    proxy_buffers 4 64k;
"""

# Buffered as dripgate's log is, and flushed as often. By default nginx writes each line by itself.
_LOGGED = f"access_log {access_log.FILE_NAME} json buffer=1m flush=100ms;"


def version() -> str:
    return output_of([PROGRAM, "-v"]).partition("/")[2].strip()


def launch(setup: Setup, ports: Ports, directory: Path) -> list[str]:
    header = f"$http_{KEY_HEADER.replace('-', '_')}"
    keys = {"per_client": header if setup.keyed_by_header else "$binary_remote_addr"}
    if setup.api:
        keys = {"per_address": "$binary_remote_addr", "per_client": header, "per_tenant": "$tenant"}
    burst = f"burst={setup.zone.burst} nodelay" if setup.zone.burst else ""
    zones = " ".join(
        f"limit_req_zone {key} zone={name}:{setup.zone_mib}m rate={setup.zone.rate};"
        for name, key in keys.items()
    )
    limits = " ".join(f"limit_req zone={name} {burst};" for name in keys)
    http = f"""
        {_tenants(header) if setup.api else ""}
        {_log_format() if setup.logged else ""}
        {zones}
        limit_req_status 429;
        upstream backend {{
            server {HOST}:{ports.backend};
            keepalive {CONNECTIONS};
            keepalive_requests 1000000000;
        }}
        server {{
            listen {HOST}:{ports.listen} {"ssl" if setup.tls else ""};
            {_tls(directory) if setup.tls else ""}
            {_LOGGED if setup.logged else ""}
            location / {{
                {limits}
                proxy_pass http://backend;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                {_UNBUFFERED if setup.large_bodies else ""}
            }}
        }}
    """
    return launch_with(http, directory)


def _tenants(header: str) -> str:
    values = "\n".join(f"{key} {tenant};" for key, tenant in api.TENANTS.items())
    return f"map_hash_bucket_size 256; map {header} $tenant {{ {values} }}"


def _log_format() -> str:
    fields = ",".join(f'"{name}":{value}' for name, value in access_log.NGINX_FIELDS.items())
    return f"log_format json escape=json '{{{fields}}}';"


def _tls(directory: Path) -> str:
    pem = tls.write_certificate(directory)
    return f"""
        ssl_certificate {pem};
        ssl_certificate_key {pem};
        ssl_protocols {tls.PROTOCOL};
        ssl_conf_command Ciphersuites {tls.CIPHER};
    """


def launch_with(http: str, directory: Path) -> list[str]:
    """One nginx worker that touches nothing outside the directory, and needs no privileges."""
    path = directory / "nginx.conf"
    path.write_text(f"""
        daemon off;
        worker_processes 1;
        pid nginx.pid;
        error_log stderr crit;  # at the default level it writes a line for every refusal
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            client_body_temp_path body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            scgi_temp_path scgi;
            uwsgi_temp_path uwsgi;
            {http}
        }}
    """)
    return [PROGRAM, "-p", str(directory), "-c", str(path)]
