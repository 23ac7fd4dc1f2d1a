"""Read the cells of Arrow columns, which is what every format is parsed into."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import KEY_NUMBER, WORDS, Spelling, Value, key_of, value_of
from streammetrics.sources.request import Holds

MOST_ITEMS = 1 << 26  # In the lists of one batch, where a few bytes can stand for very many.
_MANY = 200  # From so many distinct cells up, Arrow repays the cost of calling it.
_DTYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "?bBhHiIqQefd"}
_BRACKET = re.compile(r"[\[({]")
_NUMBER_LIST = r"^\s*\[[-+0-9.,eE\s]+\]\s*$"
_ANY_LIST = r"^\s*[\[({].*[\])}]\s*$"
# A word, a date, or a code such as a UUID, in ASCII and without spaces around it.
_SURELY_TEXT = r"^([A-Za-z]|[0-9a-f]{4,}-[0-9a-f]+-)([ -~]*[!-~])?$"


class Cells(NamedTuple):
    """Numbers, or with `names` the positions in that list, or in that Arrow array of plain text.

    With `lengths`, each row is a list, and these are the items of all rows.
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

    def take(self, rows: Array) -> "Cells":
        items, lengths = rows, None
        if self.lengths is not None:
            lengths = self.lengths[rows]
            shifts = np.cumsum(self.lengths)[rows] - np.cumsum(lengths)
            items = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        missing = None if self.missing is None else self.missing[items]
        return self._replace(data=self.data[items], missing=missing, lengths=lengths)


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


def view(array: Any) -> Array:
    """The numbers or flags of an Arrow array. Its `to_numpy` imports pandas, which is slow."""
    if (dtype := _DTYPES[array.type.id]) == np.bool_:
        return _bits(array, 1)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: Any, buffer: int) -> Array:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def _nulls(array: Any) -> Array | None:
    return ~_bits(array, 0) if array.null_count else None


def _filled(array: Any) -> Array:
    """Integers, with 0 for each null."""
    return np.where(_bits(array, 0), view(array), 0) if array.null_count else view(array)


def matches(words: Any, pattern: str) -> Array:
    """Which cells of an Arrow array match a regular expression."""
    import pyarrow.compute as pc

    found = view(pc.match_substring_regex(words, pattern))
    return found & _bits(words, 0) if words.null_count else found


def is_exact(array: Any) -> bool:
    """Whether parsing as floats has kept all integers in this array apart."""
    return not (pa.types.is_floating(array.type) and (np.abs(view(array)) >= 2.0**53).any())


def as_numbers(texts: Any, kind: Any) -> Any:
    """A column of text as this type of numbers, if all its cells are such, or else None."""
    with suppress(pa.ArrowInvalid):
        if len(texts) > 10 * _MANY:
            texts[:64].cast(kind)  # Failing on many rows is slow.
        return texts.cast(kind)
    return None


def read_column(array: Any, spelling: Spelling, holds: Holds, name: str) -> Cells:
    """An Arrow column, as its roles need it."""
    array = whole(array)
    try:
        return _read(array, spelling, holds)
    except (pa.ArrowNotImplementedError, TypeError) as error:
        raise ValueError(f"column {name!r} holds {array.type}, not numbers or text") from error
    except ValueError as error:
        raise ValueError(f"column {name!r}: {error}") from error


def _read(array: Any, spelling: Spelling, holds: Holds) -> Cells:
    kind, types = array.type, pa.types
    if array.null_count == len(array):
        return Cells(np.zeros(len(array), np.int64), None, np.ones(len(array), np.bool_))
    if kind.id in _DTYPES and (holds != "keys" or types.is_integer(kind)):
        return Cells(view(array), None, _nulls(array))
    if types.is_dictionary(kind):
        return _spread(_distinct(array.dictionary, spelling, holds), array.indices)
    if isinstance(kind, pa.UuidType):
        coded = array.storage.dictionary_encode()
        return _spread(_distinct(_spelt_uuids(coded.dictionary), spelling, holds), coded.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _read(array.storage, spelling, holds)
    if holds == "times" and (types.is_timestamp(kind) or types.is_date(kind)):
        zoned = getattr(kind, "tz", None) is not None
        return Cells(array.to_numpy(zero_copy_only=False), None, _nulls(array), utc=zoned)
    if types.is_duration(kind) and holds != "keys":
        raise TypeError("its unit would be lost")
    if hasattr(kind, "value_field"):
        lengths = _checked(_filled(array.value_lengths()))
        items = _read(array.flatten(), spelling, "numbers" if holds == "numbers" else "labels")
        if items.lengths is not None:
            raise ValueError("it holds lists of lists; give each row one list")
        return items._replace(lengths=lengths)
    spelling = Spelling() if types.is_decimal(kind) else spelling
    array, plain = array.cast(pa.string()), holds == "numbers" and spelling.decimal == "."
    numbers = as_numbers(array, pa.float64()) if plain else None
    return _read(numbers or array.dictionary_encode(), spelling, holds)


def _spelt_uuids(uuids: Any) -> Any:
    digits = np.frombuffer(uuids.buffers()[1][: 16 * len(uuids)].hex().lower(), np.uint8)
    text = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1).ravel()
    return pa.Array.from_buffers(pa.binary(36), len(uuids), [None, pa.py_buffer(text)]).cast(
        pa.string()
    )


