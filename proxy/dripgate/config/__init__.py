"""YAML to validated, frozen settings.

`reader` makes a tree of text that keeps line numbers. The sections (`settings`, `routes`, `zones`,
`maps`) give that text its types, with the parsers in `units`, `addresses` and `syntax`. Whatever is
wrong is gathered in `problems` and raised as one error. `policy` makes the engine's plain objects
from the settings, and `warnings` finds what is valid but probably not meant.

A new setting is one annotated field of its section; errors and the JSON Schema follow from that.
"""

from dripgate.config.loading import load_config, parse_config
from dripgate.config.policy import policy_of
from dripgate.config.problems import ConfigError
from dripgate.config.schema import json_schema
from dripgate.config.settings import Config

__all__ = ["Config", "ConfigError", "json_schema", "load_config", "parse_config", "policy_of"]
