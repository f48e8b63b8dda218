"""The container image's health check. It runs often, so it reads no configuration."""

import os
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

TIMEOUT_S = 3
MAX_REASON_BYTES = 200


def admin_port() -> int:
    return int(os.environ.get("ADMIN_LISTEN", "").strip().rpartition(":")[2] or 9090)


def health_error(port: int) -> str | None:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
            connection.request("GET", "/healthz")
            response = connection.getresponse()
            if response.status != HTTPStatus.SERVICE_UNAVAILABLE:
                return None
            return response.read(MAX_REASON_BYTES).decode(errors="replace").strip() or "unhealthy"
    except TimeoutError:
        return "the admin port does not answer"
    except (OSError, HTTPException):
        # The admin port is elsewhere or absent. A dead proxy would have ended the container.
        return None


if __name__ == "__main__":
    sys.exit(health_error(admin_port()))
