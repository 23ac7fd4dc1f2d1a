"""Intervals and paired tests for all slices of a wrapper, from resamples of its bags."""

import math
from array import array
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from streammetrics.compose.bags import resampled
from streammetrics.compose.keyed import KeyedState, Variant
from streammetrics.compose.samples import samples_of
from streammetrics.compose.slicing import Slicing
from streammetrics.core.estimates import estimate_of, has_order
from streammetrics.core.intervals import Estimate, Resamples, interval, paired_test
from streammetrics.core.metric import Metric
from streammetrics.core.results import flat, shaped_like, with_keys_of
from streammetrics.core.undefined import quietly
from streammetrics.kernels.compile import Array

_NUMBERS_AT_ONCE = 1 << 16


class Inference:
    """One metric's numbers in all slices with enough data, in a row, and how they scatter.

    Resamples are reduced to moments as they come, so memory does not grow with their number.
    """

    def __init__(
        self, metric: Metric, keyed_states: dict[Variant, KeyedState], plan: Slicing, *, units: bool
    ):
        self._metric, self._keyed_states, self._plan = metric, keyed_states, plan
        self._slices = keyed_states[0, False]
        self._ends: dict[tuple[float, bool], Any] = {}
        self._dicts: dict[int, Any] = {}  # By slot, the results whose keys may vary with the rows.
        self._sizes = np.zeros(max(len(self._slices.keys), 1), np.int64)  # Of each slot's part.
        with quietly():
            self._estimates = self._estimated(units)
            self._stops = np.cumsum(self._sizes)
            if self._sizes.any():
                self._scatters = self._scattered()

    def _estimated(self, units: bool) -> list[Estimate]:
        """For each model."""
        metric, slices, bagged = self._metric, self._slices, self._keyed_states[0, True]
        models = range(1 + self._plan.compared)
        keyed_states = [self._keyed_states[model, False] for model in models]
        twins = [keyed.routes(slices.keys).targets for keyed in keyed_states]
        fields = array("d")
        for slot, sample in samples_of(bagged, slices, metric._need, units=units):
            known = []
            for keyed, slots in zip(keyed_states, twins, strict=True):
                summaries = metric._summaries(keyed, slots[slot])
                assert summaries is not None
                self._ties = has_order(summaries)
                if isinstance(result := metric.formula(*summaries), Mapping):
                    result = with_keys_of(self._dicts.setdefault(slot, result), result)
                if estimate := estimate_of(metric, summaries, result, sample):
                    known.append(estimate)
            if len(known) == len(keyed_states) and len(known[0].value) == len(known[-1].value):
                self._sizes[slot] = len(known[0].value)
                fields.frombytes(np.array(known).transpose(2, 0, 1).tobytes())
        table = np.array(fields).reshape(-1, len(keyed_states), len(Estimate._fields))
        return [Estimate(*model) for model in table.transpose(1, 2, 0)]

    def _resampled(self, model: int) -> Iterator[Array]:
        """The numbers of each resample; NaN in slots that it leaves without rows."""
        metric, slices, plan = self._metric, self._slices, self._plan
        wanted, sizes = np.flatnonzero(self._sizes), self._sizes[self._sizes > 0]
        bagged = self._keyed_states[model, True]
        for state, copies in resampled(
            bagged, slices, metric._need, wanted, plan.resamples, plan.seed
        ):
            filled = state.storages[metric._settings].slot_rows > 0
            results = metric._evaluate_each(state, np.flatnonzero(filled))
            numbers = np.full(copies * sizes.sum(), math.nan)
            filled, expected = filled[: copies * len(sizes)], np.tile(sizes, copies)
            if self._dicts:
                likes = map(self._dicts.get, np.tile(wanted, copies)[filled].tolist())
                results = list(map(with_keys_of, likes, results))
            numbers[filled.repeat(expected)] = _in_a_row(results, expected[filled])
            yield from numbers.reshape(copies, -1)

    def _scattered(self) -> list[Any]:
        """For each model, and then for their difference."""
        centres = _with_difference([estimate.value for estimate in self._estimates])
        moments = list(map(Resamples, centres))
        models = list(map(self._resampled, range(len(self._estimates))))
        step = 1 + _NUMBERS_AT_ONCE // len(centres[0])
        for _ in range(0, self._plan.resamples, step):
            batches = _with_difference([np.array([*islice(rows, step)]) for rows in models])
            for resamples, numbers in zip(moments, batches, strict=True):
                resamples.add(numbers)
        return [resamples.scatter() for resamples in moments]

    def at(self, slot: int, result: Any, level: float, *, paired: bool) -> tuple[Any, ...]:
        """The ends of the first model's interval, each shaped like a result.

        If `paired`, those of the two models' difference, and its p-value.
        """
        if not self._sizes[slot]:
            return (shaped_like(result, flat(result) * math.nan),) * (2 + paired)
        if (level, paired) not in self._ends:
            models = list(zip(self._estimates, self._scatters, strict=False))
            with quietly():
                self._ends[level, paired] = (
                    paired_test(models, self._scatters[-1], level)
                    if paired
                    else interval(*models[0], level, ties=self._ties)
                )
        own = slice(self._stops[slot] - self._sizes[slot], self._stops[slot])
        return tuple(shaped_like(result, x[own]) for x in self._ends[level, paired])


def _with_difference(models: list[Array]) -> list[Array]:
    return [*models, models[0] - models[1]] if len(models) > 1 else models


def _in_a_row(results: list[Any], sizes: Array) -> Any:
    if not results or type(results[0]) is float:
        return results
    return np.concatenate([flat(result, size) for result, size in zip(results, sizes, strict=True)])
