"""The configurations that the manual shows and that config/ holds, made ready to be tried."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.issuer import SECRET


def root_under_test():
    """The checkout whose `dripgate` command the tests run."""
    command = [sys.executable, "-c", "import dripgate; print(dripgate.__file__)"]
    return Path(subprocess.check_output(command, text=True).strip()).resolve().parents[2]


def examples_in(root):
    """Each configuration that has zones, by its file's name and its zones' names."""
    texts = [(path, path.read_text()) for path in sorted(root.glob("config/**/*.y*ml"))]
    for page in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]:
        blocks = re.findall(r"^ *```ya?ml\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
        texts += [(page, block) for block in blocks]
    examples = {}
    for path, text in texts:
        for settings in _with_zones(text):
            name = f"{path.name}: {', '.join(settings['zones'])}"
            while name in examples:
                name += " (again)"
            examples[name] = settings
    return examples


def _with_zones(text):
    for document in yaml.safe_load_all(text):
        if "zones" in document:
            yield document
        elif isinstance(document, dict) and document.get("kind") == "ConfigMap":
            for file in document["data"].values():
                yield from _with_zones(file)


def uses_in(section):
    """The entries of a section's `limits`, each as a mapping."""
    limits = section.get("limits", [])
    entries = limits if isinstance(limits, list) else [limits]
    return [each if isinstance(each, dict) else {"zone": each} for each in entries]


def rigged(settings, zones, cost=1):
    """YAML with the example's matching, in which these zones admit one request of this cost a year.

    The other zones admit everything. A route answers with the name of its upstream. Tokens are
    signed with the tests' own secret.
    """

    def zone(name, written):
        matching = {each: written[each] for each in ("key", "when", "unless") if each in written}
        limit = 2 * cost - 1 if name in zones else 1_000_000
        return {**matching, "algorithm": "fixed_window", "window": "365d", "limit": limit}

    def limits(section):
        return [
            {"zone": use["zone"], "cost": min(use.get("cost", 1), cost)} for use in uses_in(section)
        ]

    def route(written):
        matching = {each: written[each] for each in ("host", "path", "inherit") if each in written}
        respond = written.get("respond") or {"body": written.get("upstream", "app")}
        return {**matching, "respond": respond, "limits": limits(written)}

    # An example may leave out the routes, and the limits too.
    routes = settings.get("routes") or [
        {"upstream": "app", "limits": [] if "limits" in settings else list(settings["zones"])}
    ]
    return yaml.safe_dump(
        {
            "trusted_proxies": ["127.0.0.1", *trusted] if (trusted := proxies_in(settings)) else [],
            "jwt": {"secret": SECRET, "algorithms": "HS256"} if "jwt" in settings else None,
            # An example may let no anonymous request reach its zones.
            "deny": [rule for rule in settings.get("deny", []) if rule.get("status") == 401],
            "maps": settings.get("maps", {}),
            "zones": {name: zone(name, written) for name, written in settings["zones"].items()},
            "limits": limits(settings),
            "routes": [route(each) for each in routes],
        },
        sort_keys=False,
    )


def proxies_in(settings):
    """The ranges that an example trusts, unless it leaves them to the environment."""
    trusted = settings.get("trusted_proxies", [])
    return trusted if isinstance(trusted, list) else [trusted] * ("${env:" not in trusted)
