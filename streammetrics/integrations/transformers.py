"""Evaluate in Hugging Face's `Trainer` without gathering all logits."""

import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from streammetrics.batch.tensors import is_tensor
from streammetrics.compose.access import members_of
from streammetrics.core.access import empty_like, settings_of, signature_of, storages_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.execute.mistakes import PADDING
from streammetrics.metrics import Perplexity
from streammetrics.roles import PREDICTIONS, Y_LOGIT, Y_PRED

__all__ = ["compute_metrics"]

_STATE_SHIFT = (
    "pass shift=True for a causal language model, which scores each position against the next "
    "label, or shift=False if outputs and labels line up already"
)
_PICK_OUTPUT = "return just the one to score from the Trainer's preprocess_logits_for_metrics"


def compute_metrics(
    metric: Accumulator, *, shift: bool | None = None, role: str | None = None
) -> Callable[..., dict[str, float]]:
    """A `compute_metrics` for a `Trainer` whose arguments have `batch_eval_metrics=True`.

    Labels of -100 do not count.

    shift: whether to score each position against the next label, as a causal language model's
        loss does. It must be stated for such a model, and for `Perplexity`.
    role: what the outputs are (`y_logit`, `y_score` or `y_pred`), once
        `preprocess_logits_for_metrics` has changed them. By default floats are logits, if the
        metric takes those, and anything else is a prediction.
    """
    running = empty_like(metric)
    roles = sorted(signature_of(running).roles & {*PREDICTIONS})
    if role is not None and role not in roles:
        raise ValueError(f"role must be one of {', '.join(roles)} for this metric, not {role!r}")
    if shift is None and any(isinstance(x, Perplexity) for x in members_of(running).values()):
        raise ValueError(f"Perplexity needs shift to be stated; {_STATE_SHIFT}")
    unfinished: _Evaluation | None = None

    def compute(batch: Any, compute_result: bool | None = None) -> dict[str, float]:
        nonlocal unfinished
        if compute_result is None:
            raise ValueError("set batch_eval_metrics=True in the TrainingArguments")
        evaluation, unfinished, call = unfinished, None, _trainers_call()
        if evaluation is None or evaluation.call is not call:
            evaluation = _Evaluation(running.reset(), shift, role, call)
        evaluation.update(batch.predictions, batch.label_ids)
        if compute_result:
            return evaluation.result()
        unfinished = evaluation
        return {}

    return compute


def _trainers_call() -> FrameType | None:
    """The running call of a trainer's `evaluate` or `predict`.

    A trainer hands over bare tensors, and has no hook for the start of an evaluation. Only its call
    tells a new evaluation from one that was interrupted, and generated tokens from predicted ones.
    """
    kind = getattr(sys.modules.get("transformers.trainer"), "Trainer", ())
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        named = frame.f_code.co_name in ("evaluate", "predict")
        if named and isinstance(frame.f_locals.get("self"), kind):
            return frame
    return None


class _Evaluation:
    """One pass over a data set."""

    def __init__(
        self, metric: Accumulator, shift: bool | None, role: str | None, call: FrameType | None
    ) -> None:
        self.metric, self.shift, self.role, self.call = metric, shift, role, call
        self.settings = settings_of(metric)
        self.whole = any(x.settings.of_sequences for x in storages_of(metric))  # Rows stay whole.
        self.takes_logits = Y_LOGIT in signature_of(metric).roles
        self.position: int | None = None  # Among several outputs, that of the one to score.
        self.like_probabilities: bool | None = None  # Of the outputs that were taken for logits.
        trainer = call.f_locals["self"] if call else None
        model = getattr(trainer, "model", None)
        self.config = getattr(model, "config", None)
        if trainer and getattr(trainer.args, "predict_with_generate", False):
            raise ValueError(
                "generated tokens do not line up with the labels; set predict_with_generate=False "
                "to score the model's logits, or decode them in a compute_metrics of your own"
            )
        if getattr(self.config, "is_encoder_decoder", False):
            if shift:
                raise ValueError("an encoder-decoder model shifts its own inputs; pass shift=False")
        elif shift is None and getattr(model, "can_generate", bool)():
            raise ValueError(f"{type(model).__name__} needs shift to be stated; {_STATE_SHIFT}")

    def update(self, outputs: Any, labels: Any) -> None:
        if isinstance(labels, tuple | list) and len(labels) == 1:
            (labels,) = labels
        if not is_tensor(labels):
            raise ValueError(
                f"the labels are a {type(labels).__name__}, and a metric takes one tensor; name "
                f"just one in label_names of the TrainingArguments, and {_PICK_OUTPUT}"
            )
        if not is_tensor(outputs):
            outputs = [*outputs.values()] if hasattr(outputs, "values") else outputs
            if self.position is None:
                self.position = self._choose(outputs, labels)
            outputs = outputs[self.position]
        if self.shift:
            outputs, labels = self._shifted(outputs, labels)
        logits = self.takes_logits and outputs.is_floating_point()
        role = self.role or (Y_LOGIT if logits else Y_PRED)
        if logits and not self.role and self.like_probabilities is not False:
            inside = ((outputs >= 0) & (outputs <= 1)) | (outputs == PADDING)
            self.like_probabilities = bool(inside.all())
        # To a regression, -100.0 is a value like any other.
        mask = labels != PADDING if self.takes_logits or not labels.is_floating_point() else None
        if (
            mask is not None
            and labels.shape == outputs.shape
            and labels.ndim > 1
            and not self.whole
        ):
            if role == "y_pred" and not self.settings.multilabel:
                outputs, labels, mask = outputs.flatten(), labels.flatten(), mask.flatten()
            else:
                mask = mask.all(dim=-1)
        self.metric.update(y_true=labels, **{role: outputs}, mask=mask)

    def result(self) -> dict[str, float]:
        if self.like_probabilities:
            raise ValueError(
                'all outputs lie in [0, 1], which is unlike logits; pass role="y_score" if they '
                'are probabilities, role="y_pred" if they are labels, or else role="y_logit"'
            )
        return self.metric.scalars()

    def _shifted(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        if labels.ndim < 2 or outputs.shape[:2] != labels.shape[:2]:
            raise ValueError(
                "shift=True needs an output and a label for each position; got outputs of shape "
                f"{tuple(outputs.shape)} and labels of shape {tuple(labels.shape)}"
            )
        return outputs[:, :-1], labels[:, 1:]

    def _choose(self, outputs: Sequence[Any], labels: Any) -> int:
        """The one output that fits the labels, among auxiliary losses and hidden states."""
        classes = {getattr(self.config, name, None) for name in ("num_labels", "vocab_size")}
        axis, fitting, sized = self.settings.class_axis, [], []
        for position, output in enumerate(outputs):
            if not is_tensor(output) or not output.ndim:
                continue
            rows = list(output.shape)
            width = rows.pop(axis if -output.ndim <= axis < output.ndim else -1)
            scored = rows == list(labels.shape) and (self.takes_logits or width == 1)
            if scored or output.shape == labels.shape:
                fitting.append(position)
                sized += [position] * (width in classes and output.ndim > 1)
        for found in (fitting, sized):
            if len(found) == 1:
                return found[0]
        shapes = [tuple(x.shape) if is_tensor(x) else type(x).__name__ for x in outputs]
        raise ValueError(
            f"{len(fitting)} of the outputs {shapes} fit labels of shape {tuple(labels.shape)}; "
            + _PICK_OUTPUT
        )
