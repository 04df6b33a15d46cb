"""Refits that give the fits of imputed tables the same knots and centers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmkit.design.dataset import Chunk
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula.expression import Constant, Expression, evaluate, list_variables, walk_expression
from glmkit.model.base_fit import BaseFit
from glmkit.tables import Column, Labels, as_labels, find_missing_mask


def share_design[AnyFit: BaseFit](fit: AnyFit, template: BaseFit) -> AnyFit:
    """Return ``fit``, refitted with the knots and centers of ``template`` if its own differ."""
    fit_spec, shared_spec = fit.model.metadata.spec, template.model.metadata.spec
    if fit_spec is None or shared_spec is None:
        return fit
    if not all(
        map(np.array_equal, _list_constants(fit_spec.response), _list_constants(shared_spec.response))
    ):
        raise GlmkitError(
            f"The response {fit_spec.response_name} is on a different scale in each imputation. Give its "
            "transformation fixed constants."
        )
    names = {name for term in shared_spec.term_factors for name in term}
    if not (
        differing := sorted(
            n
            for n in names
            if not _have_same_values(fit, fit_spec.factors[n].expression, shared_spec.factors[n].expression)
        )
    ):
        return fit
    if fit.observations.frame is None:
        raise GlmkitError(
            f"{differing[0]} has different knots or centers in each imputation, and fits on Dask are not "
            "refitted. Give it fixed constants."
        )
    predictors = Predictors(template.model.metadata)

    def evaluate_factors(table: Mapping[str, Column], row_count: int) -> dict[str, Column]:
        for name in differing:
            if find_missing_mask(evaluate(shared_spec.factors[name].expression, table)) is not None:
                raise GlmkitError(
                    f"With the constants of imputation 1, {name} is missing in rows of another imputation. "
                    "Give it fixed constants that cover every table."
                )
        return {name: predictors.evaluate_factor(name, {}, table, row_count) for name in names}

    columns = {column for name in names for column in shared_spec.factors[name].variables}
    observations = fit.observations.replace_terms(shared_spec, columns, evaluate_factors)
    return fit.from_observations(fit.specification, observations)


def are_columns_equal(first: Column, second: Column) -> bool:
    if isinstance(first, Labels) or isinstance(second, Labels):
        first, second = as_labels(first), as_labels(second)
        return first.levels == second.levels and np.array_equal(first.codes, second.codes)
    return np.array_equal(first, second, equal_nan=True)


def _list_constants(expression: Expression) -> list[Any]:
    return [part.value for part in walk_expression(expression) if isinstance(part, Constant)]


def _have_same_values(fit: BaseFit, fit_spec: Expression, shared_spec: Expression) -> bool:
    """Return whether two fitted versions of an expression agree in the rows of ``fit``."""

    def compare_chunk(_: Chunk, table: Mapping[str, Column]) -> bool:
        return are_columns_equal(evaluate(fit_spec, table), evaluate(shared_spec, table))

    return all(
        fit.observations.map_table({*list_variables(fit_spec), *list_variables(shared_spec)}, compare_chunk)
    )
