"""The evaluation of a count model: prediction errors and calibration."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from glmkit.classification.base_evaluation import CALIBRATION_LABELS, BaseEvaluation, Repetition
from glmkit.classification.metrics import Calibration
from glmkit.classification.sampling import Outcomes
from glmkit.classification.scoring import ScoredRows
from glmkit.report.render import Table


class CountEvaluation(BaseEvaluation):
    """The result of `evaluate` for a Poisson, quasi-Poisson or negative binomial model.

    Attributes
    ----------
    metrics : Series
        ``poisson_deviance`` (the mean, comparable across families), ``log_loss`` (under the model's own
        distribution; NaN without one), ``mae``, ``rmse``, ``observed_expected_ratio``,
        ``calibration_intercept`` and ``calibration_slope``.
    """

    _metric_labels: ClassVar = {
        "poisson_deviance": "Mean Poisson deviance",
        "log_loss": "Log loss",
        "mae": "Mean absolute error",
        "rmse": "Root mean squared error",
        "observed_expected_ratio": "Observed/expected",
        **CALIBRATION_LABELS,
    }

    def __init__(self, scored: Sequence[ScoredRows], alpha: float) -> None:
        super().__init__(scored[0], [_evaluate_counts(rows) for rows in scored], (), alpha)

    def tables(self) -> tuple[Table]:
        """The metrics, as a table that can be rendered in any format."""
        return (
            self._build_metric_table(self._describe_rows(), "Calibration is on the log scale.", "sandwich"),
        )


def _evaluate_counts(scored: ScoredRows) -> Repetition:
    [observed], [predicted], sample = scored.observed, scored.predicted, scored.build_sample()
    outcomes = Outcomes(observed, predicted, sample, is_binary=False)
    calibration = Calibration(outcomes)
    metrics = {
        "poisson_deviance": 2 * sample.compute_mean(special.kl_div(observed, predicted)),
        "log_loss": sample.compute_mean(scored.log_losses),
        "mae": sample.compute_mean(np.abs(observed - predicted)),
        "rmse": np.sqrt(sample.compute_mean((observed - predicted) ** 2)),
        "observed_expected_ratio": np.divide(sample.compute_mean(observed), sample.compute_mean(predicted)),
        "calibration_intercept": calibration.intercept,
        "calibration_slope": calibration.slope,
    }
    return Repetition(metrics, [outcomes], [calibration])
