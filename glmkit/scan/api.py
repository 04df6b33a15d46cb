"""The entry point of scans."""

import sys
from collections import ChainMap
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.estimation import build_specification
from glmkit.families import Bernoulli, Family, Gaussian, Poisson
from glmkit.formula import find_required_columns
from glmkit.formula.frame import check_arguments
from glmkit.model.coefficient_inference import check_alpha
from glmkit.objectives.penalties import Firth
from glmkit.observations.ingestion import ingest_table
from glmkit.observations.observations import Observations, is_distributed
from glmkit.options import Options
from glmkit.progress import Progress
from glmkit.scan.columns import get_column_names, open_columns
from glmkit.scan.scanner import Scanner
from glmkit.scan.single import ScanModel
from glmkit.scan.table import build_table, warn_of_problems
from glmkit.tables import Source, open_table
from glmkit.tables.table import build_missing_column_error
lazy from glmkit.scan.distributed import check_row_labels, scan_blocks, split_collection, split_source

OUTCOME_PLACEHOLDER, _EXPOSURE_PLACEHOLDER = "_scanned_outcome", "_scanned_exposure"


def scan(
    formula: str,
    data: object,
    family: str | Family,
    *,
    exposures: object = None,
    outcomes: object = None,
    link: str | None = None,
    penalty: object = None,
    method: str | None = None,
    alpha: float = 0.05,
    subset: object = None,
    weights: object = None,
    freq_weights: object = None,
    offset: object = None,
    event: Hashable = None,
    cov: str | None = None,
    cluster: object = None,
    correlation: str | None = None,
    survey: object = None,
) -> pd.DataFrame:
    """Fit one model for each exposure, added alone to the formula, or one for each outcome.

    Parameters
    ----------
    formula : str
        The model without the exposure, such as ``"case ~ age + sex"``. With ``outcomes`` it needs no
        response, as in ``"~ drug + age + sex"``.
    data : table
        As in `glm`. The columns that the formula uses must fit in memory.
    family : str or Family
        ``"bernoulli"`` (or ``"binomial"``), ``"poisson"`` or ``"gaussian"``.
    exposures : column names, table, array, sparse matrix or Dask collection
        One column for each model, and one row for each row of ``data``. A pandas object is aligned by
        index. An array can have any real dtype and can be a memory map: it is converted a batch at a time.
        Each model drops the rows where its own exposure is missing.
    outcomes : optional
        Responses, in any form that ``exposures`` takes. The exposure is then the formula's first term, or
        the one column of ``exposures``.
    penalty : "firth", optional
    method : {"wald", "profile"}, optional
        Of the intervals and tests. By default as in `Fit.conf_int`: profile likelihood for Firth fits and
        separated data, and Wald's otherwise. An infinite estimate has no Wald interval, and is profiled.
    alpha : float
        One minus the intervals' coverage.
    link, subset, weights, freq_weights, offset, event, cov, cluster
        As in `glm`.
    correlation, survey
        Refused: a scan fits neither working correlations nor survey designs.

    Returns
    -------
    DataFrame
        One row for each exposure or outcome, with the exposure's ``estimate``, ``std_error``, ``conf_low``,
        ``conf_high``, ``statistic``, ``p_value``, ``neg_log10_p`` and Benjamini-Hochberg ``q_value``; the
        counts ``n``, ``n_exposed`` and, for a binary response, ``exposed_cases`` and ``exposed_controls``;
        and ``status``, ``method`` and ``note``.

    Raises
    ------
    GlmkitError
        If what the models share cannot be fitted. A column that cannot be fitted gets a status.

    Warns
    -----
    GlmkitWarning
        Once, with the number of rows of each status other than ``"ok"``.
    """
    options = Options.from_arguments(locals())
    caller = sys._getframe(1)
    scope = ChainMap(caller.f_locals, caller.f_globals)
    return scan_formula(formula, data, options, scope, exposures, outcomes, method, alpha)


