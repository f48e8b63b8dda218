"""A proxy's access log, and whether it has a line for each response."""

import json
import os
import time
from pathlib import Path

from benchmarks import require

FILE_NAME = "access.log"
FLUSH_TIMEOUT_S = 5

# dripgate's fields, each with the nearest that nginx has. It knows no delay, and times in seconds.
NGINX_FIELDS = {
    "time": "$msec",
    "remote_addr": '"$remote_addr"',
    "method": '"$request_method"',
    "host": '"$host"',
    "uri": '"$request_uri"',
    "status": "$status",
    "bytes": "$body_bytes_sent",
    "duration_ms": "$request_time",
    "limit_status": '"$limit_req_status"',
    "zone": "null",
    "delay_ms": "0",
}


def check_and_empty(directory: Path, responses: int) -> None:
    """Waits for the lines that are still buffered. Emptied, the log holds one round at most."""
    path = directory / FILE_NAME
    deadline_s = time.monotonic() + FLUSH_TIMEOUT_S
    lines = 0
    with path.open("rb") as log:
        while (lines := lines + sum(line.endswith(b"\n") for line in log)) < responses:
            require(time.monotonic() < deadline_s, f"{responses} responses, but {lines} log lines")
            time.sleep(0.05)
        log.seek(0)
        fields = list(json.loads(log.readline()))
    require(fields == list(NGINX_FIELDS), f"the log has other fields: {fields}")
    os.truncate(path, 0)
