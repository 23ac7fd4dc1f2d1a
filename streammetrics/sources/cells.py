"""What a cell means. Each is read on its own, so no chunk or file can change another's meaning."""

import ast
import functools
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streammetrics.sources.request import MISSING, Request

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
_PLAIN_FRACTION = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
KEY_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_KEY = re.compile(rf"({KEY_NUMBER.pattern})([.,]0)?")
_SHORT = 400

NUMPY_SCALAR = r"np\.\w+\("  # As in [np.float64(0.5)], which is how Python prints a list of them.
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ITEM = re.compile(rf"(?:{NUMPY_SCALAR})?({_QUOTED})\)?|{NUMPY_SCALAR}([^()]*)\)|([^,\s][^,]*)")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\{[^{}:]*\}|\[\s*['\"].*\]|set\(\)", re.DOTALL)


class Spelling(NamedTuple):
    """How a file writes missing values and fractions, and if the other mark sets off thousands.

    `decimal` is empty if the file leaves it open. With `codes`, a cell such as 10.100.200 is text,
    as an address or a version is.
    """

    missing: frozenset[str] = MISSING
    decimal: str = "."
    grouped: bool = False
    codes: bool = False

    @classmethod
    def of(cls, request: Request) -> "Spelling":
        stated = request.dialect.decimal
        return cls(request.missing, stated or ".", stated is not None)


def _trimmed(text: str) -> str:
    text = unicodedata.normalize("NFC", text.rstrip("\0").strip())
    quoted = len(text) > 1 and text[0] == text[-1] == '"'  # Parsers leave those after a space.
    return text[1:-1] if quoted and '"' not in text[1:-1] else text


def value_of(text: str, spelling: Spelling = Spelling()) -> Value:  # noqa: B008
    """A boolean, number or missing value if the text spells one, else the text, trimmed."""
    return (_remembered if len(text) < _SHORT else _value_of)(text, spelling)


def _value_of(text: str, spelling: Spelling) -> Value:
    text = _trimmed(text)
    if text in spelling.missing:
        return None
    number = text.replace("\N{MINUS SIGN}", "-")
    if spelling.grouped:
        if decimal_mark_of(number) not in (None, spelling.decimal):
            return text
    elif spelling.codes and CODE.fullmatch(number):
        return text
    doubtful = THOUSANDS.fullmatch(number)
    if (grouped := _GROUPED.fullmatch(number)) and not (
        doubtful and grouped[1] == spelling.decimal
    ):
        if doubtful and not spelling.grouped:
            return text
        number = number.replace(grouped[1], "")
    if whole := _INTEGER.match(number):
        return int(whole[0])
    if len(number) < _SHORT and _FRACTION.fullmatch(number):
        return float(number.replace(",", "."))
    return int(text, 16) if _HEXADECIMAL.fullmatch(text) else WORDS.get(text.lower(), text)


_remembered = functools.lru_cache(1 << 14)(_value_of)


def literal_of(text: str) -> Value:
    """The value of a label or an option, in which no word stands for a missing one."""
    return value_of(text, Spelling(frozenset()))


def is_number(text: str) -> bool:
    """Whether a cell is a number or a boolean, whichever mark is the decimal one."""
    return not isinstance(value_of(text), str | None) or bool(THOUSANDS.fullmatch(text.strip()))


def text_of(text: str, spelling: Spelling) -> str | None:
    """A label as it is written."""
    text = _trimmed(text)
    return None if text in spelling.missing else text


def text_key_of(text: str, spelling: Spelling) -> str | None:
    """A key as it is written. NA is also Namibia."""
    return "NA" if _trimmed(text) == "NA" else text_of(text, spelling)


def key_of(text: str, spelling: Spelling) -> Value:
    """A key as it is written, but for what differs between writers: 1 or 1.0, and True or true."""
    key = text_key_of(text, spelling)
    if key in ("True", "TRUE", "False", "FALSE"):
        return key.lower()
    return int(whole[1]) if key and (whole := _WHOLE_KEY.fullmatch(key)) else key


def spelt(value: Value) -> str | None:
    """The text of a value that was not written as text."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        return None if math.isnan(value) else str(int(value))
    return json.dumps(value) if isinstance(value, bool) else None if value is None else str(value)


def items_of(text: str) -> list[str]:
    """The items of a list as JSON, Python, NumPy or a database prints it, or else the cell."""
    if not _BRACKETED.fullmatch(text := text.strip()):
        return [text]
    inner = "" if text == "set()" else text[1:-1]
    if "," not in inner and all(map(is_number, inner.split())):
        return inner.split()
    return [_unquoted(x) if x else (y or z).strip() for x, y, z in _ITEM.findall(inner)]


def tag_of(value: Value) -> Value:
    """A label in a column that is known to hold lists, where [c] is a list of one."""
    items = items_of(value) if isinstance(value, str) else []
    return items[0] if len(items) == 1 else value


def _unquoted(item: str) -> str:
    if "\\" in item:
        with suppress(ValueError, SyntaxError):
            return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    return item[1:-1]


def decimal_mark_of(text: str) -> str | None:
    """The decimal mark that a number leaves no doubt about."""
    text = text.strip()
    if grouped := _GROUPED.fullmatch(text):
        return grouped[3] or (_OTHER_MARK.get(grouped[1]) if grouped[2] else None)
    plain = _PLAIN_FRACTION.fullmatch(text)
    return plain[1] if plain else None


def marks_of(columns: Sequence[Sequence[str]], separator: str) -> tuple[str, bool]:
    """The decimal mark of these cells, if they settle it, and whether the other is for thousands.

    That decides only what 1,234 and 1.234 are, since any other number shows its own mark.
    """
    shown = {cell: mark for cells in columns for cell in cells if (mark := decimal_mark_of(cell))}
    if len(marks := set(shown.values())) == 1:
        mark = marks.pop()
        return mark, any(_OTHER_MARK[mark] in cell for cell in shown)
    # Semicolons go with decimal commas, and a writer of three decimals would not put 950 for one.
    mixed = any(any(map(THOUSANDS.fullmatch, x)) and any(map(str.isdigit, x)) for x in columns)
    return "" if marks or separator == ";" or (mixed and separator != ",") else ".", False
