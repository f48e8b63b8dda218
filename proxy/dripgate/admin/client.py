"""`dripgate reload`: asks the running proxy to reload, and reports the result."""

import json
from contextlib import closing
from hashlib import sha256
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from dripgate.admin.file_socket import report_broken_file
from dripgate.config.loading import load_admin
from dripgate.config.problems import ConfigError
from dripgate.errors import OperatorError

TIMEOUT_S = 120
LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
SIGHUP_HINT = "Send the proxy SIGHUP instead."


def request_reload(path: Path) -> None:
    try:
        failure = _post_reload(path)
    except OperatorError:
        # The file's own faults may be what hid the admin port's address or token.
        report_broken_file(path, TIMEOUT_S)
        raise
    if failure:
        raise failure


def _post_reload(path: Path) -> OperatorError | None:
    """Returns the proxy's reason for not reloading. Raises if the proxy could not be asked."""
    admin = load_admin(path)
    if not admin:
        raise ConfigError(f"{path} has no admin, which reload goes through. {SIGHUP_HINT}")
    host = LOOPBACK_FOR_WILDCARD.get(admin.listen.host, admin.listen.host)
    headers = {"Authorization": b"Bearer " + admin.bearer} if admin.bearer else {}
    target = f"/reload?sha256={sha256(path.read_bytes()).hexdigest()}"
    try:
        with closing(HTTPConnection(host, admin.listen.port, timeout=TIMEOUT_S)) as connection:
            connection.request("POST", target, headers=headers)
            response = connection.getresponse()
            if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise OperatorError(f"the proxy has another admin token than {path}. {SIGHUP_HINT}")
            answer = json.load(response)
        if response.status == HTTPStatus.OK and answer["reloaded"]:
            return None
        kind = ConfigError if response.status == HTTPStatus.UNPROCESSABLE_ENTITY else OperatorError
        return kind(answer["error"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        reason = getattr(error, "strerror", None) or "its answer was not dripgate's, or came late"
        raise OperatorError(f"no reload through the admin port {admin.listen}: {reason}") from None
