"""Frequency-weighted summaries of a column, such as ``mean(x)``."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import (
    Value,
    as_factor,
    as_numeric_column,
    convert_to_constant,
    convert_to_floats,
)
from glmkit.tables.columns import Labels, Level, as_labels, take

type TransformState = dict[str, Value]
# A function that fits the state to the training column, and a row-wise function of a column and that state.
type Transform = tuple[Callable[..., TransformState], Callable[..., Value]]


class Sample(ABC):
    """The finite values of a column with their frequency weights, in memory or in partitions."""

    @property
    @abstractmethod
    def size(self) -> float: ...

    @abstractmethod
    def range(self) -> tuple[float, float]: ...

    @abstractmethod
    def compute_sum(self, terms: Callable[[Floats], Floats]) -> Floats:
        """Return the weighted sum of ``terms(values)`` along its last axis."""

    @abstractmethod
    def select_between(self, low: float, high: float) -> Sample: ...

    @abstractmethod
    def list_distinct(self, count: int) -> Floats:
        """Return up to `count` distinct values, sorted."""

    @abstractmethod
    def get_order_statistics(self, ranks: Floats) -> Floats:
        """Return the order statistics with the given 0-based `ranks`."""

    def mean(self) -> float:
        return float(self.compute_sum(lambda x: x)) / self.size

    def variance(self, ddof: float = 1, center: float | None = None) -> float:
        origin = self.mean() if center is None else center
        return float(self.compute_sum(lambda x: (x - origin) ** 2)) / max(self.size - ddof, 1)

    def compute_standard_deviation(self, ddof: float = 1) -> float:
        return self.variance(ddof) ** 0.5

    def quantile(self, probs: Floats) -> Floats:
        """Interpolate linearly between order statistics, which is the default of both R and NumPy."""
        if not ((probs >= 0) & (probs <= 1)).all():
            raise GlmkitError("probabilities must lie between 0 and 1.")
        position = probs * (self.size - 1)
        ranks = np.array([np.floor(position), np.ceil(position)])
        below, above = self.get_order_statistics(ranks)
        return below + (position - ranks[0]) * (above - below)


class InMemorySample(Sample):
    """A sample in memory. If `counts` is None, each value has frequency 1."""

    def __init__(self, values: Floats, counts: Floats | None) -> None:
        self.values, self.counts = values, counts

    @classmethod
    def from_column(cls, column: Value, counts: Floats | None) -> InMemorySample:
        values = as_numeric_column(column)
        return cls(values, counts)._select(np.isfinite(values) & (True if counts is None else counts > 0))

    def _select(self, mask: Bools) -> InMemorySample:
        if mask.all():
            return self
        return InMemorySample(self.values[mask], None if self.counts is None else self.counts[mask])

    @property
    def size(self) -> float:
        return len(self.values) if self.counts is None else float(self.counts.sum())

    def range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def compute_sum(self, terms: Callable[[Floats], Floats]) -> Floats:
        values = terms(self.values)
        return (values if self.counts is None else values * self.counts).sum(axis=-1)

    def select_between(self, low: float, high: float) -> InMemorySample:
        return self._select((self.values >= low) & (self.values <= high))

    def list_distinct(self, count: int) -> Floats:
        distinct = np.unique(self.values[:1000])
        return (distinct if len(distinct) >= count else np.unique(self.values))[:count]

    def get_order_statistics(self, ranks: Floats) -> Floats:
        if self.counts is None:
            return np.sort(self.values)[ranks.astype(np.intp)]
        order = self.values.argsort()
        rows = self.counts[order].cumsum().searchsorted(ranks, side="right")
        return self.values[order.take(rows, mode="clip")]


def require_nonempty(sample: Sample) -> Sample:
    """Return `sample`, or raise if it is empty."""
    if not sample.size:
        raise GlmkitError("it has no finite values in the training rows.")
    return sample


class TrainingColumn:
    """All training rows of a transform's first argument, with their frequency weights."""

    def __init__(self, column: Value, counts: Floats | None) -> None:
        self.column, self.counts = column, counts

    def get_sample(self) -> Sample:
        return require_nonempty(InMemorySample.from_column(self.column, self.counts))

    def get_levels(self) -> tuple[Level, ...]:
        """Return the distinct values that have a positive count, as factor levels."""
        return as_labels(
            take(as_factor(self.column), None if self.counts is None else self.counts > 0)
        ).levels

    def get_declared_levels(self) -> tuple[Level, ...] | None:
        """Return a factor's levels, including unused ones, or None for a numeric column."""
        return self.column.levels if isinstance(self.column, Labels) else None


def _compute_quantile(x: Sample, probs: Value = (0, 0.25, 0.5, 0.75, 1)) -> Value:
    return convert_to_constant(x.quantile(convert_to_floats(probs)))


SUMMARIES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["mean", "np.mean"], Sample.mean),
    **dict.fromkeys(["median", "np.median"], lambda x: _compute_quantile(x, 0.5)),
    **dict.fromkeys(["quantile", "np.quantile"], _compute_quantile),
    **dict.fromkeys(["min", "np.min"], lambda x: x.range()[0]),
    **dict.fromkeys(["max", "np.max"], lambda x: x.range()[1]),
    **dict.fromkeys(["sum", "np.sum"], lambda x: float(x.compute_sum(lambda values: values))),
    "range": lambda x: x.range(),
    "IQR": lambda x: _compute_quantile(x, 0.75) - _compute_quantile(x, 0.25),
    "var": Sample.variance,
    "sd": Sample.compute_standard_deviation,
    "np.var": partial(Sample.variance, ddof=0),
    "np.std": partial(Sample.compute_standard_deviation, ddof=0),
}
