"""Remedies for the habits that users bring from torchmetrics, Lightning and Keras."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

_CLASSES = "leave it out, as the classes come from the data; labels= can list them"
_OPTIONS = {
    "task": 'leave it out; pass average="macro" or the like to average several classes, and '
    "multilabel=True for several labels a row",
    "num_classes": _CLASSES,
    "num_labels": "pass multilabel=True, and the labels are counted from the data",
    "num_outputs": "leave it out, as the outputs are counted from the data",
    "top_k": "use TopKAccuracy(k=), or k= in a ranking metric",
    "thresholds": "leave it out, as memory is bounded without a grid of thresholds",
    "validate_args": "leave it out, as every batch is checked while it is read",
    "squared": "use MSE or RMSE",
}
_OTHERS = {"MetricCollection": "Collection", "BootStrapper": "Bootstrap"}


def counterpart(name: str, public: Mapping[str, Any]) -> str:
    """The words to add to the refusal of a name that torchmetrics or scikit-learn has, if any."""
    bare = re.sub("^(Binary|Multiclass|Multilabel)", "", name)
    found = [
        key
        for key, kind in sorted(public.items())
        if key.lower() == bare.lower()
        or key == _OTHERS.get(name)
        or getattr(kind, "torchmetrics", None) in (name, bare)
        or name in getattr(kind, "sklearn", ())
    ]
    return f"; use {' or '.join(found)}" if found else ""


def explaining_options(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that says what takes the place of an option of torchmetrics."""

    @functools.wraps(init)
    def checked(self: Any, /, *values: Any, **options: Any) -> None:
        foreign = [x for x in options if x in _OPTIONS and x not in self.__dataclass_fields__]
        if foreign:
            remedies = (f"has no option {name}=: {_OPTIONS[name]}" for name in foreign)
            raise TypeError(f"{type(self).__name__} " + ". It ".join(remedies))
        init(self, *values, **options)

    return checked


def refuse_keras() -> None:
    """Keras takes any callable for a metric, and reports the mean of what it gives."""
    frame = inspect.currentframe()
    caller = frame and frame.f_back and frame.f_back.f_back
    if caller and caller.f_globals.get("__name__", "").startswith(("keras.", "tf_keras.")):
        raise TypeError(
            "Keras would average this metric's values over the batches, which is not its value on "
            "all rows; take it out of compile(), and in a callback update it with each batch's "
            "model.predict_on_batch(x), and then call compute()"
        )


def refuse_logging() -> None:
    """`LightningModule.log` takes an object apart or prints it, and then names no remedy."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "log" and re.match(r".*lightning.*\.core\.module$", module):
            raise ValueError(
                "self.log takes only numbers and torchmetrics' metrics; wrap this one in "
                "streammetrics.integrations.torchmetrics.TorchMetric, which takes (preds, target), "
                "or give it to the EpochMetrics callback"
            )
