"""What the evaluations of classifiers and of count models share: intervals, calibration and printing."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from glmkit._typing import Floats
from glmkit.classification import plots
from glmkit.classification.calibration_curves import (
    compute_binned_curve,
    compute_quantiles,
    compute_smooth_curve,
)
from glmkit.classification.metrics import Calibration
from glmkit.classification.sampling import Outcomes, Sample
from glmkit.classification.scoring import IN_SAMPLE, ScoredRows
from glmkit.design.threads import configure_numerics
from glmkit.report.render import Row, Table
from glmkit.validation import check_count

CALIBRATION_LABELS = {
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}


class Repetition(NamedTuple):
    """The results for one set of predictions. The lists have one entry per reported class."""

    metrics: dict[str, float]
    outcomes: list[Outcomes]
    calibrations: list[Calibration]


class BaseEvaluation(ABC):
    """The result of `evaluate`. Printing it gives the report.

    Attributes
    ----------
    metrics : Series
        The scores, averaged over the repetitions of cross-validation. An undefined score is NaN.
    by_repeat : DataFrame
        The scores of each repetition.
    source : str
        ``"in-sample"``, ``"new data"``, or such as ``"5-fold cross-validation"``.
    """

    _metric_labels: ClassVar[dict[str, str]]

    def __init__(
        self, scored: ScoredRows, repetitions: Sequence[Repetition], labels: Sequence[Hashable], alpha: float
    ) -> None:
        self.source, self._incomplete_count = scored.source, scored.incomplete_count
        self._aliased_count = scored.aliased_count
        self._repetitions, self._labels, self._alpha = repetitions, labels, alpha
        self.by_repeat = pd.DataFrame([repetition.metrics for repetition in repetitions]).rename_axis(
            "repeat"
        )
        self.metrics = self.by_repeat.mean(skipna=False)

    @property
    def in_sample(self) -> bool:
        """Whether the scored rows are the training rows, which makes the scores optimistic."""
        return self.source == IN_SAMPLE

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The ``estimate``, ``std_error``, ``conf_low`` and ``conf_high`` of each calibration coefficient.

        With three or more classes, the rows are (class, coefficient).
        """
        calibrations = [repetition.calibrations for repetition in self._repetitions]
        estimates = np.mean([[(c.intercept, c.slope) for c in row] for row in calibrations], axis=0).ravel()
        # Repetitions score the same rows, so averaging them does not reduce the sampling error.
        errors = np.sqrt([[c.compute_variances() for c in row] for row in calibrations]).mean(axis=0).ravel()
        margins, names = self._sample.compute_critical_value(self._alpha) * errors, list(CALIBRATION_LABELS)
        index = (
            pd.MultiIndex.from_product([self._labels, names]) if len(self._labels) > 1 else pd.Index(names)
        )
        bounds = {"conf_low": estimates - margins, "conf_high": estimates + margins}
        return pd.DataFrame({"estimate": estimates, "std_error": errors, **bounds}, index)

    def calibration_curve(self, bins: int = 10) -> pd.DataFrame:
        """The mean ``predicted`` and ``observed`` values, in ``bins`` bins of about equal ``count``."""
        check_count("bins", bins)
        return self._stack_curves(compute_binned_curve(outcomes, bins) for outcomes in self._pooled_outcomes)

    def smooth_calibration_curve(self) -> pd.DataFrame:
        """The loess ``observed`` at percentiles of ``predicted``, with ``conf_low`` and ``conf_high``."""
        curves = []
        for index, pooled in enumerate(self._pooled_outcomes):
            grid = np.unique(compute_quantiles(pooled, np.linspace(0, 1, 101)))
            with configure_numerics():
                values = [
                    compute_smooth_curve(r.outcomes[index], grid, self._alpha) for r in self._repetitions
                ]
            observed, low, high = np.mean(values, axis=0)
            curves.append({"predicted": grid, "observed": observed, "conf_low": low, "conf_high": high})
        return self._stack_curves(curves)

    def plot_calibration(self, bins: int = 10, ax: Axes | None = None) -> Axes:
        """Draw the smooth calibration curve, its interval, grouped means and a histogram of predictions.

        Parameters
        ----------
        bins : int
            The number of groups.
        ax : Axes, optional
            By default, new axes.

        Returns
        -------
        Axes
        """
        names = {"auc": "AUC", "calibration_intercept": "Intercept", "calibration_slope": "Slope"}
        lines = [
            f"{label} {self._format_metric(key, 2)}" for key, label in names.items() if key in self.metrics
        ]
        curves = self.calibration_curve(bins), self.smooth_calibration_curve()
        title = f"Calibration ({self.source})"
        return plots.draw_calibration(
            *curves, self._pooled_outcomes, title, "\n".join(lines), self._confidence, ax
        )

    @abstractmethod
    def tables(self) -> tuple[Table, ...]:
        """The report, as tables that can be rendered in any format."""

    @property
    def _sample(self) -> Sample:
        return self._repetitions[0].outcomes[0].sample

    @property
    def _confidence(self) -> str:
        return f"{100 * (1 - self._alpha):g}%"

    @cached_property
    def _pooled_outcomes(self) -> list[Outcomes]:
        """Each class's outcomes in all repetitions, with the weight of one. For point estimates only."""
        pooled = []
        for parts in zip(*(repetition.outcomes for repetition in self._repetitions)):
            fields = zip(*((part.observed, part.predicted, part.sample.weights) for part in parts))
            observed, predicted, weights = map(np.concatenate, fields)
            weights = weights / len(parts)
            sample = Sample(weights, weights, np.empty((0, len(weights)), np.intp), False)
            pooled.append(Outcomes(observed, predicted, sample, parts[0].is_binary))
        return pooled

    def _stack_curves(self, curves: Iterable[Mapping[str, Floats]]) -> pd.DataFrame:
        frames = [
            pd.DataFrame({name: pd.Series(values) for name, values in curve.items()}) for curve in curves
        ]
        for frame, label in zip(frames, self._labels):
            frame.insert(0, "class", pd.Series([label] * len(frame)))
        return pd.concat(frames, ignore_index=True)

    def _format_metric(self, name: str, digits: int = 3) -> str:
        values = [self.metrics[name]]
        if f"{name}_low" in self.metrics:
            values += [self.metrics[f"{name}_low"], self.metrics[f"{name}_high"]]
        elif name in CALIBRATION_LABELS and len(self._labels) <= 1:
            values += [self.intervals["conf_low"][name], self.intervals["conf_high"][name]]
        estimate, *bounds = (format_score(value, digits) for value in values)
        return f"{estimate} ({' to '.join(bounds)})" if bounds and not np.isnan(values[0]) else estimate

    def _describe_rows(self) -> str:
        return f"{format_count(self._sample.repeat_counts.sum())} observations, {self.source}"

    def _build_metric_table(self, title: str, footnote: str, default_method: str) -> Table:
        method = default_method
        if counts := self._sample.cluster_counts:
            method = f"cluster jackknife, {' and '.join(f'{count:,}' for count in counts)} clusters"
        elif self._sample.has_sampling_weights:
            method = "sandwich, for weighted rows"
        footnotes = [footnote, f"{self._confidence} intervals: {method}."]
        if self._incomplete_count:
            footnotes.append(f"Rows omitted for missing values: {self._incomplete_count:,}.")
        if self._aliased_count:
            scope = " in the first repeat" * (len(self._repetitions) > 1)
            footnotes.append(
                f"Held-out rows whose level or column is not estimable in their training fold{scope}: "
                f"{self._aliased_count:,}. They are scored by that fold's model without the column."
            )
        if len(self._repetitions) > 1:
            footnotes.append(f"Means over {len(self._repetitions)} repeats.")
        if self.in_sample:
            footnotes.append("In-sample scores flatter the model. Pass new data, or cv=5.")
        rows = [Row([label, self._format_metric(name)]) for name, label in self._metric_labels.items()]
        return Table(["Measure", "Value"], rows, title=title, footnotes=footnotes)

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text().rstrip() for table in self.tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.to_html() for table in self.tables())


def format_score(value: float, digits: int = 3) -> str:
    return "undefined" if np.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}"


def format_count(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00")
