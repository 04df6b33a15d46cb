"""Crude fits: a variable without the others, on the rows and with the options of the full model."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula.coding import build_layout
from glmkit.model.base_fit import BaseFit
from glmkit.model.imputations import combine_fits
from glmkit.tables import Column


def can_refit(fit: BaseFit) -> bool:
    return fit.has_rows and fit.model.metadata.spec is not None


def fit_crude_model(fit: BaseFit, predictors: Predictors, variables: Collection[str]) -> BaseFit:
    """Fit an intercept and only those terms that are made of these variables."""
    if not can_refit(fit):
        raise GlmkitError(
            "Crude estimates need a formula fit that holds its rows, and not one that was "
            "loaded or made from arrays. Use crude=False, or fit it with gk.glm."
        )
    spec = fit.model.metadata.spec
    assert spec is not None
    terms = (
        (),
        *(t for t in spec.term_factors if t and set(predictors.get_variable_names(t)) <= set(variables)),
    )
    if terms == spec.term_factors:
        return fit
    if fit.imputations:
        return _pool_crude_fits(
            [fit_crude_model(each, predictors, variables) for each in fit.imputations], variables
        )
    # The learned knots and levels stay, and so do the unused factors, so that variables keep their names.
    layout = build_layout(terms, spec.factors, None)
    spec = replace(
        spec, term_factors=terms, layout=layout.drop_intercept() if spec.absorbs_intercept else layout
    )
    factor_names = {name for term in terms for name in term}
    columns = {column for name in factor_names for column in spec.factors[name].variables}

    def evaluate_factors(table: Mapping[str, Column], row_count: int) -> dict[str, Column]:
        return {name: predictors.evaluate_factor(name, {}, table, row_count) for name in factor_names}

    return fit.from_observations(
        fit.specification, fit.observations.replace_terms(spec, columns, evaluate_factors)
    )


def _pool_crude_fits(fits: list[BaseFit], variables: Collection[str]) -> BaseFit:
    try:
        return combine_fits(fits)
    except GlmkitError as error:
        raise GlmkitError(
            f"In the crude model of {', '.join(sorted(variables))}: {error} Or use crude=False."
        ) from error
