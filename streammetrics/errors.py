"""Refusals, and messages that name keywords in Python and flags on the command line."""

from functools import cache
from string import Formatter
from typing import Any, LiteralString, Self

from streammetrics.roles import ROLE_FLAGS


class Message(str):
    """Text for Python, with its wording in `flags` and the `remedy` that it names.

    `+` and `*` keep those. An f-string does not, and gives plain text.
    """

    flags: str
    remedy: str | None

    def __new__(cls, text: str, flags: str | None = None, remedy: str | None = None) -> Self:
        self = super().__new__(cls, text)
        if isinstance(text, Message):
            flags, remedy = flags or text.flags, remedy or text.remedy
        self.flags, self.remedy = flags or str(text), remedy
        return self

    def __add__(self, other: str) -> "Message":
        other = Message(other)
        return Message(f"{self}{other}", self.flags + other.flags, other.remedy or self.remedy)

    def __radd__(self, other: str) -> "Message":
        return Message(other) + self

    def __mul__(self, times: Any) -> "Message":
        return Message(str(self) * times, self.flags * times, self.remedy if times else None)

    def cut(self, most: int) -> "Message":
        text, flags = (x if len(x) <= most else f"{x[: most - 3]}..." for x in (self, self.flags))
        return Message(text, flags, self.remedy)


def worded(template: LiteralString, *data: Any) -> Message:
    """Fill each `{}` with data, which stays as it is. Any other field is a role or a keyword.

    >>> worded('{y_true} has {}; set {decimal=","} or {labels=}', "tz=").flags
    '--true has tz=; set --decimal , or --labels'
    """
    message, *pieces = _between_data(template)
    for value, piece in zip(data, pieces, strict=True):
        message += Message(value) + piece
    return message


@cache
def _between_data(template: str) -> list[Message]:
    pieces = [Message("")]
    for text, field, *_ in Formatter().parse(template):
        pieces[-1] += text + keyword(field) if field else text
        if field == "":
            pieces.append(Message(""))
    return pieces


def keyword(written: str) -> Message:
    """A role or an option, as in `tz`, `tz=` or `tz="UTC"`, with its flag."""
    name, _, value = written.partition("=")
    flag = ROLE_FLAGS.get(name) or "--" + {"size": "window"}.get(name, name.replace("_", "-"))
    return Message(written, flag if value in ("", "True") else flag + " " + value.strip('"'))


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def role_name(role: str) -> Message:
    return Message(role, ROLE_FLAGS.get(role))


def advised(problem: str, remedy: str) -> Message:
    return Message(problem) + "; " + Message(remedy, remedy=str(remedy))


def message_of(error: object) -> Message:
    """Its text. A warning keeps the wording that it was given."""
    given = error.args[0] if isinstance(error, Warning) and error.args else str(error)
    return error.message if isinstance(error, InputError) else Message(given)


class InputError(ValueError):
    """A batch or a file was refused. A field is None where it does not apply.

    column: the role at fault or, in a file or a table, the name of its column.
    row: the position of the first bad row, from 0; in a file, its line or row as in the message.
    remedy: what to do about it.
    """

    def __init__(
        self, problem: str, remedy: str = "", column: Any = None, row: int | None = None
    ) -> None:
        super().__init__(advised(problem, remedy) if remedy else problem)
        self.column, self.row = column, row

    @classmethod
    def about(cls, role: str, problem: str, remedy: str = "") -> Self:
        """The refusal of a whole column, whose `problem` reads on from its name."""
        return cls(role_name(role) + " " + problem, remedy, role)

    @classmethod
    def at(cls, place: str, error: BaseException) -> Self:
        """Another error with its fields, and with the `place` where it arose."""
        fields = (error.column, error.row) if isinstance(error, InputError) else ()
        return cls(f"{place}: " + message_of(error).cut(1000), "", *fields)

    @property
    def message(self) -> Message:
        return Message(self.args[0])

    @property
    def remedy(self) -> str | None:
        return self.message.remedy

    def __str__(self) -> str:
        return str(self.message)
