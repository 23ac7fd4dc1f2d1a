"""Keep users' text from acting on whatever shows it."""

_MOST_LETTERS = 200


def printable(text: object) -> str:
    """Text in which whatever could control a terminal is spelt out."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: object) -> str:
    """Printable text, without the middle of what is too long for a table."""
    shown, half = printable(text), _MOST_LETTERS // 2
    return shown if len(shown) <= _MOST_LETTERS else f"{shown[:half]}…{shown[-half:]}"


def inert(text: str) -> str:
    """Text that a spreadsheet cannot take for a formula, even if it splits at semicolons."""
    parts = printable(text).split(";")
    return ";".join("'" + x if x.lstrip(' "').startswith(tuple("=+-@")) else x for x in parts)
