"""`dripgate ban` and `dripgate unban`. Each returns what it has done, and its warnings."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

from dripgate.admin.calling import NoAnswerError, WrongTokenError, call_admin
from dripgate.admin.terms import read_range
from dripgate.config.loading import load_admin
from dripgate.config.problems import ConfigError
from dripgate.errors import OperatorError
from dripgate.limits.units import describe_duration


def request_ban(path: Path, address: str, length: str, note: str) -> tuple[str, list[str]]:
    answer = _call(path, "PUT", address, {"for": length, "note": note})
    reach = " on every node" if answer["fleet"] == "shared" else ""
    text = f"Banned {answer['address']} for {describe_duration(answer['left_ms'])}{reach}."
    return text, answer["warnings"]


def request_unban(path: Path, address: str) -> tuple[str, list[str]]:
    answer = _call(path, "DELETE", address)
    if answer["bans"] and not answer["lifted"]:
        advice = "It has no ban of its own, so nothing was lifted. To free it, unban that range."
        raise OperatorError("\n".join([*answer["warnings"], advice]))
    lines = []
    for each in answer["lifted"]:
        maker = f" by zone {each['zone']}" if each["zone"] else ""
        lines.append(f"Lifted the ban of {each['address']}{maker}.")
    return "\n".join(lines) or f"{answer['address']} has no ban to lift.", answer["warnings"]


def _call(path: Path, method: str, address: str, body: object = None) -> dict[str, Any]:
    target = f"/bans/{read_range(address)}"
    if not (admin := load_admin(path)):
        raise ConfigError(
            f"{path} has no admin, which bans go through. "
            "Add a line such as `admin: 127.0.0.1:9090`, and send the proxy SIGHUP."
        )
    try:
        status, answer = call_admin(admin, method, target, "warnings", body)
    except WrongTokenError:
        raise OperatorError(f"the proxy has another admin token than {path}") from None
    except NoAnswerError as error:
        is_absent = isinstance(error.__cause__, ConnectionRefusedError)
        hint = " Is the proxy running?" if is_absent else ""
        raise OperatorError(f"cannot use the admin port {admin.listen}: {error}.{hint}") from None
    if status != HTTPStatus.OK:
        raise OperatorError(answer["error"])
    return answer
