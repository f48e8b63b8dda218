"""One request in each format of access log, and the wrappers around a line.

192.0.2.1 asks for `POST /a?b` at START_S, and has its answer, 201, two seconds later.
"""

import json

from tests.support.simulating import START_S

START, END = "2026-03-02T09:00:00.000Z", "2026-03-02T09:00:02.000Z"
LOCAL_START, LOCAL_END = "02/Mar/2026:09:00:00", "02/Mar/2026:10:00:02 +0100"
REQUEST = "POST /a?b HTTP/1.1"


def caddy_fields(client=None, headers=None):
    request = {
        **(client or {"remote_ip": "192.0.2.1", "remote_port": "4000"}),
        "method": "POST",
        "host": "shop.example",
        "uri": "/a?b",
        "headers": headers or {"User-Agent": ["probe/1"]},
        "tls": {"resumed": False},
    }
    return {"request": request, "duration": 2.0, "status": 201}


def caddy(logger="http.log.access.log0", **request):
    head = {"level": "info", "ts": START_S + 2.0, "logger": logger, "msg": "handled request"}
    return json.dumps(head | caddy_fields(**request))


def traefik_json(**more):
    fields = {
        "ClientAddr": "192.0.2.1:4000",
        "ClientHost": "192.0.2.1",
        "DownstreamStatus": 201,
        "Duration": 2 * 10**9,
        "RequestHost": "shop.example",
        "RequestMethod": "POST",
        "RequestPath": "/a?b",
        "RequestScheme": "https",
        "StartUTC": "2026-03-02T09:00:00.000000417Z",
        "level": "info",
        "msg": "",
        "time": "2026-03-02T09:00:02Z",
    }
    return json.dumps(fields | more)


def envoy(forwarded_for="192.0.2.1", agent="probe/1"):
    return (
        f'[{START}] "{REQUEST}" 201 - 0 5 2000 1990 "{forwarded_for}" "{agent}" "7f" '
        '"shop.example" "10.1.0.5:80"'
    )


def haproxy(client="192.0.2.1:4000", captures="", request=REQUEST):
    return (
        f"{client} [{LOCAL_START}.000] web~ app/one 0/0/1/1990/2000 201 140 - - ---- 1/1/0/0/0 0/0 "
        f'{captures}"{request}"'
    )


def alb(client="192.0.2.1:4000", request="POST https://shop.example:443/a?b HTTP/2.0"):
    return (
        f"h2 2026-03-02T09:00:02.000300Z app/a/1f {client} 10.1.0.5:80 0.001 1.990 0.000 201 201 "
        f'90 140 "{request}" "probe/1" TLS_AES_128_GCM_SHA256 TLSv1.3 arn:group "Root=1-a-b" '
        '"shop.example" "arn:certificate" 0 2026-03-02T09:00:00.000000Z "forward" "-" "-" '
        '"10.1.0.5:80" "201" "-" "-" TID_1'
    )


def nginx_json(**fields):
    usual = {"remote_addr": "192.0.2.1", "status": "201", "request_time": "2.000"}
    return json.dumps(usual | fields)


