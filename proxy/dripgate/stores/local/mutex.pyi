from pathlib import Path

from dripgate.stores.local.lock import Lock

def is_supported() -> bool: ...

class Mutex(Lock):
    def __init__(self, path: Path) -> None: ...
