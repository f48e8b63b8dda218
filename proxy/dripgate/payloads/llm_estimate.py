"""How many tokens a request to a language model may use."""

from typing import Any, NamedTuple

from dripgate.payloads.body import Body
from dripgate.payloads.llm_prompt import prompt_bytes
from dripgate.payloads.llm_usage import MAX_TOKENS, tokens_in

DEFAULT_OUTPUT_TOKENS = 1024
# Paths as `Body.values` takes them. Gemini takes its names in either style.
OUTPUT_CAPS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "generationconfig.maxoutputtokens",
    "generationconfig.max_output_tokens",
    "generation_config.maxoutputtokens",
    "generation_config.max_output_tokens",
    "options.num_predict",
)
ANSWER_COUNTS = (
    "n",
    "best_of",
    "generationconfig.candidatecount",
    "generationconfig.candidate_count",
    "generation_config.candidatecount",
    "generation_config.candidate_count",
)


class Estimate(NamedTuple):
    prompt_tokens: int
    output_tokens: int


def estimate(body: Body) -> Estimate:
    """The two parts add up to at least one, as a reservation must."""
    if (document := body.json) is None:
        return Estimate(tokens_in(body.size_bytes), DEFAULT_OUTPUT_TOKENS)
    prompt_tokens = tokens_in(prompt_bytes(document))
    caps = _numbers(body, OUTPUT_CAPS, DEFAULT_OUTPUT_TOKENS)
    if not caps and _is_for_embeddings(body):
        return Estimate(max(1, prompt_tokens), 0)
    answers = max(_numbers(body, ANSWER_COUNTS, 1), default=1) * _prompt_count(document)
    output_tokens = max(caps, default=DEFAULT_OUTPUT_TOKENS) * answers
    return Estimate(prompt_tokens, min(output_tokens, MAX_TOKENS))


def _numbers(body: Body, paths: tuple[str, ...], fallback: int) -> list[int]:
    """`fallback` stands for what is no positive number, such as Ollama's -1 for no cap."""
    texts = {text for path in paths for text in body.values(path)} - {""}
    return [_positive(text) or fallback for text in texts]


def _positive(text: str) -> int | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(min(number, MAX_TOKENS)) if number >= 1 else None


def _is_for_embeddings(body: Body) -> bool:
    """Only the model's name tells such a request from one to the Responses API."""
    models = body.values("model")
    return bool(models) and all("embed" in model.lower() for model in models)


def _prompt_count(document: dict[str, Any]) -> int:
    """The completions API answers each prompt of a list, unless it is a list of token ids."""
    prompts = document.get("prompt")
    is_batch = isinstance(prompts, list) and prompts and type(prompts[0]) in (str, list)
    return len(document["prompt"]) if is_batch else 1
