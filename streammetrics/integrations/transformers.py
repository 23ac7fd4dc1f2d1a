"""Evaluate in Hugging Face's `Trainer` without gathering all logits."""

from collections.abc import Callable
from typing import Any

from streammetrics.core.accumulator import Accumulator
from streammetrics.core.results import scalars

__all__ = ["compute_metrics"]

_PADDING = -100


def compute_metrics(metric: Accumulator, *, shift: bool = False) -> Callable[..., dict[str, float]]:
    """A `compute_metrics` for a `Trainer` whose arguments have `batch_eval_metrics=True`.

    Labels of -100 do not count. With `shift`, each position is scored against the next label, as
    a causal language model's loss is.
    """
    running = metric._empty()
    takes_logits = "y_logit" in running._state.signature.roles

    def compute(batch: Any, compute_result: bool | None = None) -> dict[str, float]:
        if compute_result is None:
            raise ValueError("set batch_eval_metrics=True in the TrainingArguments")
        outputs, labels = batch.predictions, batch.label_ids
        outputs = outputs[0] if isinstance(outputs, tuple | list) else outputs
        if shift:
            outputs, labels = outputs[:, :-1], labels[:, 1:]
        # `preprocess_logits_for_metrics` may already have turned logits into labels.
        role = "y_logit" if takes_logits and outputs.is_floating_point() else "y_pred"
        mask = None if labels.is_floating_point() else labels != _PADDING
        if mask is not None and labels.shape == outputs.shape and labels.ndim > 1:
            if role == "y_pred" and not running._needs()[0].settings.multilabel:
                outputs, labels, mask = outputs.flatten(), labels.flatten(), mask.flatten()
            else:
                mask = mask.all(dim=-1)
        failed = True
        try:
            running.update(y_true=labels, **{role: outputs}, mask=mask)
            result, failed = scalars(running.tidy()) if compute_result else {}, False
        finally:
            if compute_result or failed:
                running.reset()
        return result

    return compute
