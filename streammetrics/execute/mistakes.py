"""The usual causes behind a refusal. A check sees only the symptom, such as a shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import to_column
from streammetrics.batch.domains import BadRows
from streammetrics.core.state import State, Storage
from streammetrics.core.undefined import undefined
from streammetrics.errors import InputError, Message, advised
from streammetrics.roles import PREDICTIONS, Y_PRED, Y_TRUE

PADDING = -100  # The target that torch's losses pass over.
_IGNORE = Message(
    f"if {PADDING} is padding, set ignore_index={PADDING}",
    f"if {PADDING} is padding, use --set ignore_index={PADDING}",
)
SWAP = Message(
    "the truth comes first, as in scikit-learn: update(target, preds)",
    "give the labels to --true, and the scores to --score",
)
_OF_SCORES = (
    "pass probabilities as y_score=, or logits as y_logit=; where they can only come in order, as "
    "from XGBoost, set threshold=0.5"
)


def with_cause(error: InputError, given: Mapping[str, Any], state: State) -> InputError:
    """A refusal with the remedy of its likely cause, or as it is."""
    storage = next(iter(state.storages.values()))
    role = next((x for x in PREDICTIONS if x in given), None)
    if role is None or Y_TRUE not in given or not _takes_classes(storage):
        return error
    if isinstance(error, BadRows):
        problem = error.problem.partition("; ")[0]
        if error.missing or not error.skippable:
            return error
        if str(PADDING) in (str(error.value).removesuffix(".0"), *problem.replace(",", "").split()):
            remedy = _IGNORE if storage.settings.ignore_index is None else None
        elif error.role == Y_PRED and _is_fraction(error.value) and _thresholds(storage):
            remedy = Message(_OF_SCORES, error.message.flags.partition("; ")[2])
        else:
            swapped = error.role == Y_TRUE and _is_fraction(error.value)
            remedy = SWAP if swapped and _are_swapped(given[Y_TRUE], given[role]) else None
        if remedy is None:
            return error
        return BadRows(
            error.role, error.rows, error.value, advised(problem, remedy), inner=error.inner
        )
    truth, scores = (to_column(x, given[x]).data.shape for x in (Y_TRUE, role))
    if len(truth) > len(scores) and _are_swapped(given[Y_TRUE], given[role]):
        return InputError.about(Y_TRUE, f"has shape {truth}, and holds scores", SWAP)
    return error


def _takes_classes(storage: Storage) -> bool:
    domains = (statistic.inputs.get(Y_TRUE) for statistic in storage.stores)
    return any(domain and domain.labels for domain in domains)


def _thresholds(storage: Storage) -> bool:
    return all(hasattr(statistic, "threshold") for statistic in storage.stores)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and not value.is_integer()


def _are_swapped(truth: Any, predictions: Any) -> bool:
    """Whether the truth has fractions, and the predictions have none."""
    first, second = (
        isinstance(x, np.ndarray) and x.dtype.kind == "f" and bool((np.floor(x) < x).any())
        for x in (to_column("", column).data for column in (truth, predictions))
    )
    return first and not second


def note_padding(state: State) -> None:
    """Have a result warn if padding seems to be among its classes. No check can refuse that."""
    for storage in state.storages.values():
        classes = storage.seen.classes
        lowest = classes.window[0] == PADDING and storage.settings.labels is None
        if lowest and np.count_nonzero(classes.codes < 0) == 1:
            undefined(f"{PADDING} counts as a class; " + _IGNORE)
