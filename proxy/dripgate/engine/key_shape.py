"""How a zone turns the values of variables into its key."""

import unicodedata
from hashlib import blake2b
from typing import NamedTuple

# Normalising takes quadratic time on some text, and no account has a longer name.
MAX_NORMALIZED_LENGTH = 512
MAX_BODY_KEY_LENGTH = 1024


class KeyShape(NamedTuple):
    """The defaults change nothing."""

    ipv4_prefix: int = 32
    ipv6_prefix: int = 128
    ignore_case: bool = False


def folded(text: str) -> str:
    """One spelling of all that a login takes for the same name."""
    text = text.strip()
    if not text.isascii() and len(text) <= MAX_NORMALIZED_LENGTH:
        text = unicodedata.normalize("NFKC", text).strip()
    return text.casefold()


def shortened(text: str) -> str:
    """A key is held for as long as its request, so a long field becomes a hash."""
    if len(text) <= MAX_BODY_KEY_LENGTH:
        return text
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
