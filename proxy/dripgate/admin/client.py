"""`dripgate reload`: asks the running proxy to reload, and reports the result."""

from hashlib import sha256
from http import HTTPStatus
from pathlib import Path

from dripgate.admin.calling import TIMEOUT_S, NoAnswerError, WrongTokenError, call_admin
from dripgate.admin.file_socket import report_broken_file
from dripgate.config.loading import load_admin
from dripgate.config.problems import ConfigError
from dripgate.errors import OperatorError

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
    target = f"/reload?sha256={sha256(path.read_bytes()).hexdigest()}"
    try:
        status, answer = call_admin(admin, "POST", target, expected="reloaded")
    except WrongTokenError:
        raise OperatorError(
            f"the proxy has another admin token than {path}. {SIGHUP_HINT}"
        ) from None
    except NoAnswerError as error:
        raise OperatorError(f"no reload through the admin port {admin.listen}: {error}") from None
    if status == HTTPStatus.OK:
        return None
    kind = ConfigError if status == HTTPStatus.UNPROCESSABLE_ENTITY else OperatorError
    return kind(answer["error"])
