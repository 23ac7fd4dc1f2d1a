"""What a cell means. Each is read on its own, so no chunk or file can change another's meaning."""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.kernels.compile import Array
from streammetrics.sources.request import MISSING, Request

Value = bool | int | float | str | None

_WORDS = {"true": True, "false": False, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
_WORDS |= {word + "inity": value for word, value in _WORDS.items() if "inf" in word}
_INTEGER = re.compile(r"[-+]?[0-9]{1,4000}(?=([.,]0*)?$)")
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,15}")
_FRACTION = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TIMESTAMP = r"^\d{4}-\d\d-\d\d[T ][-+0-9:.Z]+$"
_NUMBER_LIST = r"^\s*\[[-+0-9.,eE\s]+\]\s*$"
_ANY_LIST = r"^\s*[\[({].*[\])}]\s*$"


class Spelling(NamedTuple):
    """How a file writes missing values and fractions."""

    missing: frozenset[str] = MISSING
    decimal: str = "."


class Cells(NamedTuple):
    """Numbers, or with `names` the positions in that list.

    With `lengths`, each row is a list, and these are the items of all rows.
    """

    data: Array
    names: list[Value] | None = None
    missing: Array | None = None
    lengths: Array | None = None
    utc: bool = False  # Of timestamps that had a zone.

    def values(self, most: int | None = None) -> list[Value]:
        data = self.data[:most]
        values = data.astype(object) if self.names is None else np.array(self.names, object)[data]
        if self.missing is not None:
            values[self.missing[:most]] = None
        return list(values)


def value_of(text: str, spelling: Spelling = Spelling()) -> Value:  # noqa: B008
    """A boolean, number or missing value if the text spells one, else the text, trimmed."""
    text = unicodedata.normalize("NFC", text.strip())
    if len(text) > 1 and text[0] == text[-1] == '"':  # Parsers leave the quotes after a space.
        text = text[1:-1]
    if text in spelling.missing:
        return None
    number = text.replace("\N{MINUS SIGN}", "-")
    if (grouped := THOUSANDS.fullmatch(number)) and grouped[1] != spelling.decimal:
        return text
    if whole := _INTEGER.match(number):
        return int(whole[0])
    if len(number) < 400 and _FRACTION.fullmatch(number):
        return float(number.replace(",", "."))
    return int(text, 16) if _HEXADECIMAL.fullmatch(text) else _WORDS.get(text.lower(), text)


def is_exact(array: Any) -> bool:
    """Whether parsing as floats has kept all integers in this array apart."""
    if not pa.types.is_floating(array.type):
        return True
    data = _view(array)
    return not (np.abs(data) >= 2.0**53).any()