def _checked(lengths: Array) -> Array:
    if lengths.sum(dtype=np.float64) > MOST_ITEMS:
        raise ValueError(f"its lists unpack to over {MOST_ITEMS:,} values in one batch")
    return lengths


def _distinct(values: Any, spelling: Spelling, holds: Holds) -> Cells:
    """The cells of a dictionary."""
    if not str(values.type).endswith(("string", "string_view", "binary")):
        return _read(values, spelling, holds)
    words = values.cast(pa.string())
    found = _keys(words, spelling) if holds == "keys" else _from_text(words, spelling, holds)
    return found if isinstance(found, Cells) else Cells(np.arange(len(words)), found)


def _spread(distinct: Cells, indices: Any) -> Cells:
    """The cells of each row, from those of its dictionary."""
    codes, missing = _filled(indices), _nulls(indices)
    if distinct.lengths is not None:  # A null is an empty list.
        lengths = np.append(distinct.lengths, 0)
        codes = codes if missing is None else np.where(missing, np.int64(len(lengths) - 1), codes)
        _checked(lengths[codes])
        return distinct._replace(lengths=lengths).take(codes)
    if distinct.missing is not None:
        missing = distinct.missing[codes] if missing is None else distinct.missing[codes] | missing
    named = distinct.names is not None and (distinct.data == np.arange(len(distinct.data))).all()
    return distinct._replace(data=codes if named else distinct.data[codes], missing=missing)


def _keys(words: Any, spelling: Spelling) -> Any:
    if len(words) >= _MANY and not words.null_count:
        if _mean_themselves(words, spelling):
            return words
        if matches(words, f"^({KEY_NUMBER.pattern})$").all():
            return Cells(view(words.cast(pa.int64())))
    return [None if word is None else key_of(word, spelling) for word in words.to_pylist()]


def _mean_themselves(words: Any, spelling: Spelling) -> bool:
    special = "|".join(map(re.escape, [*spelling.missing, *WORDS]))
    return matches(words, _SURELY_TEXT).all() and not matches(words, f"(?i)^({special})$").any()  # type: ignore[return-value]


def _from_text(words: Any, spelling: Spelling, holds: Holds) -> Any:
    """What distinct texts mean: as `Cells` if they are lists, and else as names.

    In a column of numbers, any brackets make a list.
    """
    numeric = holds == "numbers"
    spelling = spelling._replace(codes=not numeric)
    if len(words) < _MANY:
        texts = words.to_pylist()
        if not _BRACKET.search("".join(filter(None, texts))):
            return [None if text is None else value_of(text, spelling) for text in texts]
    if not numeric and _mean_themselves(words, spelling):
        return words

    import pyarrow.compute as pc

    if matches(words, _ANY_LIST if numeric else _NUMBER_LIST).any():
        items = pc.ascii_trim(pc.replace_substring(words, ",", " "), "[](){} ")
        return _read(pc.ascii_split_whitespace(items), Spelling(spelling.missing), "numbers")
    # Plain fractions can be many and all distinct, so Arrow converts those.
    plain = matches(words, rf"^-?\d{{1,15}}[{spelling.decimal}]\d+$")
    names = np.empty(len(words), object)
    names[plain] = view(pc.replace_substring(kept(words, plain), ",", ".").cast(pa.float64()))
    others = kept(words, ~plain).to_pylist()
    names[~plain] = [None if word is None else value_of(word, spelling) for word in others]
    return names.tolist()


def kept(array: Any, flags: Array) -> Any:
    """The flagged cells of an Arrow array."""
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return array.filter(pa.Array.from_buffers(pa.bool_(), len(flags), [None, bits]))
