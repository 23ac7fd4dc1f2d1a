"""What `help()` shows. An option is explained once, in the docstring of the class that adds it."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from streammetrics.batch.settings import Settings
from streammetrics.roles import ROLES

F = TypeVar("F", bound=Callable[..., Any])

SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
_ENTRY = re.compile(r"\n(\w+): (.*(?:\n    .*)*)")  # "name: text", and any indented lines.


def option_help(cls: type) -> dict[str, str]:
    """What a docstring says of each option."""
    return dict(_ENTRY.findall(inspect.cleandoc(cls.__doc__ or "")))


def explain_options(cls: Any, *others: type) -> None:
    """List all options in a class's docstring, in the words of its bases or of other classes."""
    known: dict[str, str] = {}
    for source in (*reversed(cls.__bases__), *others, cls):
        known |= option_help(source)
    names = [name for name in inspect.unwrap(cls.__init__).__code__.co_varnames if name in known]
    own, shared = (
        "\n".join(f"{name}: {known[name]}" for name in names if (name in SETTINGS) == is_setting)
        for is_setting in (False, True)
    )
    prose, prompt, examples = inspect.cleandoc(cls.__doc__ or "").partition(">>> ")
    prose = _ENTRY.sub(lambda entry: "" if entry[1] in names else entry[0], prose)
    paragraphs = (prose, own, shared, prompt + examples)
    cls.__doc__ = "\n\n".join(filter(None, map(str.strip, paragraphs)))


def shows_roles(method: F) -> F:
    """Name the roles in the signature of `(self, *batch, **columns)`, at no cost to a call."""
    signature = inspect.signature(method)
    self, batch, columns = (x.replace(annotation=x.empty) for x in signature.parameters.values())
    roles = (inspect.Parameter(role, batch.KEYWORD_ONLY, default=None) for role in ROLES)
    vars(method)["__signature__"] = signature.replace(parameters=[self, batch, *roles, columns])
    return method