def scan_formula(
    formula: str,
    data: Any,
    options: Options,
    scope: Mapping[str, object] | None,
    exposures: object,
    outcomes: object,
    method: str | None,
    alpha: float,
    *,
    uses_dask: bool = False,
) -> pd.DataFrame:
    """Run `scan`. With ``uses_dask``, Dask's workers read the columns of a `ColumnSource`."""
    check_arguments(formula, options.missing)
    family = check_options(options, method, alpha)
    option, columns = ("exposures", exposures) if outcomes is None else ("outcomes", outcomes)
    if columns is None:
        raise GlmkitError("Pass the columns to scan as exposures= or as outcomes=.")
    formula = formula if outcomes is None else replace_response(formula)
    names = get_column_names(columns)
    if is_distributed(data):
        collected = _collect_covariates(formula, data, options, columns, exposures)
        check_row_labels(
            {**options.row_columns, "exposures": exposures, option: columns}, data, collected.index
        )
        data, columns = collected, columns if names is None else data[names]
    per_row: Mapping[str, Any] = options.per_row
    options = options._replace(
        per_row={k: v.compute() if is_distributed(v) else v for k, v in per_row.items()}
    )
    table = open_table(data)
    blocks: list[Any] | None
    if is_distributed(columns):
        labels, blocks = split_collection(columns, option, table)
    else:
        source = open_columns(columns, option, table)
        labels, blocks = source.names, split_source(source) if uses_dask else None

    covariates = _hide_columns(table, set(names or ()) - set(list_required_columns(formula, options)))
    if outcomes is None:
        observations = _ingest(formula, covariates, options, scope)
        scanner = Scanner(_build_model(observations, options, method, alpha), observations.input_indices)
    else:
        scanner = _build_outcome_scanner(formula, covariates, options, scope, exposures, method, alpha)
    if method == "profile" and not (covariance := scanner.specification.covariance).is_model_based:
        raise GlmkitError(
            f"method='profile' needs cov='model', but the covariance is {covariance.name!r}. "
            "Use method='wald'."
        )

    with Progress("Scan", len(labels)) as progress:
        progress.advance(0)  # creates the bar before several threads advance it
        if blocks is None:
            parts = [scanner.scan_block(source.read_block(part), progress) for part in source.split_columns()]
            records = np.concatenate(parts)
        else:
            records = scan_blocks(scanner, blocks, option, table, progress)
    labels = labels.rename(option.removesuffix("s")) if labels.nlevels == 1 else labels
    result = build_table(records, labels, isinstance(family, Bernoulli))
    warn_of_problems(result, option)
    return result


def replace_response(formula: str) -> str:
    """Return ``formula`` with a placeholder for the outcomes in place of its response, which is optional."""
    response, _, terms = formula.partition("~") if "~" in formula else ("", "", formula)
    if not (response.strip() in ("", ".") or response.strip().isidentifier()):
        raise GlmkitError(
            "outcomes= supplies the responses, so the formula cannot have the response "
            f"{response.strip()!r}. Start it with '~', and transform the outcomes beforehand."
        )
    return f"{OUTCOME_PLACEHOLDER} ~{terms}"


def check_options(options: Options, method: str | None, alpha: float) -> Family:
    """Refuse the models that a scan does not fit, and return the family."""
    check_alpha(alpha)
    if method not in (None, "wald", "profile"):
        raise GlmkitError(f"method is 'wald' or 'profile', not {method!r}.")
    if options.survey is not None or options.correlation not in (None, "independence"):
        name = "correlation=" if options.survey is None else "survey="
        raise GlmkitError(
            f"A scan does not support {name}. Use cluster= alone, or call gk.glm for each column."
        )
    family = options.resolve_family()
    if type(family) not in (Bernoulli, Poisson, Gaussian):
        raise GlmkitError(
            f"A scan does not support the {family.name} family. Use 'bernoulli', 'poisson' or 'gaussian', or "
            "call gk.glm for each column."
        )
    if (penalty := build_specification(options, family).penalty) and penalty != Firth():
        raise GlmkitError(
            f"A scan does not support the {penalty.name} penalty. Use penalty='firth' or none, or call "
            "gk.glm for each column."
        )
    return family


def list_required_columns(formula: str, options: Options) -> list[str]:
    named = {name: value for name, value in options.row_columns.items() if isinstance(value, str)}
    subset = named.pop("subset", None)
    requirements = find_required_columns(formula, list(named.values()), subset)
    return [*requirements.required, *requirements.constants]


