"""A site for gunicorn. It reads a request's whole body before it answers, as frameworks do."""

import sys
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

WORKERS = 4
LARGE_PATH = "/large"
LARGE_BYTES = 768 * 1024


def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    """Answers with the size of the request's body, or with a large page."""
    size_bytes = len(environ["wsgi.input"].read())
    page = bytes(LARGE_BYTES) if environ["PATH_INFO"] == LARGE_PATH else b"%d" % size_bytes
    start_response("200 OK", [("Content-Length", str(len(page)))])
    return [page]


def gunicorn_command(bind: str) -> list[str]:
    options = [f"--workers={WORKERS}", "--worker-class=sync", f"--bind={bind}"]
    options += [f"--pythonpath={Path(__file__).parents[2]}", "--no-control-socket"]
    return [sys.executable, "-m", "gunicorn", *options, f"{__name__}:application"]
