"""`evaluate`, and its report for a classifier: decisions, discrimination and calibration."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from glmkit._extras import require
from glmkit._typing import Floats, Ints
from glmkit.classification import plots
from glmkit.classification.base_evaluation import CALIBRATION_LABELS, BaseEvaluation, Repetition, format_count
from glmkit.classification.count_evaluation import CountEvaluation
from glmkit.classification.decisions import Costs, select_classes
from glmkit.classification.metrics import Calibration, compute_auc, compute_net_benefit
from glmkit.classification.responses import get_classes
from glmkit.classification.sampling import Sample
from glmkit.classification.scoring import RowValues, ScoredRows, score_rows
from glmkit.design.threads import configure_numerics, map_in_threads
from glmkit.errors import GlmkitError, warn
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.option_columns import get_option_columns
from glmkit.report.render import Row, Span, Table


def evaluate(
    fit: BaseFit,
    data: Any = None,
    y: RowValues = None,
    *,
    threshold: float | None = None,
    costs: Costs = None,
    cv: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    alpha: float = 0.05,
    weights: RowValues = None,
    offset: RowValues = None,
    cluster: RowValues = None,
) -> Evaluation | CountEvaluation:
    """Score the predictions of a classifier or of a count model.

    Parameters
    ----------
    data : table or array, optional
        Rows with known outcomes; those with missing values are omitted. By default, the training rows.
    y : array or Series, optional
        Their outcomes, for a fit to arrays, in any form that `glm_arrays` takes.
    threshold, costs : optional
        The decision rule of a classifier, as in `classify`.
    cv : int, optional
        The number of folds. Each training row is predicted by a refit without its fold. Folds are
        stratified, or keep clusters whole if the fit has any.
    repeats : int
        The number of repetitions of cross-validation, with the seeds ``seed``, ``seed + 1``, and so on.
    seed : int
        The seed of the assignment to folds.
    alpha : float
        One minus the coverage of the intervals.
    weights : str, Series or array, optional
        The weights of ``data``: repeats if all are whole numbers, and otherwise sampling weights. By
        default, the columns that the fit's weights named.
    offset : str, Series or array, optional
        As in `predict`.
    cluster : str, Series, array or a list of two, optional
        The clusters of ``data``. By default, the columns that the fit's ``cluster`` or its survey's ``psu``
        named.

    Returns
    -------
    Evaluation or CountEvaluation
    """
    fit.model.metadata.check_unconditional("evaluate()")
    check_alpha(alpha)
    is_count_model = fit.family.predicts_counts
    if not is_count_model and not fit.family.predicts_labels:
        raise GlmkitError(
            f"evaluate scores predicted classes or counts, and a {fit.family.name} model predicts neither. "
            "Use r_squared() or residuals()."
        )
    if is_count_model and (threshold is not None or costs is not None):
        raise GlmkitError(
            f"threshold= and costs= select classes, which a {fit.family.name} model lacks. Omit them."
        )
    scored = score_rows(
        fit, data, y, weights=weights, offset=offset, cv=cv, seed=seed, repeats=repeats, cluster=cluster
    )
    if "replicates" in get_option_columns(fit) and not len(scored[0].clusters):
        warn("Replicate weights do not identify PSUs, so the intervals and folds assume independent rows.")
    elif get_option_columns(fit).keys() & {"cluster", "psu"} and not len(scored[0].clusters):
        warn(
            "The fit has clusters and data has none, so the intervals assume independent rows. Pass cluster=."
        )
    with configure_numerics():
        if is_count_model:
            return CountEvaluation(scored, alpha)
        return Evaluation(scored, get_classes(fit), threshold, costs, alpha)


class Evaluation(BaseEvaluation):
    """The result of `evaluate` for a classifier. Printing it gives the report.

    Attributes
    ----------
    metrics : Series
        ``accuracy``, ``precision``, ``recall``, ``specificity``, ``f1``, ``log_loss``, ``brier``, ``auc``
        with its bounds ``auc_low`` and ``auc_high``, ``calibration_intercept`` and ``calibration_slope``.
        They are the event's or, with three or more classes, means over the classes for which they are
        defined. An undefined metric is NaN.
    by_class : DataFrame
        The same for each class against the rest.
    confusion : DataFrame
        True classes by predicted ones.
    """

    _metric_labels: ClassVar = {
        "accuracy": "Accuracy",
        "precision": "Precision",
        "recall": "Recall",
        "specificity": "Specificity",
        "f1": "F1",
        "log_loss": "Log loss",
        "brier": "Brier score",
        "auc": "AUC",
        **CALIBRATION_LABELS,
    }

    def __init__(
        self,
        scored: Sequence[ScoredRows],
        classes: tuple[Hashable, ...],
        threshold: float | None,
        costs: Costs,
        alpha: float,
    ) -> None:
        self._classes, labels = classes, pd.Index(classes)
        self._rule = "most probable class" if costs is None else "lowest expected cost"
        confusions = [
            _build_confusion_matrix(rows, select_classes(rows.predicted, classes, threshold, costs))
            for rows in scored
        ]
        if threshold is not None:
            self._rule = f"threshold {threshold:.3g}"
        repetitions, by_class = zip(*(_evaluate_classes(*pair, alpha) for pair in zip(scored, confusions)))
        reported = labels[len(classes) - len(by_class[0]) :].rename("class")
        super().__init__(scored[0], repetitions, list(reported), alpha)
        self.by_class = pd.DataFrame(np.mean(by_class, axis=0), reported, by_class[0].columns)
        confusion = np.mean(confusions, axis=0)
        if np.allclose(confusion, np.rint(confusion), 1e-12, 0):
            confusion = np.rint(confusion).astype(int)
        self.confusion = pd.DataFrame(confusion, labels.rename("true"), labels.rename("predicted"))

    def roc_curve(self) -> pd.DataFrame:
        """The ``false_positive_rate`` and the ``recall`` at each ``threshold``. This needs scikit-learn."""
        return self._compute_curves("roc_curve", ["false_positive_rate", "recall", "threshold"])

    def precision_recall_curve(self) -> pd.DataFrame:
        """The ``precision`` and the ``recall`` at each ``threshold``. This needs scikit-learn."""
        return self._compute_curves("precision_recall_curve", ["precision", "recall", "threshold"])

    def _compute_curves(self, function_name: str, columns: list[str]) -> pd.DataFrame:
        function = getattr(require("sklearn.metrics", "sklearn"), function_name)
        return self._stack_curves(
            dict(zip(columns, function(observed, predicted, sample_weight=sample.weights)))
            for observed, predicted, sample, _ in self._pooled_outcomes
        )

    def decision_curve(self, thresholds: ArrayLike | None = None) -> pd.DataFrame:
        """Compute the net benefit of treating the rows whose risk is at least each threshold.

        Parameters
        ----------
        thresholds : array, optional
            Probabilities from 0 up to but excluding 1. By default, 100 from 0 to just above the highest risk.

        Returns
        -------
        DataFrame
            ``threshold``, the model's ``net_benefit``, and those of ``treat_all`` and ``treat_none``, in
            true positives per observation.
        """
        if thresholds is None:
            highest_risk = max(outcomes.predicted.max() for outcomes in self._pooled_outcomes)
            thresholds = np.linspace(0, min(1.05 * highest_risk, 0.99), 100)
        values = np.ravel(thresholds)
        if values.dtype.kind not in "fiu" or not len(values) or not ((values >= 0) & (values < 1)).all():
            raise GlmkitError("thresholds must be one or more probabilities, each at least 0 and below 1.")
        return self._stack_curves(compute_net_benefit(o, values.astype(float)) for o in self._pooled_outcomes)

    def plot_roc(self, ax: Axes | None = None) -> Axes:
        """Draw the ROC curve, on ``ax`` or on new axes, and return the axes."""
        labels = {"false_positive_rate": "False positive rate", "recall": "Recall"}
        title = f"AUC {self.metrics['auc']:.3f} ({self.source})"
        return plots.draw_curves(self.roc_curve(), labels, title, ax, diagonal=True)

    def plot_precision_recall(self, ax: Axes | None = None) -> Axes:
        """Draw precision against recall, on ``ax`` or on new axes, and return the axes."""
        labels, title = (
            {"recall": "Recall", "precision": "Precision"},
            f"Precision and recall ({self.source})",
        )
        return plots.draw_curves(self.precision_recall_curve(), labels, title, ax, drawstyle="steps-post")

    def plot_decision_curve(self, thresholds: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
        """Draw `decision_curve`, on ``ax`` or on new axes, and return the axes."""
        return plots.draw_decision_curves(
            self.decision_curve(thresholds), f"Decision curve ({self.source})", ax
        )

    def tables(self) -> tuple[Table, Table]:
        """The confusion matrix and the metrics, as tables that can be rendered in any format."""
        names = [str(label) for label in self._classes]
        rows = [Row([name, *map(format_count, row)]) for name, row in zip(names, self.confusion.to_numpy())]
        span = Span(
            "Predicted (weighted)" if self._sample.has_sampling_weights else "Predicted", 1, len(names) + 1
        )
        confusion = Table(
            ["True", *names], rows, title=f"{self._describe_rows()}; {self._rule}", spans=[span]
        )
        if len(names) > 2:
            return confusion, self._build_metric_table(
                "", "Means over classes, each against the rest.", "DeLong's"
            )
        method = "DeLong's for the AUC, Wald's for calibration"
        return confusion, self._build_metric_table("", f"The event is {names[1]}.", method)


def _build_confusion_matrix(scored: ScoredRows, decisions: Ints) -> Floats:
    class_count = len(scored.observed)
    return np.array(
        [np.bincount(decisions, fractions * scored.weights, class_count) for fractions in scored.observed]
    )


def _evaluate_classes(scored: ScoredRows, confusion: Floats, alpha: float) -> tuple[Repetition, pd.DataFrame]:
    """Return the overall results, and the metrics of the event or of each of three or more classes."""
    outcomes, classes = scored.split_by_class()
    reported = slice(1 if len(outcomes) == 2 else 0, None)
    outcomes, sample, total = outcomes[reported], outcomes[0].sample, confusion.sum()
    aucs, calibrations = map_in_threads(compute_auc, outcomes), [Calibration(o) for o in outcomes]
    true_positives, actual, predicted = np.array(
        [confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)]
    )[:, reported]
    bounds = np.array([_compute_auc_bounds(*auc, classes, sample, alpha) for auc in aucs])
    by_class = pd.DataFrame(
        {
            "precision": true_positives / predicted,
            "recall": true_positives / actual,
            "specificity": 1 - (predicted - true_positives) / (total - actual),
            "f1": 2 * true_positives / (actual + predicted),
            "brier": [sample.compute_mean((o.observed - o.predicted) ** 2) for o in outcomes],
            "auc": [auc for auc, _ in aucs],
            "auc_low": bounds[:, 0],
            "auc_high": bounds[:, 1],
            "calibration_intercept": [calibration.intercept for calibration in calibrations],
            "calibration_slope": [calibration.slope for calibration in calibrations],
        }
    )
    metrics: dict[str, float] = {"accuracy": float(confusion.trace() / total)} | {
        name: float(by_class[name].mean()) for name in by_class.columns[:4]
    }
    metrics["log_loss"] = float(np.average(scored.log_losses, weights=scored.weights))
    metrics |= {name: by_class[name].mean() for name in by_class.columns[4:]} | {
        "brier": by_class["brier"].sum()
    }
    influences = [influence for auc, influence in aucs if not np.isnan(auc)]
    if len(influences) > 1:
        mean_influence = np.mean(influences, axis=0)
        metrics["auc_low"], metrics["auc_high"] = _compute_auc_bounds(
            metrics["auc"], mean_influence, classes, sample, alpha
        )
    return Repetition(metrics, outcomes, calibrations), by_class


def _compute_auc_bounds(auc: float, influence: Floats, classes: Ints, sample: Sample, alpha: float) -> Floats:
    margin = sample.compute_critical_value(alpha) * np.sqrt(
        sample.compute_stratified_variance(influence, classes)
    )
    return np.clip([auc - margin, auc + margin], 0, 1)
