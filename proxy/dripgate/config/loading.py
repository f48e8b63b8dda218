"""Loads a file as a `Config`, or raises one error that lists all its problems."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from dripgate.config.admin import Admin
from dripgate.config.nodes import Node, Table
from dripgate.config.problems import ConfigError, Problems
from dripgate.config.reader import read_bytes, read_tree
from dripgate.config.section import Scope
from dripgate.config.settings import Config


def load_config(path: Path, before_reading: Callable[[Path], None] = lambda _: None) -> Config:
    """`before_reading` is called with each file of patterns or values that it names."""
    try:
        data = read_bytes(path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    return _config_from(data, path, before_reading)


def load_admin(path: Path) -> Admin | None:
    """Loads only `admin`. The running proxy validates the rest, in its own environment."""
    problems = Problems()
    with suppress(OSError, ValidationError, ConfigError):
        root = read_tree(read_bytes(path), str(path), Problems())
        if isinstance(root, Table) and (node := root.given("admin")) is not None:
            admin = Admin.model_validate(node, context=Scope(problems, path.parent, [], [], {}))
            if not problems:
                return admin
    return load_config(path).admin


def parse_config(text: str, *, origin: Path = Path("dripgate.yaml")) -> Config:
    """Parses YAML text. `origin` names it in errors, and relative paths start from its folder."""
    return _config_from(text.encode(errors="surrogatepass"), origin, lambda _: None)


def _config_from(data: bytes, origin: Path, before_reading: Callable[[Path], None]) -> Config:
    problems = Problems()
    root = read_tree(data, str(origin), problems)
    if not root:
        raise ConfigError(f"{origin}:1: the file is empty. It needs at least a list of routes.")
    scope = Scope(
        problems,
        folder=origin.absolute().parent,
        upstreams=list(_section(root, "upstreams")),
        maps=[name.lower() for name in _section(root, "maps")],
        zones=_section(root, "zones"),
        before_reading=before_reading,
        has_jwt=isinstance(root, Table) and root.given("jwt") is not None,
    )
    try:
        config = Config.model_validate(root, context=scope)
    except ValidationError:
        if not problems:
            raise
    # Outside the handler, so that no traceback can include the values that pydantic saw.
    if problems:
        raise problems.error()
    return config


def _section(root: Node, section: str) -> dict[str, Node]:
    table = root.given(section) if isinstance(root, Table) else None
    return {str(name): node for name, node in table.items()} if isinstance(table, Table) else {}
