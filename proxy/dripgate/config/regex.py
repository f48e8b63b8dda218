"""Reads an operator's regular expression, and says what is wrong with a bad one."""

import re
import warnings

from dripgate.config.problems import BadValueError
from dripgate.engine.regex import Regex

MAX_REGEX_LENGTH = 100_000


def compile_regex(source: str, ignore_case: bool) -> Regex:
    """Compiles a regex, with some PCRE syntax. Group names are lower-cased, like variables."""
    if not source:
        raise BadValueError("has an empty regular expression; write one after the ~")
    if len(source) > MAX_REGEX_LENGTH:
        raise BadValueError(f"is a regular expression of over {MAX_REGEX_LENGTH:,} characters")

    try:
        # Python only warns of [[:alpha:]], and then matches something else.
        with warnings.catch_warnings(action="error"):
            return Regex(source, ignore_case)
    except Warning:
        reason = "has an ambiguous character set; write [A-Za-z] for [[:alpha:]], and \\[ for ["
        raise BadValueError(reason) from None
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise BadValueError("is not a valid regular expression", f"The cause: {cause}.") from None
