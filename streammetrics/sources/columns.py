"""Read the cells of Arrow columns, which is what every format is parsed into."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.batch.decoding import (
    DTYPES,
    decimals_as_floats,
    filled,
    is_exact,
    nulls,
    plain,
    view,
    whole,
)
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import (
    KEY_NUMBER,
    NUMPY_SCALAR,
    THOUSANDS,
    WORDS,
    Spelling,
    Value,
    items_of,
    key_of,
    spelt,
    text_key_of,
    text_of,
    value_of,
)
from streammetrics.sources.request import Holds

MOST_ITEMS = 1 << 26  # In the lists of one batch, where a few bytes can stand for very many.
_MANY = 200  # From so many distinct cells up, Arrow repays the cost of calling it.
_READERS = {"keys": key_of, "text": text_of, "text keys": text_key_of}
_LISTED = ("numbers", "labels", "text")
_BRACKET = re.compile(rb"[\[({]")
_NUMBER_LIST = r"^\s*\[\s*[-+0-9.][-+0-9.,eE\s]*\]\s*$"
_INTERVAL = r"^\s*(\([^,]*,[^,]*\]|\[[^,]*,[^,]*\))\s*$"
# What is surely a list. [UNK] may be a label, and (5) is how accountants write a negative number.
_LIST_OF_NUMBERS = r"\[.*\]|\{.*\}|\(.*,.*\)"
_LIST_OF_LABELS = "|".join(
    [
        r"\[([-+0-9.eE\s]*[0-9.]|\s|True|False)*\]",
        r"\[[^][]*,[^][]*\]",
        rf"""\[\s*(['"]|{NUMPY_SCALAR}).*\]""",
        r"""\{([^{}:]*[,'"][^{}:]*)?\}|set\(\)""",
    ]
)
# A word, a date, or a code such as a UUID, in ASCII and without spaces around it.
_SURELY_TEXT = r"^([A-Za-z]|[0-9a-f]{4,}-[0-9a-f]+-)([ -~]*[!-~])?$"


class DoubtfulNumberError(ValueError):
    """A cell such as 1,200, where nothing tells a fraction from thousands. It holds that cell."""


class ParsedColumn(NamedTuple):
    """Numbers, or with `names` the positions in that list, or in that Arrow array of plain text.

    With `lengths`, each row is a list, and these are the items of all rows. A row that has no list
    has one item, which is missing.
    """

    data: Array
    names: Any = None
    missing: Array | None = None
    lengths: Array | None = None
    utc: bool = False  # Of timestamps that had a zone.

    def listed(self) -> list[Value]:
        """The names as Python's values."""
        return self.names if isinstance(self.names, list) else list(self.names.to_pylist())

    def values(self, most: int | None = None) -> list[Value]:
        data = self.data[:most]
        values = (
            data.astype(object) if self.names is None else np.array(self.listed(), object)[data]
        )
        if self.missing is not None:
            values[self.missing[:most]] = None
        return list(values.tolist())

    def take(self, rows: Array) -> "ParsedColumn":
        items, lengths = rows, None
        if self.lengths is not None:
            lengths = self.lengths[rows]
            shifts = np.cumsum(self.lengths)[rows] - np.cumsum(lengths)
            items = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        missing = None if self.missing is None else self.missing[items]
        return self._replace(data=self.data[items], missing=missing, lengths=lengths)


def nested_column(table: Any, path: tuple[str, ...]) -> Any:
    """A column of an Arrow table, or a field within it."""
    array = whole(table[path[0]])
    for key in path[1:]:
        array = array.flatten()[array.type.get_field_index(key)]
    return array


def matches(words: Any, pattern: str) -> Array:
    """Which cells of an Arrow array match a regular expression."""
    import pyarrow.compute as pc

    return filled(pc.match_substring_regex(words, pattern))


def _as_floats(texts: Any) -> Any:
    """A column of text as floats, if all its cells are such, or else None."""
    with suppress(pa.ArrowInvalid):
        if len(texts) > 10 * _MANY:
            texts[:64].cast(pa.float64())  # Failing on many rows is slow.
        return texts.cast(pa.float64())
    return None


def read_column(array: Any, spelling: Spelling, holds: Holds, name: str) -> ParsedColumn:
    """An Arrow array, as its roles need it."""
    try:
        cells = _read(array, spelling, holds, listed=False)
    except (pa.ArrowNotImplementedError, TypeError) as error:
        raise InputError(f"column {name!r} holds {array.type}, not numbers or text") from error
    except ValueError as error:
        raise InputError(f"column {name!r}: {error}") from error
    if holds not in _READERS and isinstance(cells.names, list) and cells.lengths is None:
        for word in cells.names:
            if type(word) is str and THOUSANDS.fullmatch(word):
                raise DoubtfulNumberError(word)
    return cells


def _read(array: Any, spelling: Spelling, holds: Holds, listed: bool) -> ParsedColumn:
    """`listed` cells are the items of lists, so their brackets are text."""
    array = plain(array)
    kind, types, written = array.type, pa.types, holds in _READERS
    if array.null_count == len(array):
        return ParsedColumn(np.zeros(len(array), np.int64), None, np.ones(len(array), np.bool_))
    if kind.id in DTYPES and (not written or types.is_integer(kind)):
        return ParsedColumn(view(array), None, nulls(array))
    if types.is_decimal(kind) and not written:
        floats = decimals_as_floats(array)
        if holds == "numbers" or is_exact(floats):
            return _read(floats, spelling, holds, listed)
    if kind.id in DTYPES or types.is_decimal(kind):  # Arrow spells a float32 as it was meant.
        coded = array.cast(pa.string()).dictionary_encode()
        values = [value_of(word) for word in coded.dictionary.to_pylist()]
        if written:
            values = [x and _READERS[holds](x, spelling) for x in map(spelt, values)]
        return _spread(ParsedColumn(np.arange(len(values)), values), coded.indices)
    if types.is_dictionary(kind):
        return _spread(_distinct(array.dictionary, spelling, holds, listed), array.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _read(array.storage, spelling, holds, listed)
    if holds == "times" and (types.is_timestamp(kind) or types.is_date(kind)):
        zoned = getattr(kind, "tz", None) is not None
        return ParsedColumn(array.to_numpy(zero_copy_only=False), None, nulls(array), utc=zoned)
    if types.is_duration(kind) and not holds.endswith("keys"):
        raise TypeError("its unit would be lost")
    if hasattr(kind, "value_field"):
        if listed:
            raise InputError("it holds lists of lists", "give each row one list")
        lengths = _checked(filled(array.value_lengths()))
        holds = holds if holds in _LISTED else "labels"
        items = _read(array.flatten(), Spelling(spelling.missing), holds, listed=True)
        return _with_missing(items._replace(lengths=lengths), nulls(array))
    array = array.cast(pa.string())
    numbers = _as_floats(array) if holds == "numbers" and spelling.decimal == "." else None
    return _read(numbers or array.dictionary_encode(), spelling, holds, listed)


def _with_missing(lists: ParsedColumn, absent: Array | None) -> ParsedColumn:
    """Tell the `absent` lists from empty ones, by giving each a missing item."""
    if absent is None or lists.lengths is None:
        return lists
    places = np.cumsum(lists.lengths)[absent]
    missing = np.zeros(len(lists.data), np.bool_) if lists.missing is None else lists.missing
    return lists._replace(
        data=np.insert(lists.data, places, 0),
        missing=np.insert(missing, places, True),
        lengths=lists.lengths + absent,
    )


def _checked(lengths: Array) -> Array:
    if lengths.sum(dtype=np.float64) > MOST_ITEMS:
        raise InputError(f"its lists unpack to over {MOST_ITEMS:,} values in one batch")
    return lengths


def _distinct(values: Any, spelling: Spelling, holds: Holds, listed: bool) -> ParsedColumn:
    """The cells of a dictionary."""
    if not str(values.type).endswith(("string", "string_view", "binary")):
        return _read(values, spelling, holds, listed)
    words = values.cast(pa.string())
    if not listed and (lists := _lists(words, holds)) is not None:
        return _read(lists, spelling, holds, listed)
    spelling = spelling._replace(codes=holds != "numbers")
    if len(words) < _MANY:
        names = _each(words, spelling, holds)
    elif holds != "numbers" and _mean_themselves(words, spelling):
        names = words
    elif holds == "keys" and matches(words, f"^({KEY_NUMBER.pattern})$").all():
        return ParsedColumn(view(words.cast(pa.int64())))
    else:
        names = (_each if holds in _READERS else _many)(words, spelling, holds)
    return ParsedColumn(np.arange(len(words)), names)


def _spread(distinct: ParsedColumn, indices: Any) -> ParsedColumn:
    """The cells of each row, from those of its dictionary."""
    codes, missing = filled(indices), nulls(indices)
    if distinct.lengths is not None:
        lengths = np.append(distinct.lengths, 0)
        codes = codes if missing is None else np.where(missing, np.int64(len(lengths) - 1), codes)
        _checked(lengths[codes])
        return _with_missing(distinct._replace(lengths=lengths).take(codes), missing)
    if distinct.missing is not None:
        missing = distinct.missing[codes] if missing is None else distinct.missing[codes] | missing
    named = distinct.names is not None and (distinct.data == np.arange(len(distinct.data))).all()
    return distinct._replace(data=codes if named else distinct.data[codes], missing=missing)


def _mean_themselves(words: Any, spelling: Spelling) -> bool:
    special = "|".join(map(re.escape, [*spelling.missing, *WORDS]))
    return matches(words, _SURELY_TEXT).all() and not matches(words, f"(?i)^({special})$").any()  # type: ignore[return-value]


def _each(words: Any, spelling: Spelling, holds: Holds) -> list[Value]:
    read = _READERS.get(holds, value_of)
    return [None if word is None else read(word, spelling) for word in words.to_pylist()]


def _many(words: Any, spelling: Spelling, holds: Holds) -> list[Value]:
    """Like `_each`. Plain fractions can be many and all distinct, so Arrow converts those."""
    import pyarrow.compute as pc

    simple = matches(words, rf"^-?\d{{1,15}}[{spelling.decimal or '.,'}]\d+$")
    if not spelling.decimal:
        simple &= ~matches(words, f"^{THOUSANDS.pattern}$")
    names = np.empty(len(words), object)
    names[simple] = view(pc.replace_substring(kept(words, simple), ",", ".").cast(pa.float64()))
    names[~simple] = _each(kept(words, ~simple), spelling, holds)
    return list(names.tolist())


def _lists(words: Any, holds: Holds) -> Any:
    """Texts as an Arrow array of lists, if any of them surely is one."""
    if holds not in _LISTED or not _BRACKET.search(words.buffers()[2] or b""):
        return None
    pattern = _LIST_OF_NUMBERS if holds == "numbers" else _LIST_OF_LABELS
    found = matches(words, rf"(?s)^\s*({pattern})\s*$")
    if not found.any() or (holds != "numbers" and matches(words, _INTERVAL).any()):
        return None  # Beside (10, 20], [0, 10] is a bin too.
    if holds == "numbers" or _only_numbers(words, found):
        import pyarrow.compute as pc

        if matches(words, NUMPY_SCALAR).any():
            words = pc.replace_substring_regex(words, rf"{NUMPY_SCALAR}|\)", "")
        items = pc.ascii_trim(pc.replace_substring(words, ",", " "), "[](){} \r\n")
        return pc.ascii_split_whitespace(items)
    lists = [None if word is None else items_of(word) for word in words.to_pylist()]
    return pa.array(lists, pa.list_(pa.string()))


def _only_numbers(words: Any, lists: Array) -> bool:
    """Whether Arrow can split all these cells at their commas and spaces."""
    return not (~matches(words, _NUMBER_LIST) & (lists | matches(words, r"[\s,\[({]"))).any()


def kept(array: Any, flags: Array) -> Any:
    """The flagged cells of an Arrow array. A dictionary keeps only the values of those."""
    array = array.filter(pa.Array.from_buffers(pa.bool_(), len(flags), [None, _bits(flags)]))
    if not pa.types.is_dictionary(array.type):
        return array
    used = array.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, array.dictionary.take(used.dictionary))


def _bits(flags: Any) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def texts(values: Sequence[str | None]) -> Any:
    """An Arrow array of text. `pa.array` would import pandas, which outlasts a short replay."""
    cells = [(value or "").encode(errors="replace") for value in values]
    ends = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    present = _bits(np.array([value is not None for value in values], np.bool_))
    buffers = [present, pa.py_buffer(ends), pa.py_buffer(b"".join(cells))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def repeated(values: Sequence[str | None], counts: Sequence[int]) -> Any:
    """An Arrow array with each text so many times."""
    distinct = {value: code for code, value in enumerate(dict.fromkeys(values))}
    codes = np.array([distinct[value] for value in values], np.int32).repeat(counts)
    indices = pa.Array.from_buffers(pa.int32(), len(codes), [None, pa.py_buffer(codes)])
    return pa.DictionaryArray.from_arrays(indices, texts(list(distinct)), safe=False)
