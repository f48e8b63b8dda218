"""Text from a log, a configuration or an argument, made safe to show."""


def printable(text: str) -> str:
    """Escapes whatever a terminal or a browser would act on, or could not show."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def excerpt(text: str, most_characters: int) -> str:
    """Returns the text in printable form, truncated to `most_characters`."""
    if len(text) > most_characters:
        text = text[:most_characters] + "..."
    return printable(text)
