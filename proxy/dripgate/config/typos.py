"""Tells a misspelt name from another name that only looks like it.

`ipv4_prefix` and `ipv6_prefix` differ by one character, and `min_body_size` and `max_body_size` by
two, but neither is a typo of the other. So names are compared word by word.
"""

import re
from difflib import SequenceMatcher

_WORD = re.compile(r"[^\W_]+")
_NEGATIONS = ("no", "non", "not", "un", "in", "dis")
# Two letters of three, as in `kye` for `key`.
_LEAST_SIMILARITY = 0.66
_SHORT_WORD_LENGTH = 4
# Words that look like another setting's, as `deny` does `delay`. Each means only itself.
_LOOKALIKES = (
    "admin after cors cost count delay deny every everywhere failures file head headers master max "
    "min rate read redis reserve reset secret servers set values verify"
)
_SINGULARS = frozenset(word.removesuffix("s") for word in _LOOKALIKES.split())


def is_typo_of(written: str, name: str) -> bool:
    """Both are in lower case."""
    written_words, words = _WORD.findall(written), _WORD.findall(name)
    if len(written_words) == len(words):
        return all(map(_is_same_word, written_words, words))
    # A separator is missing or extra, as in `dryrun`. That leaves room for one more slip.
    written, name = "".join(written_words), "".join(words)
    blocks = SequenceMatcher(None, written, name).get_matching_blocks()
    slips = max(len(written), len(name)) - sum(block.size for block in blocks)
    return slips <= 1 and _is_same_word(written, name)


def is_start_of(written: str, name: str) -> bool:
    """Whether it is the name without its last words. `read` is a timeout, and no `read_token`."""
    return name.startswith(f"{written}_") and written.removesuffix("s") not in _SINGULARS


def _is_same_word(written: str, word: str) -> bool:
    if (singular := written.removesuffix("s")) in _SINGULARS:
        return singular == word.removesuffix("s")
    numbers = [re.sub(r"\D", "", each) for each in (written, word)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    if any(written == prefix + word or word == prefix + written for prefix in _NEGATIONS):
        return False
    # Short words that rhyme, such as `head` and `read`, or `cost` and `host`.
    if len(word) <= _SHORT_WORD_LENGTH and written != word and written[1:] == word[1:]:
        return False
    is_shuffled = sorted(written) == sorted(word)
    return is_shuffled or SequenceMatcher(None, written, word).ratio() >= _LEAST_SIMILARITY
