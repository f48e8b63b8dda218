"""The scheduler and the adaptive limit. `python -m tests.overload` prints the simulated results."""
