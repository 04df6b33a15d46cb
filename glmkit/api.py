"""The entry points: fit a model from a formula and a table, or from arrays."""

import sys
from collections import ChainMap
from collections.abc import Hashable, Mapping

from glmkit.estimation import build_specification, fit_observations
from glmkit.families import Family
from glmkit.formula.scope import capture_scope
from glmkit.observations.ingestion import ingest_arrays, ingest_table
from glmkit.observations.observations import is_distributed
from glmkit.options import Options
from glmkit.results import Call, Fit
from glmkit.tables.survey import Survey
lazy from glmkit.dask.arrays import ingest_dask_arrays
lazy from glmkit.dask.tables import ingest_dask_table


def glm(
    formula: str,
    data: object,
    family: str | Family,
    *,
    link: str | None = None,
    penalty: object = None,
    subset: object = None,
    weights: object = None,
    freq_weights: object = None,
    offset: object = None,
    event: Hashable = None,
    reference: Hashable = None,
    cov: str | None = None,
    cluster: object = None,
    correlation: str | None = None,
    time: object = None,
    survey: Survey | None = None,
    solver: object = "irls",
    label_smoothing: float = 0.0,
    missing: str = "drop",
) -> Fit:
    """Fit a generalized linear model to a table.

    Parameters
    ----------
    formula : str
        As in R, such as ``"low ~ age + factor(race) * smoke"``.
    data : table
        A pandas, Polars, Arrow or Dask table, or a dict of columns. It is never modified.
    family : str or Family
        ``"bernoulli"`` (or ``"binomial"``), ``"gaussian"``, ``"poisson"``, ``"categorical"`` (or
        ``"multinomial"``), ``"ordinal"``, ``"gamma"``, ``"inverse_gaussian"``, ``"negative_binomial"``,
        ``"tweedie"``, ``"quasipoisson"``, ``"quasibinomial"``, or a family object.
    link : str, optional
        ``"logit"``, ``"probit"``, ``"cloglog"``, ``"log"``, ``"identity"``, ``"inverse"`` or ``"sqrt"``.
        The default is R's.
    penalty : "firth", "median", LogF, Ridge or ElasticNet, optional
        Each keeps estimates finite on separated data. ``"median"`` is median bias reduction.
    subset : str, Series or array, optional
        The rows to fit: a boolean mask, or a condition in the formula language such as ``"age >= 18"``.
    weights : str, Series or array, optional
        R's prior weights. Like the other per-row options, a column name, a Series (aligned by index)
        or an array. Rows of weight zero are not observations.
    freq_weights : str, Series or array, optional
        Whole-number row counts: every result equals that of the table with its rows repeated.
    offset : str, Series or array, optional
        Added to the linear predictor.
    event : optional
        The modelled level of a binary response. By default the second of the two.
    reference : optional
        The baseline class of a categorical response. By default the first.
    cov : {"model", "HC0", "HC1", "HC2", "HC3", "CR3", "CR1", "cluster"}, optional
        The covariance estimator for standard errors, tests and intervals. The default is ``"CR3"`` (or
        ``"cluster"``) with ``cluster``, ``"HC1"`` for fractional ``weights`` on a binary, categorical,
        ordinal or count response, and otherwise ``"model"``.
    cluster : str, Series, array or list, optional
        Each row's cluster. A list of two columns specifies two-way clustering.
    correlation : {"independence", "exchangeable", "ar1"}, optional
        The working correlation of a GEE, within each ``cluster``.
    time : str, Series or array, optional
        Each row's time as a number, for ``correlation="ar1"``. Rows may be in any order, with gaps.
    survey : Survey, optional
        A sampling design, for weighted estimates with design-based standard errors. ``subset`` and missing
        values then select a domain of it.
    solver : "irls", GradientDescent or SGD
    label_smoothing : float
        The fraction of each label to distribute uniformly over all classes.
    missing : {"drop", "raise"}
        Whether incomplete rows are dropped and counted, or refused.

    Returns
    -------
    Fit

    Raises
    ------
    GlmkitError
        If the input cannot be fitted. The message names the cause and the remedy.

    Warns
    -----
    SeparationWarning
        If the estimate is not finite. The fit then holds its limit.
    """
    options = Options.from_arguments(locals())
    caller = sys._getframe(1)
    return fit_formula(formula, data, options, ChainMap(caller.f_locals, caller.f_globals))


def glm_arrays(
    X: object,
    y: object,
    family: str | Family,
    *,
    link: str | None = None,
    penalty: object = None,
    subset: object = None,
    weights: object = None,
    freq_weights: object = None,
    offset: object = None,
    event: Hashable = None,
    reference: Hashable = None,
    cov: str | None = None,
    cluster: object = None,
    correlation: str | None = None,
    time: object = None,
    survey: Survey | None = None,
    solver: object = "irls",
    label_smoothing: float = 0.0,
    missing: str = "drop",
) -> Fit:
    """Fit a generalized linear model to a model matrix.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or Dask array
        Used as given: no intercept is added. A large array is not copied.
    y : array or Series
        The response; for the binomial family it may be two columns, successes and failures, and for the
        categorical family one column of counts per class.
    subset : Series or array, optional
        A boolean mask of the rows to fit.
    family, link, penalty, weights, freq_weights, offset, event, reference
        As in `glm`.
    cov, cluster, correlation, time, survey, solver, label_smoothing, missing
        As in `glm`.

    Returns
    -------
    Fit
        Its coefficients are named after a DataFrame's columns, and otherwise ``x0``, ``x1``, and so on.
    """
    return fit_arrays(X, y, Options.from_arguments(locals()))


def fit_arrays(X: object, y: object, options: Options) -> Fit:
    """Run `glm_arrays`."""
    ingest = ingest_dask_arrays if is_distributed(X) else ingest_arrays
    return fit_observations(ingest(X, y, options), options)


def fit_formula(formula: str, data: object, options: Options, scope: Mapping[str, object] | None) -> Fit:
    """Run `glm` with the names in ``scope`` visible to the formula. None allows only built-in functions."""
    ingest = ingest_dask_table if is_distributed(data) else ingest_table
    limit = build_specification(options, options.resolve_family()).max_coefficient_count
    observations = ingest(formula, data, options, scope, limit)
    used_scope = capture_scope(scope, formula, options.per_row.get("subset"))
    return fit_observations(observations, options, Call(options, data, fit_formula, used_scope))
