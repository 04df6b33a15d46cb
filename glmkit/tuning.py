"""Penalized fits over a range of strengths, and the choice of one by its error on rows left out."""

import sys
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from glmkit._typing import Floats
from glmkit.api import fit_arrays, fit_formula
from glmkit.classification.folds import Folds
from glmkit.classification.path_scoring import PathScore, PathScorer
from glmkit.design.dataset import Dataset
from glmkit.design.threads import configure_numerics
from glmkit.errors import ConvergenceWarning, GlmkitError, warn
from glmkit.estimation import fit_observations
from glmkit.families import Family
from glmkit.objectives.elastic_net import ElasticNet
from glmkit.objectives.penalties import Ridge
from glmkit.options import Options
from glmkit.progress import Progress
from glmkit.report.plots.path import draw_coefficient_path, draw_validation_curve
from glmkit.results import Fit
from glmkit.solver.driver import fit_model, initialize_estimate
from glmkit.solver.initialization import NullModel
from glmkit.solver.lasso import LassoSolver
from glmkit.solver.preconditioning import ColumnMoments
from glmkit.solver.regularization_path import LassoPath, RidgePath
from glmkit.solver.standardization import standardize_columns
from glmkit.validation import check_amount

_RIDGE_ALPHAS_PER_DECADE, _LASSO_ALPHA_COUNT = 3, 60
_NULL_ALPHA = 1e100  # it makes every slope zero


