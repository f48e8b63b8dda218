"""A module as plain Python, whether or not the build has compiled it."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


def load_source(module, **replacements):
    """A private copy, run from the module's `.py`, with these global names replaced."""
    name = module.__name__.rpartition(".")[2]
    spec = spec_from_file_location(name, Path(module.__file__).with_name(f"{name}.py"))
    copy = module_from_spec(spec)
    spec.loader.exec_module(copy)
    vars(copy).update(replacements)
    return copy
