"""How a zone turns the values of variables into its key."""

import unicodedata
from hashlib import blake2b
from typing import NamedTuple

from dripgate.payloads.fields import without_case

# Normalising takes quadratic time on some text, and no account has a longer name.
MAX_NORMALIZED_LENGTH = 512
MAX_BODY_KEY_LENGTH = 1024
# Backends trim more than white space: Java control characters, JavaScript a BOM, and Laravel
# whatever is invisible.
PADDING_RANGES = (
    *((0x00, 0x20), (0x7F, 0xA0), (0xAD, 0xAD), (0x34F, 0x34F), (0x61C, 0x61C), (0x115F, 0x1160)),
    *((0x1680, 0x1680), (0x17B4, 0x17B5), (0x180E, 0x180E), (0x2000, 0x200F), (0x2028, 0x202F)),
    *((0x205F, 0x206F), (0x2800, 0x2800), (0x3000, 0x3000), (0x3164, 0x3164), (0xFEFF, 0xFEFF)),
    *((0xFFA0, 0xFFA0), (0x1D159, 0x1D159), (0x1D173, 0x1D17A), (0xE0020, 0xE0020)),
)
PADDING = "".join(chr(code) for first, last in PADDING_RANGES for code in range(first, last + 1))


class KeyShape(NamedTuple):
    """The defaults change nothing."""

    ipv4_prefix: int = 32
    ipv6_prefix: int = 128
    ignore_case: bool = False


def folded(text: str) -> str:
    """One spelling of all that a login takes for the same name."""
    text = text.strip(PADDING)
    if not text.isascii() and len(text) <= MAX_NORMALIZED_LENGTH:
        text = unicodedata.normalize("NFKC", text).strip(PADDING)
    return without_case(text)


def shortened(text: str) -> str:
    """A key is held for as long as its request, so a long field becomes a hash."""
    if len(text) <= MAX_BODY_KEY_LENGTH:
        return text
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
