"""What a cell means. Each is read on its own, so no chunk or file can change another's meaning."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from streammetrics.sources.request import MISSING

Value = bool | int | float | str | None

WORDS = {"true": True, "false": False, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
WORDS |= {word + "inity": value for word, value in WORDS.items() if "inf" in word}
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}((?:\1[0-9]{3})*+)(?:(?!\1)([.,])[0-9]+)?"
)
CODE = re.compile(r"[1-9][0-9]{0,2}(\.[0-9]{3}){2,}+")
_OTHER_MARK = {".": ",", ",": "."}
_INTEGER = re.compile(r"[-+]?[0-9]{1,4000}+(?=([.,]0*)?$)")
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,15}")
_FRACTION = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_PLAIN_FRACTION = re.compile(r"-?\d+([.,])\d+([eE][-+]?\d+)?")
KEY_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SHORT = 400


class Spelling(NamedTuple):
    """How a file writes missing values and fractions, and if the other mark sets off thousands.

    With `codes`, a cell such as 10.100.200 is text, as an address or a version is.
    """

    missing: frozenset[str] = MISSING
    decimal: str = "."
    grouped: bool = False
    codes: bool = False


def _trimmed(text: str) -> str:
    return unicodedata.normalize("NFC", text.rstrip("\0").strip())


def value_of(text: str, spelling: Spelling = Spelling()) -> Value:  # noqa: B008
    """A boolean, number or missing value if the text spells one, else the text, trimmed."""
    return (_remembered if len(text) < _SHORT else _value_of)(text, spelling)


def _value_of(text: str, spelling: Spelling) -> Value:
    text = _trimmed(text)
    if len(text) > 1 and text[0] == text[-1] == '"':  # Parsers leave the quotes after a space.
        text = text[1:-1]
    if text in spelling.missing:
        return None
    number = text.replace("\N{MINUS SIGN}", "-")
    if (grouped := _GROUPED.fullmatch(number)) and grouped[1] != spelling.decimal:
        if THOUSANDS.fullmatch(number) and not spelling.grouped:
            return text
        if spelling.codes and CODE.fullmatch(number):
            return text
        if grouped[3] in (None, spelling.decimal):
            number = number.replace(grouped[1], "")
    if whole := _INTEGER.match(number):
        return int(whole[0])
    if len(number) < _SHORT and _FRACTION.fullmatch(number):
        return float(number.replace(",", "."))
    return int(text, 16) if _HEXADECIMAL.fullmatch(text) else WORDS.get(text.lower(), text)


_remembered = functools.lru_cache(1 << 14)(_value_of)


def key_of(text: str, spelling: Spelling) -> Value:
    """A key is a number only if that is spelt in the one usual way, so that none are joined."""
    text = _trimmed(text)
    if text in spelling.missing and text != "NA":  # NA is also Namibia.
        return None
    return int(text) if KEY_NUMBER.fullmatch(text) else text


def decimal_mark_of(text: str) -> str | None:
    """The decimal mark that a number leaves no doubt about."""
    text = text.strip()
    if grouped := _GROUPED.fullmatch(text):
        return grouped[3] or (_OTHER_MARK.get(grouped[1]) if grouped[2] else None)
    plain = _PLAIN_FRACTION.fullmatch(text)
    return plain[1] if plain else None


def shows_grouping(cells: Iterable[str], decimal: str) -> bool:
    """Whether the other mark surely sets off thousands in some cells, and a fraction in none."""
    marks = {decimal_mark_of(cell) for cell in cells if _OTHER_MARK[decimal] in cell}
    return marks - {None} == {decimal}
