"""The options that settle what a file's own content leaves open."""

from dataclasses import dataclass
from typing import Literal

from streammetrics.errors import InputError, keyword, worded

_CHOICES = {
    "decimal": (".", ","),
    "totals": ("skip", "keep"),
    "repeated_headers": ("skip", "keep"),
    "json_layout": ("lines", "document"),
}


@dataclass(frozen=True)
class Dialect:
    """How files are written. Each field is a flag of `replay` and a keyword of `accumulate`."""

    text_keys: bool = False
    separator: str | None = None
    header_line: int | None = None
    no_header: bool = False
    row_names: bool = False
    decimal: Literal[".", ","] | None = None
    backslash_escapes: bool = False
    totals: Literal["skip", "keep"] | None = None
    repeated_headers: Literal["skip", "keep"] | None = None
    json_layout: Literal["lines", "document"] | None = None

    def __post_init__(self) -> None:
        for name, (one, other) in _CHOICES.items():
            if getattr(self, name) not in (None, one, other):
                raise InputError(keyword(f"{name}=") + f" takes {one!r} or {other!r}")
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if (x := self.separator) is not None and (len(x.encode()) != 1 or x in '"\0\r\n'):
            raise InputError(worded("{separator=} takes one ASCII character, or 'tab'"))
        if self.header_line is not None and (self.no_header or self.header_line < 1):
            raise InputError(
                worded("{header_line=} counts from 1, and does not go with {no_header=True}")
            )
