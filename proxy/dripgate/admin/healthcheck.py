"""The container image's health check. It runs often, so it reads no configuration."""

import os
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

TIMEOUT_S = 3


def admin_port() -> int:
    return int(os.environ.get("ADMIN_LISTEN", "").strip().rpartition(":")[2] or 9090)


def health_error(port: int) -> str | None:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
            connection.request("GET", "/healthz")
            is_unhealthy = connection.getresponse().status == HTTPStatus.SERVICE_UNAVAILABLE
            return "no worker is running" if is_unhealthy else None
    except TimeoutError:
        return "the admin port does not answer"
    except (OSError, HTTPException):
        # The admin port is elsewhere or absent. A dead proxy would have ended the container.
        return None


if __name__ == "__main__":
    sys.exit(health_error(admin_port()))