@dataclass(frozen=True, eq=False, repr=False)
class PathResult:
    """The result of `ridge_path` or `elastic_net_path`.

    Attributes
    ----------
    alpha : float
        The strength with the lowest deviance on rows left out; without validation, the weakest.
    alpha_1se : float
        The greatest strength whose deviance is within one standard error of the lowest; NaN without
        validation.
    table : DataFrame
        By strength: the effective degrees of freedom ``df``, the mean left-out ``deviance`` (twice the
        log loss of a classifier) and its ``std_error``.
    params : DataFrame
        The coefficients, with one row for each strength.
    """

    alpha: float
    alpha_1se: float
    table: pd.DataFrame
    params: pd.DataFrame
    _is_slope: Sequence[bool] = field(repr=False)
    _fit_selected_alpha: Callable[[], Fit] = field(repr=False)

    @cached_property
    def fit(self) -> Fit:
        """The fit to all rows at ``alpha``."""
        return self._fit_selected_alpha()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each slope against the strength, with lines at ``alpha`` and ``alpha_1se``."""
        return draw_coefficient_path(
            self.params.loc[:, list(self._is_slope)], self._get_selected_alphas(), ax
        )

    def plot_deviance(self, ax: Axes | None = None) -> Axes:
        """Draw the left-out deviance and its standard error against the strength."""
        return draw_validation_curve(self.table, self._get_selected_alphas(), ax)

    def _get_selected_alphas(self) -> tuple[float, ...]:
        return () if np.isnan(self.alpha_1se) else (self.alpha, self.alpha_1se)

    def __repr__(self) -> str:
        selection = f"alpha = {self.alpha:.4g}; within one standard error, {self.alpha_1se:.4g}"
        title = f"Regularization path: {selection if self._get_selected_alphas() else 'not validated'}"
        return f"{title}\n{self.table.to_string(float_format='{:.5g}'.format)}"


def ridge_path(
    formula_or_X: Any,
    data_or_y: object,
    family: str | Family,
    *,
    alphas: Sequence[float] | Floats | None = None,
    standardize: bool = False,
    cv: int | str | None = 5,
    seed: int = 0,
    link: str | None = None,
    subset: object = None,
    weights: object = None,
    freq_weights: object = None,
    offset: object = None,
    event: Hashable = None,
    reference: Hashable = None,
    missing: str = "drop",
) -> PathResult:
    """Fit ridge at many strengths, each from the last, and choose the one that predicts best.

    Parameters
    ----------
    formula_or_X, data_or_y
        A formula and a table as for `glm`, or a model matrix and a response as for `glm_arrays`.
    family : str or Family
    alphas : sequence of float, optional
        By default three to a decade, from one that leaves almost nothing down to where the left-out
        deviance has clearly passed its minimum.
    standardize : bool
        Whether to penalize each coefficient in standard deviations of its column.
    cv : int, "loo" or None
        The number of stratified folds, or approximate leave-one-out (Rad and Maleki 2020), which needs
        no refits and is exact for ridge with the Gaussian family. None skips validation.
    seed : int
        For the folds.
    link, subset, weights, freq_weights, offset, event, reference, missing
        As in `glm`.

    Returns
    -------
    PathResult
    """
    return _fit_path(dict(locals()), ElasticNet(1.0, 0.0, True) if standardize else Ridge(), 0.0)


def elastic_net_path(
    formula_or_X: Any,
    data_or_y: object,
    family: str | Family,
    *,
    alphas: Sequence[float] | Floats | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = True,
    cv: int | str | None = 5,
    seed: int = 0,
    link: str | None = None,
    subset: object = None,
    weights: object = None,
    freq_weights: object = None,
    offset: object = None,
    event: Hashable = None,
    reference: Hashable = None,
    missing: str = "drop",
) -> PathResult:
    """Fit the lasso or the elastic net at many strengths, and choose the one that predicts best.

    Parameters
    ----------
    alphas : sequence of float, optional
        By default up to 60, from the weakest that makes every slope zero down to where the left-out
        deviance has clearly passed its minimum.
    l1_ratio, standardize
        As in `ElasticNet`.
    formula_or_X, data_or_y, family, cv, seed
        As in `ridge_path`.
    link, subset, weights, freq_weights, offset, event, reference, missing
        As in `glm`.

    Returns
    -------
    PathResult
    """
    return _fit_path(dict(locals()), ElasticNet(1.0, l1_ratio, standardize), l1_ratio)


def _fit_path(arguments: Mapping[str, Any], penalty: Ridge, l1_ratio: float) -> PathResult:
    cv, alphas = arguments["cv"], arguments["alphas"]
    if isinstance(cv, str) and cv != "loo":
        raise GlmkitError(f"cv is a number of folds, 'loo' or None, not {cv!r}.")
    requested_alphas = None if alphas is None else _sort_alphas(alphas)
    # One cheap fit reads and checks the data.
    first_penalty = ElasticNet(_NULL_ALPHA, standardize=False) if l1_ratio else penalty
    options = Options.from_arguments({**arguments, "penalty": first_penalty})
    if isinstance(formula := arguments["formula_or_X"], str):
        caller, table = sys._getframe(2), arguments["data_or_y"]
        first = fit_formula(formula, table, options, ChainMap(caller.f_locals, caller.f_globals))
    else:
        first = fit_arrays(arguments["formula_or_X"], arguments["data_or_y"], options)
    specification, observations, _ = first.get_training()
    dataset, intercept, family = observations.dataset, observations.metadata.intercept, first.family
    observations.metadata.check_unconditional("A regularization path, which scores held-out predictions,")
    if cv is not None and not specification.likelihood.sums_family_losses:
        raise GlmkitError("The path of an ordinal or grouped model cannot be cross-validated. Pass cv=None.")

    with configure_numerics():
        scales = np.ones(dataset.column_count)
        if penalty.scales_columns:
            dataset, scales = standardize_columns(dataset, intercept)
        strengths = (
            _build_default_alphas(first, dataset, scales, l1_ratio)
            if requested_alphas is None
            else requested_alphas
        )
        if l1_ratio and family.fix_parameters() is not family:  # θ is fixed, at a typical fit's
            typical = ElasticNet(strengths[len(strengths) // 2], l1_ratio, False)
            family = fit_model(replace(specification, penalty=typical), dataset, intercept).family
        weakest = ElasticNet(strengths[-1], l1_ratio, False)
        estimate = initialize_estimate(
            replace(specification, family=family.fix_parameters(), penalty=weakest), dataset, intercept
        )
        path = (
            LassoPath(estimate, l1_ratio)
            if l1_ratio
            else RidgePath(estimate, first.totals.saturated_loss, first.nobs)
        )
        folds = (
            None if cv in (None, "loo") else Folds.from_dataset(dataset, cv, arguments["seed"], first.nobs)
        )
        scores = _score_path(
            PathScorer(path, folds, cv == "loo"), strengths, requested_alphas is None and cv is not None
        )

    best, simplest_alpha = scores[-1], np.nan
    if cv is not None:
        if not np.isfinite((best := _find_best_score(scores)).deviance):
            raise GlmkitError(
                "At every strength some left-out row has no valid mean. Use the log or logit link."
            )
        simplest_alpha = next(
            score.alpha for score in scores if score.deviance <= best.deviance + best.std_error
        )
    m, index = family.predictor_count, pd.Index([score.alpha for score in scores], name="alpha")
    coef = estimate.basis.to_model(np.array([score.coef for score in scores]), m)[
        :, : m * len(scales)
    ] / np.tile(scales, m)
    options = options._replace(penalty=replace(penalty, alpha=best.alpha))
    reported = first.model.metadata.reported
    return PathResult(
        best.alpha,
        simplest_alpha,
        pd.DataFrame([score[1:4] for score in scores], index, list(PathScore._fields[1:4])),
        pd.DataFrame(coef[:, reported], index, first.build_coefficient_index()),
        np.tile(np.arange(len(scales)) != intercept, m)[reported].tolist(),
        partial(_fit_selected_alpha, first, options),
    )


def _fit_selected_alpha(first: Fit, options: Options) -> Fit:
    return fit_observations(first.observations, options, first.call and first.call._replace(options=options))


def _sort_alphas(alphas: Sequence[float] | Floats) -> Floats:
    values = np.ravel(alphas).tolist()
    if not values:
        raise GlmkitError("alphas is empty. Give at least one strength, or leave it out.")
    for alpha in values:
        check_amount("One of the alphas", alpha, positive=True)
    return np.unique(values)[::-1].astype(float)


def _build_default_alphas(first: Fit, dataset: Dataset, scales: Floats, l1_ratio: float) -> Floats:
    """Choose the default strengths for ``dataset``, whose columns are the first fit's over ``scales``."""
    intercept, moments = first.model.metadata.intercept, ColumnMoments.compute(dataset)
    squares = moments.squares if intercept is None else np.delete(moments.centered_squares, intercept)
    information = NullModel.fit(dataset, first.family).row_information.max() * squares
    if not len(information := information[information > 0]):
        raise GlmkitError("The model has no column to penalize. Add a predictor that varies.")
    if l1_ratio:  # the first fit is the null model
        estimate = first.get_training().estimate
        solver = LassoSolver(estimate.likelihood, estimate.coef)
        largest = (1 + 1e-6) * (solver.scores / scales)[solver.is_penalized].max() / l1_ratio or 1.0
        return np.geomspace(
            largest, largest / (1000 if first.nobs > len(scales) else 100), _LASSO_ALPHA_COUNT
        )
    # From far above any column's information to far below one row's.
    high = np.ceil(np.log10(10 * information.sum()))
    low = np.floor(np.log10(1e-3 * np.median(information) / first.nobs))
    return np.logspace(high, low, int(_RIDGE_ALPHAS_PER_DECADE * (high - low)) + 1)


def _score_path(scorer: PathScorer, alphas: Floats, may_stop: bool) -> list[PathScore]:
    scores: list[PathScore] = []
    with Progress("Regularization path", len(alphas)) as progress:
        for score in scorer.score(alphas):
            scores.append(score)
            progress.advance()
            best = _find_best_score(scores)
            is_past_minimum = (
                score.alpha < best.alpha / 9 and score.deviance > best.deviance + 2 * best.std_error
            )
            is_unpenalized = isinstance(scorer.path, RidgePath) and score.df > len(score.coef) - 1e-3
            if may_stop and (is_past_minimum or is_unpenalized):
                break
    if failed := [f"{score.alpha:.3g}" for score in scores if not score.converged]:
        warn(
            f"Some fits did not converge at alpha = {', '.join(failed)}. Use larger ones.", ConvergenceWarning
        )
    return scores


def _find_best_score(scores: Sequence[PathScore]) -> PathScore:
    return min(scores, key=lambda score: np.nan_to_num(score.deviance, nan=np.inf))
