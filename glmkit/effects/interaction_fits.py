"""Refits of a model in which an exposure interacts with a subgroup variable."""

from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.shared_design import are_columns_equal, share_design
from glmkit.effects.subgroups import get_recorded_call, open_fitted_table
from glmkit.effects.variables import Predictors
from glmkit.errors import AliasWarning, GlmkitError, collect_warnings, warn
from glmkit.formula import normalize_term
from glmkit.formula.derived_columns import list_source_columns
from glmkit.formula.expression import Variable, list_variables
from glmkit.formula.update import format_factor
from glmkit.model.base_fit import BaseFit
from glmkit.model.firth_corrections import repeat_correction
from glmkit.model.imputations import combine_fits
from glmkit.observations.updating import update_fit
from glmkit.tables import Labels, as_labels, open_table, take

MAX_LEVEL_COUNT = 30


def fit_interaction(fit: BaseFit, exposure: str, modifier: str) -> BaseFit:
    """Add ``modifier`` as a factor, and its interaction with ``exposure``. All other options are kept."""
    if fit.imputations:
        return _pool_interaction_fits(
            [fit_interaction(each, exposure, modifier) for each in fit.imputations], modifier
        )
    call = get_recorded_call(fit)
    if fit.training is None or call is None or call.table is None or fit.observations.frame is None:
        raise GlmkitError(
            "subgroups() refits the model, so it needs a gk.glm fit to a table in memory, and not one that "
            "was loaded, pickled, or made from arrays or a Dask table. Fit it again with gk.glm."
        )
    _check_table_unchanged(fit, call.table)
    predictors = Predictors(fit.model.metadata, {exposure, modifier})
    if modifier not in predictors or not predictors[modifier].is_factor:
        source = open_fitted_table(fit, [modifier])
        _check_modifier_columns(fit, predictors, exposure, modifier, open_table(call.table).names)
        call = call._replace(table=source)
    change = _build_formula_change(fit, predictors, call.table, exposure, modifier)
    with collect_warnings() as refit_warnings:
        refit = repeat_correction(fit, update_fit(call, fit.observations, change, None, call.scope))
    # The model can already span the modifier, and the table marks any effect that is not estimable.
    for warning in refit_warnings:
        if not isinstance(warning, AliasWarning):
            warn(str(warning), type(warning))
    return refit


def _check_modifier_columns(
    fit: BaseFit, predictors: Predictors, exposure: str, modifier: str, column_names: tuple[str, ...]
) -> None:
    assert fit.model.metadata.spec is not None
    columns = set(list_source_columns(modifier, column_names))
    if not columns.isdisjoint(list_variables(fit.model.metadata.spec.response)):
        raise _build_role_error(modifier, "response", columns)
    if predictors[exposure].name in columns:
        raise _build_role_error(modifier, "exposure", columns)


def _build_role_error(modifier: str, role: str, columns: set[str]) -> GlmkitError:
    verb = "is" if modifier in columns else "uses"
    return GlmkitError(
        f"by={modifier!r} {verb} the {role}, so it cannot define subgroups. Remove it from by=."
    )


def _build_formula_change(
    fit: BaseFit, predictors: Predictors, data: object, exposure: str, modifier: str
) -> str:
    spec = fit.model.metadata.spec
    assert spec is not None
    factors = spec.factors
    exposure_factors = set(predictors[exposure].factors)
    variable = predictors[modifier] if modifier in predictors else None
    if variable is predictors[exposure]:
        raise _build_role_error(modifier, "exposure", {modifier})

    def format_term(term: tuple[str, ...]) -> str:
        return ":".join(format_factor(name, factors[name].expression) for name in term)

    removed_terms = []
    if variable and variable.is_factor and ObservedValues(fit, predictors).get_levels(variable):
        factor = format_term(variable.factors)
        _check_level_count(modifier, len(variable.levels or (0, 1)))
    else:
        column = take(open_table(data).read([modifier])[modifier], fit.observations.input_indices)
        _check_level_count(modifier, len(as_labels(column).levels))
        factor = format_factor(modifier, Variable(modifier))
        factor = factor if isinstance(column, Labels) else f"factor({factor})"
        # The factor spans every other function of the modifier, whose terms would be aliased.
        functions = {name for name, info in factors.items() if info.variables == (modifier,)}
        functions |= {normalize_term(modifier), normalize_term(f"I({modifier})")}
        removed_terms = [
            t for t in spec.term_factors if functions & set(t) and set(t) - functions <= exposure_factors
        ]
    own_terms = [term for term in spec.term_factors if term and set(term) <= exposure_factors]
    exposure_terms = " + ".join(map(format_term, own_terms or [(name,) for name in sorted(exposure_factors)]))
    removed = "".join(f" - {format_term(term)}" for term in removed_terms)
    return f". ~ .{removed} + ({exposure_terms}) * {factor}"


def _check_level_count(modifier: str, level_count: int) -> None:
    if not 2 <= level_count <= MAX_LEVEL_COUNT:
        remedy = (
            "Remove it from by=." if level_count < 2 else "Group them, as in by='cut(x, c(0, 40, 65, Inf))'."
        )
        raise GlmkitError(
            f"by={modifier!r} needs 2 to {MAX_LEVEL_COUNT} distinct values in the fitted rows, but has "
            f"{level_count:,}. {remedy}"
        )


def _check_table_unchanged(fit: BaseFit, data: object) -> None:
    """Raise unless the formula's columns in ``data`` still have the values that were fitted."""
    frame = fit.observations.frame
    assert frame is not None
    fitted = frame.table.columns
    current = open_table(data).read(list(fitted), labels={n for n in fitted if isinstance(fitted[n], Labels)})
    for name, column in fitted.items():
        if not are_columns_equal(column, current[name]):
            raise GlmkitError(f"The column {name!r} changed after fitting. Fit again before subgroups().")


def _pool_interaction_fits(fits: list[BaseFit], modifier: str) -> BaseFit:
    if len({(tuple(fit.model.metadata.column_names), fit.nobs) for fit in fits}) > 1:
        raise GlmkitError(
            f"by={modifier!r} has different levels or missing values in different imputations. Impute it, "
            "and merge rare levels."
        )
    try:
        return combine_fits([fits[0], *(share_design(fit, fits[0]) for fit in fits[1:])])
    except GlmkitError as error:
        raise GlmkitError(f"In the subgroups of {modifier}: {error}") from error
