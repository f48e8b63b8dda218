"""How a command calls the admin port of the running proxy."""

import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from dripgate.config.admin import Admin

TIMEOUT_S = 120
LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
NOT_DRIPGATE = "its answer was not dripgate's, or came late"


class WrongTokenError(Exception):
    pass


class NoAnswerError(Exception):
    """Its text says why."""


def call_admin(
    admin: Admin, method: str, target: str, expected: str, body: object = None
) -> tuple[int, dict[str, Any]]:
    """Returns the status and the answer. That has the `expected` field or, if not 200, `error`."""
    host = LOOPBACK_FOR_WILDCARD.get(admin.listen.host, admin.listen.host)
    headers = {"Authorization": b"Bearer " + admin.bearer} if admin.bearer else {}
    try:
        with closing(HTTPConnection(host, admin.listen.port, timeout=TIMEOUT_S)) as connection:
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise WrongTokenError
            answer = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise NoAnswerError(getattr(error, "strerror", None) or NOT_DRIPGATE) from error
    field = expected if response.status == HTTPStatus.OK else "error"
    if not (isinstance(answer, dict) and field in answer):
        raise NoAnswerError(NOT_DRIPGATE)
    return response.status, answer
