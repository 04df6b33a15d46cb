"""Interactions that equal a lower-order term in the fitted rows, as ``smoke:heavy`` equals ``heavy``.

Such a coefficient can be assigned to either term. The formula is extended with the marginal terms that it
omits, so that the assignment becomes an aliasing, which no test depends on.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, combinations
from math import prod

import numpy as np
from scipy import sparse

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.design.threads import configure_numerics
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.variables import Predictors
from glmkit.formula import FormulaSpec, expression
from glmkit.formula.coding import FactorInfo
from glmkit.solver.conditioning import find_basis
from glmkit.tables import Column, Labels


def find_nested_terms(observed: ObservedValues) -> tuple[Predictors, Floats]:
    """Return the extended predictors, and the combinations of their columns that are zero in every row.

    The added columns are last. Without nested terms, the predictors are unchanged.
    """
    predictors, column_count = observed.predictors, len(observed.predictors.metadata.column_names)
    unchanged = predictors, np.zeros((0, column_count))
    if not observed.has_variables or (spec := _add_marginal_terms(predictors)) is None:
        return unchanged
    extended = predictors.replace_spec(spec)
    factor_names = {name for subterm in extended.subterms for name in subterm.factor_names}
    columns = {column for name in factor_names for column in spec.factors[name].variables}

    def evaluate_factors(table: Mapping[str, Column], row_count: int) -> dict[str, Column]:
        values = {name: extended.evaluate_factor(name, {}, table, row_count) for name in factor_names}
        return {name: _fill_missing(column) for name, column in values.items()}

    dataset = observed.fit.observations.replace_terms(spec, columns, evaluate_factors).dataset
    with configure_numerics():
        aliases = find_basis(dataset, dataset.compute_gram(Chunk.get_weights), Chunk.get_weights).aliases

    def is_nested(alias: Floats) -> bool:
        """Test whether ``alias`` involves an added term and an interaction of the model that contains it."""
        involved = [
            (subterm.columns.start >= column_count, set(extended.get_variable_names(subterm.factor_names)))
            for subterm in extended.subterms
            if alias[subterm.columns].any()
        ]
        interactions = [names for is_added, names in involved if not is_added]
        return any(is_added and names < other for is_added, names in involved for other in interactions)

    nested = list(filter(is_nested, aliases))
    return (extended, np.array(nested)) if nested else unchanged


def _fill_missing(column: Column) -> Column:
    """Replace missing values, which a raw column can have where a function of it does not."""
    return (
        column._replace(codes=column.codes.clip(0)) if isinstance(column, Labels) else np.nan_to_num(column)
    )


def _add_marginal_terms(predictors: Predictors) -> FormulaSpec | None:
    """Append the omitted terms that the model's terms contain; None if there are none but the intercept."""
    spec, spanned = predictors.metadata.spec, predictors.list_spanned_terms()
    assert spec is not None
    factors = dict(spec.factors)
    margins = [
        names
        for subterm in predictors.subterms
        for size in range(len(subterm.members))
        for names in combinations(subterm.factor_names, size)
    ]
    for factor in dict.fromkeys(chain(*(subterm.factor_names for subterm in predictors.subterms))):
        names = predictors.get_variable_names([factor])
        for name in names if len(names) > 1 else ():  # as in I(smoke * heavy)
            factors.setdefault(name, FactorInfo(expression.Variable(name), (name,), spec.variables.get(name)))
            margins += [(), (name,)]
    omitted = {frozenset(names): names for names in margins if frozenset(names) not in spanned}
    if not any(omitted):
        return None
    contrasts = {
        name: sparse.eye_array(len(factor.levels), format="csc")[:, 1:]
        for name, factor in factors.items()
        if factor.levels
    }
    added = [
        tuple((name, contrasts.get(name)) for name in names) for names in sorted(omitted.values(), key=len)
    ]
    width = sum(prod(factors[name].width if c is None else c.shape[1] for name, c in each) for each in added)
    layout = spec.layout._replace(
        column_names=(*spec.layout.column_names, *[""] * width),
        stored_subterms=(*spec.layout.stored_subterms, *added),
    )
    return replace(spec, factors=factors, layout=layout)
