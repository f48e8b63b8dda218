"""The lines that programs write about themselves, often into the stream of their access log."""

import re

from dripgate.offline.simulate.formats.values import ISO_TIME, LOCAL_TIME

COLOUR = re.compile(r"\x1b\[[\d;]{0,12}m")
# How each program's messages start.
MESSAGES = {
    "dripgate": rf"(?:{ISO_TIME} )?(?:INFO|WARNING|ERROR|CRITICAL) ",
    "nginx": r"[\d/]{10} [\d:]{8} \[[a-z]+\] |nginx: |\S+\.sh: ",
    "ingress-nginx": r"[IWEF]\d{4} [\d:.]{15} |-{20}|NGINX Ingress |  [A-Za-z ]{5,14}: ",
    "Apache": r"\[\w{3} \w{3} [^]]+\] \[|AH\d{5}: ",
    "Caddy and Istio": rf"{ISO_TIME}\t[A-Za-z]+\t(?!http\.log\.access)",
    "Traefik": rf'(?:{ISO_TIME} )?(?:TRC|DBG|INF|WRN|ERR|FTL) |time="[^"]+" level=',
    "Traefik, the later lines of a message": (
        r"Version check is |You will not be notified |Stats collection is |Help us improve Traefik "
        r"|More details(?: on)?: https://doc\.traefik\.io/|\s*\Z"
    ),
    "Envoy": r"\[[\d-]{10} [\d:.]+\]\[\d+\]\[",
    "HAProxy": rf"\[[A-Z]+\] |(?:Proxy|Server|backend) \S+ |\S+ \[{LOCAL_TIME}\] \S+/\S+: ",
}
_MESSAGE = re.compile("|".join(MESSAGES.values()), re.ASCII)
MESSAGE_START_LENGTH = 200


def is_message(line: str) -> bool:
    return _MESSAGE.match(COLOUR.sub("", line[:MESSAGE_START_LENGTH])) is not None