def _collect_covariates(
    formula: str, data: Any, options: Options, columns: object, exposures: object
) -> pd.DataFrame:
    """Compute the columns of a Dask table that all models use. Scanned columns stay lazy."""
    if not hasattr(data, "columns"):
        raise GlmkitError("data must be a table. A Dask array can be passed as exposures= or outcomes=.")
    names, required = get_column_names(columns), set(list_required_columns(formula, options))
    if missing_columns := [name for name in names or () if name not in data.columns]:
        raise build_missing_column_error(missing_columns[0], data.columns)
    if exposures is not columns:
        required.update(get_column_names(exposures) or ())
    if find_required_columns(formula, []).has_dot:
        required.update(set(data.columns) - set(names or ()))
    return data[[name for name in data.columns if name in required]].compute()


def _hide_columns(table: Source, names: set[str]) -> Source:
    """Leave out scanned columns, so that a ``.`` in the formula does not stand for them."""
    positions = [position for position, name in enumerate(table.names) if name not in names]
    visible = tuple(table.names[position] for position in positions)
    return replace(table, names=visible, values=lambda index: table.values(positions[index]))


def _add_column(table: Source, name: str, values: object) -> Source:
    def get_values(position: int) -> object:
        return table.values(position - 1) if position else values

    return replace(table, names=(name, *table.names), values=get_values, table=None)


def _ingest(
    formula: str, table: Source, options: Options, scope: Mapping[str, object] | None
) -> Observations:
    limit = build_specification(options, options.resolve_family()).max_coefficient_count
    observations = ingest_table(formula, table, options, scope, limit)
    if grouping := observations.metadata.grouping:
        raise GlmkitError(
            f"A scan does not support {grouping.name}. Remove it, or call gk.glm for each column."
        )
    return observations


def _build_model(observations: Observations, options: Options, method: str | None, alpha: float) -> ScanModel:
    dataset = observations.dataset
    chunk = dataset.concatenate_rows()
    metadata = replace(observations.metadata, spec=None)
    specification = build_specification(options, metadata.family)
    return ScanModel(chunk, dataset.coding, metadata, options, specification, method, alpha)


def _build_outcome_scanner(
    formula: str,
    table: Source,
    options: Options,
    scope: Mapping[str, object] | None,
    exposures: Any,
    method: str | None,
    alpha: float,
) -> Scanner:
    """Ingest the right-hand side, and take the exposure's column out of its model matrix."""
    term = None
    if exposures is not None:
        source = open_columns(
            exposures.compute() if is_distributed(exposures) else exposures, "exposures", table
        )
        if len(source.names) > 1:
            raise GlmkitError(f"With outcomes=, exposures= must be one column, not {len(source.names):,}.")
        [column] = source.read_block(slice(None))
        if isinstance(column, GlmkitError):
            raise column
        names = get_column_names(exposures) or [_EXPOSURE_PLACEHOLDER]
        term = names[0] if names[0].isidentifier() else _EXPOSURE_PLACEHOLDER
        if term == _EXPOSURE_PLACEHOLDER:
            table = _add_column(table, term, column)
        formula = f"{formula} + {term}"
    table = _add_column(table, OUTCOME_PLACEHOLDER, np.zeros(table.row_count))
    observations = _ingest(formula, table, options._replace(event=None), scope)
    model = _build_model(observations, options, method, alpha)
    metadata, p = observations.metadata, model.coding.column_count
    terms = {
        name: range(p)[part] for name, part in metadata.terms.items() if part.start != metadata.intercept
    }
    if not terms:
        raise GlmkitError(
            "With outcomes=, the formula needs an exposure, as in '~ drug + age', or pass exposures=."
        )
    term = term or next(iter(terms))
    if len(terms[term]) != 1:
        raise GlmkitError(
            f"The exposure {term!r} has {len(terms[term])} columns in the model, but a scan tests one. Use a "
            "number or two labels."
        )
    [index] = terms[term]
    [exposure] = model.chunk.X.multiply_coefficients(model.coding.expand_coefficients(np.eye(1, p, index)))
    others = np.delete(np.arange(p), index)
    metadata = replace(model.metadata, column_names=tuple(metadata.column_names[j] for j in others))
    model = replace(model, coding=model.coding.select_columns(others), metadata=metadata)
    return Scanner(model, observations.input_indices, exposure)
