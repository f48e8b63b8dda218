"""How a backend's capacity is shared and found. It does no I/O, and is told the time."""
