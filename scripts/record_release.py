"""Adds a release's folder to tests/released/fixtures, by running that commit's own code."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import yaml

from scripts import past_commit
from tests.released.configs import FIXTURES, check_configs, config_files
from tests.released.interfaces import INTERFACES

YAML_BLOCK = re.compile(r"^```yaml\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_DRIPGATES = {"compose.yaml"}


@click.command()
@click.argument("commit")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(commit: str, files: tuple[Path, ...]) -> None:
    """Record what COMMIT accepts and answers, as fixtures that later code must still satisfy.

    FILES are configurations that use the YAML keys which no fixture uses yet. If any key is left
    out, the command lists it and records nothing. A file named *.values.yaml is a map's
    values_file.
    """
    try:
        name = past_commit.resolve(commit)
    except past_commit.MissingCommitError as error:
        raise click.ClickException(str(error)) from None
    if (FIXTURES / name).exists():
        raise click.ClickException(f"{name} is already recorded, and a fixture is never rewritten")
    with tempfile.TemporaryDirectory() as temporary:
        source, release = _new_folder(temporary), _new_folder(temporary)
        env = os.environ | past_commit.extract(name, source)
        _copy_configs(source, files, release / "configs")
        if errors := check_configs(release, env, _new_folder(temporary)):
            raise click.ClickException("\n".join([f"{name} refuses:", *errors]))
        if keys := _unused_keys(release, env):
            raise click.ClickException("\n".join(["no configuration uses these keys:", *keys]))
        for interface, observe in INTERFACES.items():
            facts = asyncio.run(observe(env, _new_folder(temporary)))
            (release / f"{interface}.txt").write_text("\n".join(sorted(facts)) + "\n")
        shutil.copytree(release, FIXTURES / name)
    click.echo(f"Recorded {FIXTURES / name}")


def _new_folder(parent: str) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))


def _copy_configs(source: Path, files: tuple[Path, ...], target: Path) -> None:
    shipped = source / "config"
    contents = {f"every-key/{path.name}": path.read_text() for path in files}
    for path in shipped.rglob("*.yaml"):
        if path.name not in NOT_DRIPGATES:
            contents[f"shipped/{path.relative_to(shipped)}"] = path.read_text()
    for page in [source / "README.md", *source.glob("docs/*.md")]:
        for number, block in enumerate(YAML_BLOCK.findall(page.read_text()), 1):
            contents[f"docs/{page.stem}-{number}.yaml"] = block
    for name, text in contents.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)


def _unused_keys(release: Path, env: dict[str, str]) -> list[str]:
    """The keys of the release's schema that neither its configurations nor earlier ones use."""
    command = [sys.executable, "-m", "dripgate", "schema"]
    schema = json.loads(subprocess.check_output(command, env=env))
    documents = [
        yaml.safe_load(path.read_text())
        for folder in [release, *FIXTURES.glob("*/")]
        for path in config_files(folder)
    ]
    return sorted(set(_unused_below(schema, schema["$defs"], documents, "")))


def _unused_below(
    schema: dict[str, Any], definitions: dict[str, Any], values: list[Any], path: str
) -> Iterator[str]:
    """`values` are all that the configurations have at `path`."""
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    # A lone value stands for a list of one, so a list's items count as being at the same path.
    values = [item for value in values for item in (value if isinstance(value, list) else [value])]
    mappings = [value for value in values if isinstance(value, dict)]
    for option in filter(None, [*schema.get("anyOf", []), schema.get("items")]):
        yield from _unused_below(option, definitions, values, path)
    for key, inner in schema.get("properties", {}).items():
        if used := [mapping[key] for mapping in mappings if key in mapping]:
            yield from _unused_below(inner, definitions, used, f"{path}{key}.")
        else:
            yield path + key
    if isinstance(inner := schema.get("additionalProperties"), dict):
        named = [value for mapping in mappings for value in mapping.values()]
        yield from _unused_below(inner, definitions, named, f"{path}NAME.")


if __name__ == "__main__":
    main()
