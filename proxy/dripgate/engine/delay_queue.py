"""The requests that a limit is delaying."""


class DelayQueue:
    """Counts them for one worker, over all the configurations that they began under."""

    __slots__ = ("length",)

    def __init__(self) -> None:
        self.length = 0

    def enter(self, capacity: int) -> bool:
        """False if it is full."""
        if self.length >= capacity:
            return False
        self.length += 1
        return True

    def leave(self) -> None:
        self.length -= 1
