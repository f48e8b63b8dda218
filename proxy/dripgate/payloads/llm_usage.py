"""The tokens that a language model's answer says it used."""

from typing import NamedTuple


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    total_tokens: int
