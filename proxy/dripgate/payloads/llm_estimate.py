"""How many tokens a request to a language model may use."""

from typing import NamedTuple

from dripgate.payloads.body import Body

BYTES_PER_TOKEN = 4
DEFAULT_OUTPUT_TOKENS = 1024


class Estimate(NamedTuple):
    prompt_tokens: int
    output_tokens: int


def estimate(body: Body) -> Estimate:
    return Estimate(body.size_bytes // BYTES_PER_TOKEN, DEFAULT_OUTPUT_TOKENS)
