"""Ways for a request to end other than by a decision or by the backend's answer."""


class HttpError(Exception):
    """Answered with our own page, or by cutting the response short if that has begun."""

    def __init__(self, status: int, reason: str = "", lines: bytes = b"") -> None:
        super().__init__(reason)
        self.status = status
        # More header lines for the page.
        self.lines = lines


class UnsupportedRequestError(HttpError):
    """The head could be read, but its version or its framing cannot be served."""

    def __init__(self, status: int, method: str, target: str) -> None:
        super().__init__(status)
        self.method = method
        self.target = target


class UpstreamError(HttpError):
    """The backend's fault. The reason goes to the error log, never to the client."""


class UnreachableError(UpstreamError):
    """No connection was made, so the request can go to another server."""


class RefusedError(UnreachableError):
    """Nothing listens at the server's address, and its system said so at once."""


class OutOfDescriptorsError(UnreachableError):
    """This process could make no socket, which says nothing about the server."""


class StaleConnectionError(UpstreamError):
    """The backend closed the connection without sending a byte of an answer."""
