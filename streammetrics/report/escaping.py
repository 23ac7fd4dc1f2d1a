"""Keep users' text from acting on whatever shows it."""


def printable(text: object) -> str:
    """Text in which whatever could control a terminal is spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def inert(text: str) -> str:
    """Text that a spreadsheet cannot take for a formula, even if it splits at semicolons."""
    parts = printable(text).split(";")
    return ";".join("'" + x if x.lstrip(' "').startswith(tuple("=+-@")) else x for x in parts)
