"""The grammar of `--where` and `--check`: a name, an operator and a value."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_SYNONYMS = {"=": "==", "<>": "!=", "in": "==", "not in": "!=", "is": "==", "is not": "!="}
# Signs in quotes or brackets belong to the name, as in ndcg(k=10) or roc_auc[<18].
_NAME = r'"[^"]+"\s*|[^<>=!(\[]+(?:[(\[].*?[)\]][^<>=!(\[]*)?'
_SIGNS = re.compile(rf"({_NAME})(<>|[<>=!]=|[<>=])(.*)", re.DOTALL)
_WORDS = re.compile(
    r'("[^"]+"|[^"]+?)\s+(not in|is not|in|is)(?=[\s(\[])(.*)', re.DOTALL | re.IGNORECASE
)


class Comparison(NamedTuple):
    """`operator` is one of `OPERATORS`. What the name and the value mean is up to the caller."""

    name: str
    operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Comparison | None":
        """None if the text is no comparison.

        >>> Comparison.parse("ndcg(k=10) >= 0.5")
        Comparison(name='ndcg(k=10)', operator='>=', value='0.5')
        """
        text = text.strip()
        signs, words = _SIGNS.fullmatch(text), _WORDS.fullmatch(text)
        quoted = signs and words and re.search("['\"]", text[words.end(2) : signs.start(2)])
        if not (found := words if quoted else signs or words):
            return None
        name, sign, value = found[1].strip(), found[2].lower(), found[3].strip()
        return cls(name, _SYNONYMS.get(sign, sign), value) if value else None
