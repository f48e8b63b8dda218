"""Whether the request path is compiled. `setup.py` compiles all of it or none."""

from importlib.util import find_spec


def is_compiled() -> bool:
    found = find_spec("dripgate.clock")
    return not (found and found.origin and found.origin.endswith(".py"))


def describe_build() -> str:
    return "compiled" if is_compiled() else "uncompiled"