def whole(array: Any) -> Any:
    """An Arrow column in one piece."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def nested_column(table: Any, path: tuple[str, ...]) -> Any:
    """A column of an Arrow table, or a field within it."""
    array = whole(table[path[0]])
    for key in path[1:]:
        array = array.flatten()[array.type.get_field_index(key)]
    return array


def read_column(array: Any, spelling: Spelling, request: Request, name: str) -> Cells:
    """An Arrow column, as its roles need it."""
    if not request.is_key(name):
        return read_cells(array, spelling, request.is_numeric(name))
    array = whole(array)
    kind = array.type
    if array.null_count == len(array) or pa.types.is_integer(kind) or pa.types.is_nested(kind):
        return read_cells(array, spelling, False)
    if not (pa.types.is_dictionary(kind) and pa.types.is_string(kind.value_type)):
        array = array.cast(pa.string()).dictionary_encode()
    absent, missing = spelling.missing - {"NA"}, _nulls(array)  # NA is also Namibia.
    words = (unicodedata.normalize("NFC", (x or "").strip()) for x in array.dictionary.to_pylist())
    names: list[Value] = [
        None if x in absent else int(x) if _PLAIN_INTEGER.fullmatch(x) else x for x in words
    ]
    codes = _view(array.indices)
    return Cells(codes if missing is None else np.where(missing, 0, codes), names, missing)


def read_cells(array: Any, spelling: Spelling, numeric: bool) -> Cells:
    """An Arrow column. In a `numeric` one, any brackets make a list."""
    array = whole(array)
    kind = array.type
    if array.null_count == len(array):
        return Cells(np.zeros(len(array), np.int64), None, np.ones(len(array), np.bool_))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Cells(_view(array), None, _nulls(array))
    if pa.types.is_boolean(kind):
        return Cells(_bits(array, 1), None, _nulls(array))
    if pa.types.is_temporal(kind):
        zoned = getattr(kind, "tz", None) is not None
        return Cells(array.to_numpy(zero_copy_only=False), None, _nulls(array), utc=zoned)
    if pa.types.is_decimal(kind):
        return read_cells(array.cast(pa.string()), Spelling(), numeric)
    if hasattr(kind, "value_field"):
        lengths = read_cells(array.value_lengths(), spelling, True)
        items = read_cells(array.flatten(), spelling, numeric)
        if items.lengths is not None:
            raise ValueError("a column holds lists of lists; give each row one list")
        absent = False if lengths.missing is None else lengths.missing
        return items._replace(lengths=np.where(absent, 0, lengths.data))
    if pa.types.is_nested(kind):
        raise ValueError(f"a column holds {kind}; name one of its fields, as in column.field")
    if pa.types.is_dictionary(kind) and not pa.types.is_string(kind.value_type):
        return read_cells(array.dictionary_decode(), spelling, numeric)
    if not pa.types.is_dictionary(kind):
        array = array.cast(pa.string())
        if numeric and (numbers := _as_floats(array, spelling)):
            return numbers
    return _from_text(array.dictionary_encode(), spelling, numeric)


def _view(array: Any) -> Array:
    """The numbers of an Arrow array. Its own `to_numpy` imports pandas, which is slow to load."""
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype, start = f"{letter}{kind.byte_width}", array.offset * kind.byte_width
    return np.frombuffer(array.buffers()[1], dtype, len(array), start)


def _bits(array: Any, buffer: int) -> Array:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def _nulls(array: Any) -> Array | None:
    return ~_bits(array, 0) if array.null_count else None


def _as_floats(array: Any, spelling: Spelling) -> Cells | None:
    if spelling.decimal != ".":
        return None
    try:
        return Cells(_view(array.cast(pa.float64())), None, _nulls(array))
    except pa.ArrowInvalid:
        return None


def _from_text(array: Any, spelling: Spelling, numeric: bool) -> Cells:
    import pyarrow.compute as pc

    words, missing = array.dictionary, _nulls(array)
    if pc.any(pc.match_substring_regex(words, _ANY_LIST if numeric else _NUMBER_LIST)).as_py():
        items = pc.ascii_trim(pc.replace_substring(array.dictionary_decode(), ",", " "), "[](){} ")
        return read_cells(pc.ascii_split_whitespace(items), Spelling(spelling.missing), True)
    codes = _view(array.indices)
    codes = codes if missing is None else np.where(missing, 0, codes)
    if pc.all(pc.match_substring_regex(words, _TIMESTAMP), skip_nulls=False).as_py():
        return Cells(codes, words.to_pylist(), missing)  # Often all distinct, and plain text.
    # Plain fractions can be many and all distinct, so Arrow converts those.
    plain = pc.match_substring_regex(words, rf"^-?\d{{1,15}}[{spelling.decimal}]\d+$")
    flags = _bits(plain, 1) & (_bits(words, 0) if words.null_count else True)
    names = np.empty(len(words), object)
    names[flags] = _view(pc.replace_substring(words.filter(plain), ",", ".").cast(pa.float64()))
    others = words.filter(pc.invert(plain), null_selection_behavior="emit_null").to_pylist()
    names[~flags] = [None if word is None else value_of(word, spelling) for word in others]
    return Cells(codes, list(names), missing)