SAMPLES = {
    "Caddy 2.6": caddy(),
    "Caddy 2.7": caddy(client={"remote_ip": "198.51.100.1", "client_ip": "192.0.2.1"}),
    "Caddy behind a proxy": caddy(
        client={"remote_ip": "10.0.0.1"}, headers={"X-Forwarded-For": ["203.0.113.9", "192.0.2.1"]}
    ),
    "Caddy's console": "2026/03/02 09:00:02.000\t\x1b[34mINFO\x1b[0m\thttp.log.access\t"
    f"handled request\t{json.dumps(caddy_fields())}",
    "Traefik": f'192.0.2.1 - - [{LOCAL_START} +0000] "{REQUEST}" 201 5 "-" "-" 7 "app@file" '
    '"http://10.1.0.5" 2000ms',
    "Traefik behind a proxy": f'203.0.113.9, 192.0.2.1 - - [{LOCAL_START} +0000] "{REQUEST}" 201 5 '
    '"-" "-" 7 "app@file" "-" 2000ms',
    "Traefik with quotes in its agent": f'192.0.2.1 - - [{LOCAL_START} +0000] "{REQUEST}" 201 5 '
    '"-" "a" "b" c" 7 "my app@file" "-" 2000ms',
    "Traefik's JSON": traefik_json(),
    "Envoy": envoy(),
    "Envoy behind a proxy": envoy("203.0.113.9,192.0.2.1,10.0.0.1"),
    "Envoy with a line in its agent": envoy(agent=f'x [{LOCAL_END}] "GET / HTTP/1.1" 200 5'),
    "Istio": f'[{START}] "{REQUEST}" 201 - via_upstream - "-" 0 5 2000 1990 "-" "probe/1" "7f" '
    '"shop.example" "10.1.0.5:80" inbound|80|| 127.0.0.6:5000 10.1.0.5:80 192.0.2.1:4000 - default',
    "Istio's JSON": json.dumps(
        {
            "start_time": START,
            "method": "POST",
            "path": "/a?b",
            "response_code": 201,
            "duration": 2000,
            "x_forwarded_for": None,
            "downstream_remote_address": "192.0.2.1:4000",
        }
    ),
    "HAProxy": haproxy(),
    "HAProxy with captures": haproxy(captures="{probe/1 (x)|shop.example} {} "),
    "HAProxy's httpslog": haproxy() + " 0/0/0/0/0 shop.example/TLSv1.3/TLS_AES_128_GCM_SHA256",
    "HAProxy, cut in its target": haproxy().removesuffix(' HTTP/1.1"'),
    "HAProxy, cut after its target": haproxy().removesuffix('P/1.1"'),
    "HAProxy on IPv6": haproxy("::ffff:192.0.2.1:4000"),
    "ALB": alb(),
    "ingress-nginx": f'192.0.2.1 - - [{LOCAL_END}] "{REQUEST}" 201 5 "-" "probe/1" 90 2.004 '
    "[shop-web-80] [] 10.1.0.5:80, 10.1.0.6:80 0, 5 1.000, 1.004 502, 201 7f",
    "nginx's time_local": nginx_json(time_local=LOCAL_END, request=REQUEST),
    "nginx's time_iso8601": nginx_json(
        time_iso8601="2026-03-02T09:00:02+00:00", request_method="POST", request_uri="/a?b"
    ),
    "nginx's msec": nginx_json(
        time_local=LOCAL_END, msec=f"{START_S + 2}.000", method="POST", uri="/a", args="b"
    ),
    "nginx's @timestamp": nginx_json(
        **{"@timestamp": END, "request": REQUEST, "uri": "/rewritten.php"}
    ),
}


def docker(text, stream="stdout"):
    return json.dumps({"log": text, "stream": stream, "time": END}, separators=(",", ":")) + "\n"


def cri(text, stream="stdout", tag="F"):
    return f"2026-03-02T09:00:02.000000001Z {stream} {tag} {text}\n"


PREFIXES = {
    "kubectl --timestamps": "2026-03-02T10:00:02.000000001+01:00 ",
    "kubectl --prefix": "[pod/web-5d/proxy] ",
    "kubectl with both": f"[pod/web-5d/proxy] {END} ",
    "compose": "web-1  | ",
    "compose in colour": "\x1b[36mweb_1 |\x1b[0m ",
    "compose --timestamps": f"web-1 | {END} ",
    "syslog's file": "Mar  2 09:00:02 edge haproxy[70]: ",
    "rsyslog's file": "2026-03-02T09:00:02.000001+00:00 edge nginx: ",
    "syslog on stdout": "<134>Mar 12 09:00:02 haproxy[70]: ",
    "syslog's priority alone": "<6>",
    "Docker's syslog driver": "Mar  2 09:00:02 edge docker/web.1[70]: ",
    "journalctl -o short-precise": "Mar 02 09:00:02.000001 edge haproxy[70]: ",
    "RFC 5424": "<134>1 2026-03-02T09:00:02.000001+00:00 - haproxy 70 - - ",
}
WRAPPERS = {
    "none": lambda line: line + "\n",
    "Docker": lambda line: docker(line + "\n"),
    "Docker without its newline": docker,
    "CRI": cri,
    "CRI in parts": lambda line: cri(line[:9], tag="P") + cri(line[9:30], tag="P") + cri(line[30:]),
    **{name: lambda line, start=start: f"{start}{line}\n" for name, start in PREFIXES.items()},
}
