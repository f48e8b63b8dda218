"""HTML elements. `tag` escapes every child that is not `Html`, so no text becomes markup."""

from html import escape


class Html(str):
    """Trusted markup, which `tag` does not escape."""


def tag(name: str, *children: str, css: str = "", style: str = "") -> Html:
    attributes = (css and f' class="{escape(css)}"') + (style and f' style="{escape(style)}"')
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{attributes}>{inside}</{name}>")
