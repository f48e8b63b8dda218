"""The check that each gateway makes of a request."""

from tests.support.wire import request

GATEWAYS = ["nginx", "traefik", "caddy", "envoy"]


def deciding(gateway, yaml):
    return f"listen: [{{address: 127.0.0.1:0, decide_for: {gateway}}}]\n{yaml}"


def own_headers(gateway, target="/", method="GET", host="example.com", client="192.0.2.1"):
    if gateway == "nginx":
        url = f"https://{host}{target}"
        return {"X-Original-Method": method, "X-Original-URL": url, "X-Real-IP": client}
    if gateway == "envoy":
        return {"X-Forwarded-Proto": "https", "X-Forwarded-For": client}
    parts = {"Method": method, "Proto": "https", "Host": host, "Uri": target, "For": client}
    return {f"X-Forwarded-{name}": value for name, value in parts.items()}


def check(gateway, target="/", method="GET", host="example.com", client="192.0.2.1", headers=None):
    """`headers` are the client's, which the gateway's own replace."""
    fields = {**(headers or {}), **own_headers(gateway, target, method, host, client)}
    if gateway == "envoy":
        return request(target, {**fields, "Host": host}, method)
    return request("/check", {**fields, "Host": "dripgate"})


async def send(proxy, data):
    return await (await proxy.connect(data)).read_message()


async def verdict(proxy, gateway, *arguments, **options):
    """The status that the gateway's client gets."""
    answer = await send(proxy, check(gateway, *arguments, **options))
    return int(answer.header("X-Dripgate-Status") or answer.status)
