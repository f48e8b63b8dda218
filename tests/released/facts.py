"""Describes JSON and metrics as facts: lines of text that do not change from run to run."""

from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# Its value has a port that differs in each run.
UNSTABLE_LABELS = {"server"}


def json_facts(subject, documents):
    """A fact for each field, with all the types that it has in these documents."""
    types = defaultdict(set)
    for document in documents:
        for path, value in _fields(document, "$"):
            types[path].add(JSON_TYPES[type(value)])
    return {f"{subject}: {path} is {' or '.join(sorted(names))}" for path, names in types.items()}


def _fields(value, path):
    yield path, value
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _fields(member, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")


def metric_facts(text):
    facts = set()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            facts.add(f"{sample.name}: type {family.type}")
            for label, value in sample.labels.items():
                shown = label if label in UNSTABLE_LABELS else f'{label}="{value}"'
                facts.add(f"{sample.name}: label {shown}")
    return facts
