"""Publication tables of estimates: crude and adjusted, or several fits side by side."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from glmkit.effects.contrasts import Comparison, EffectQuery
from glmkit.effects.crude import can_refit
from glmkit.effects.settings import Setting, to_list, validate_mapping
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.inference.exact import EXACT_METHODS
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.arrangement import Arrangement, ColumnGroup, list_comparisons
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import compute_adjusted_effects, compute_crude_effects
from glmkit.report.footnotes import (
    build_abbreviation_note,
    build_data_note,
    build_diagnostic_note,
    build_method_note,
    generate_status_notes,
)
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.random_intercepts import build_random_intercept_note
from glmkit.report.render import Table


@dataclass(frozen=True, repr=False)
class PublicationTable(Table):
    """A `Table` that also holds its unrounded numbers."""

    _numbers: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    def to_frame(self) -> pd.DataFrame:
        """Return the unrounded numbers.

        Returns
        -------
        DataFrame
            For a table of estimates, one row for each model and comparison: ``model``, ``class`` if there
            are any, ``variable``, ``contrast``, ``at``, ``events``, ``n``, ``estimate``, ``conf_low``,
            ``conf_high``, ``p_value``, ``p_term`` and ``status``. An interaction has its own row, with
            only ``p_term``. A table with splines also has ``p_nonlinear``. Other tables document their own
            columns.
        """
        return self._numbers.copy()


def table(
    fit: BaseFit,
    *,
    crude: bool | None = None,
    variables: str | Iterable[str] | None = None,
    per: Mapping[str, float] | None = None,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    p_values: str | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    percentages: bool | None = None,
    single_row: bool | str | Iterable[str] = False,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Crude and adjusted ratios by variable, with counts, intervals, tests and footnotes.

    Parameters
    ----------
    crude : bool, optional
        Whether to fit each variable without the others too, on the same rows and with the same options.
        By default, wherever the fit holds its table.
    variables : str or list of str, optional
        Those to show, in order. By default, all.
    per, between, at
        As in `odds_ratios`.
    labels : dict, optional
        Labels of the variables and the response, such as ``{"lwt": "Weight, lb"}``. The defaults are
        the variable labels of an SPSS, Stata or SAS file, and otherwise the names.
    levels : dict, optional
        Labels of their levels, such as ``{"smoke": {0: "No", 1: "Yes"}}``.
    p_values : {"term", "row"}, optional
        One test for each variable as a whole, or one for each comparison. By default "term", unless a fit
        with profile intervals is loaded, and so has no rows to refit.
    alpha : float
        One minus the intervals' coverage.
    method : {"wald", "profile", "exact", "mid-p"}, optional
        By default, each fit's own. With "wald", whole terms get Wald's test too. The exact methods are those
        of `odds_ratios`, and test each comparison in place of whole terms.
    title : str, optional
    digits : int, optional
        Decimals of the estimates and bounds. By default, chosen by magnitude.
    p_digits : int
        Decimals of the p-values.
    percentages : bool, optional
        Whether to add the percentage with the event to Events/N, or the percentage of the sample to N.
        By default only for a survey. Sampling weights apply to the percentages, and not to the counts.
    single_row : bool, str or list of str
        Two-level variables to show without their reference row. True selects all.
    ratio_name : str, optional
        The heading of the estimates, such as ``"PR"``.
    footnotes : bool, str or list of str
        False omits the footnotes. Strings are appended to them.

    Returns
    -------
    PublicationTable
        It prints as text and shows as HTML. ``save`` writes any format, and ``to_frame`` gives the numbers.
    """
    options = DisplayOptions(digits, p_digits, percentages, single_row, ratio_name)
    labeler, by_term = Labeler([fit], labels, levels), is_by_term(p_values, fit, method)
    query = EffectQuery(fit, variables, per, between, None, at)
    comparisons = require_comparisons(query)
    arguments = fit, query, comparisons, check_alpha(alpha), method, by_term
    adjusted = ColumnGroup("", query, comparisons, compute_adjusted_effects(*arguments))
    groups, notes = [adjusted], []
    if crude or (crude is None and can_refit(fit)):
        crude_results = compute_crude_effects(*arguments)
        if crude or any(refit is not fit for refit in crude_results.fits):
            groups = [
                adjusted._replace(name="Crude", results=crude_results),
                adjusted._replace(name="Adjusted"),
            ]
            interacting = " and those it interacts with" * any(comparison.at for comparison in comparisons)
            intercept = ", with the random intercept" * bool(fit.model.random_intercept)
            notes.append(f"Crude: each variable{interacting} alone{intercept}, in the same rows.")
    if omitted := list_omitted_variables(query, labeler):
        notes.append(f"Adjusted for the variables shown and for {omitted}.")
    elif notes:
        notes.append("Adjusted: all variables together.")
    arrangement = Arrangement(groups, labeler, alpha, options)
    method_note = build_method_note(
        fit, [group.results for group in groups], method, arrangement.has_row_tests
    )
    notes = [
        build_data_note(fit, labeler),
        method_note,
        build_random_intercept_note(fit, alpha),
        " ".join(notes),
    ]
    notes.append(build_diagnostic_note(fit, [group.results for group in groups], method not in EXACT_METHODS))
    return _assemble_table(arrangement, title, notes, footnotes)


def side_by_side(
    fits: Mapping[str, BaseFit] | Sequence[BaseFit],
    *,
    variables: str | Iterable[str] | None = None,
    per: Mapping[str, float] | None = None,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    p_values: str | None = None,
    alpha: float = 0.05,
    method: str | Mapping[str, str] | None = None,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    percentages: bool | None = None,
    single_row: bool | str | Iterable[str] = False,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Several fits in one table, such as maximum likelihood beside Firth.

    Parameters
    ----------
    fits : dict or list of Fit
        A dict's keys head the columns. The fits may differ in their variables, rows and families.
    variables, per, between, at, labels, levels, p_values, alpha, method, title
        As in `Fit.table`. Each applies to the fits that have the variable. ``method`` can also be a dict
        with some of the keys of ``fits``.
    digits, p_digits, percentages, single_row, ratio_name, footnotes
        As in `Fit.table`.

    Returns
    -------
    PublicationTable
    """
    if isinstance(fits, Sequence):
        fits = {f"Model {i}": fit for i, fit in enumerate(fits, 1)}
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(f, BaseFit) for f in fits.values()):
        raise GlmkitError("side_by_side takes a list or a dict of fits, such as {'ML': a, 'Firth': b}.")
    options = DisplayOptions(digits, p_digits, percentages, single_row, ratio_name)
    labeler = Labeler(fits.values(), labels, levels)
    variable_names = to_list(variables)
    per = validate_mapping(per, "per", "{'age': 10}")
    between = validate_mapping(between, "between", "{'age': (20, 30)}")
    at = validate_mapping(at, "at", "{'age': 30}")
    requested_names = {*variable_names, *per, *between, *at}
    unknown_names, groups = set(requested_names), []
    methods = method if isinstance(method, Mapping) else dict.fromkeys(fits, method)
    if unknown_models := [name for name in methods if name not in fits]:
        raise GlmkitError(f"method has the key {unknown_models[0]!r}, which is not one of {list(fits)}.")
    by_term = all(is_by_term(p_values, fit, methods.get(name)) for name, fit in fits.items())
    by_term &= not any(name in EXACT_METHODS for name in methods.values())
    for model_name, fit in fits.items():
        predictors = Predictors(fit.model.metadata, requested_names)
        unknown_names -= {name for name in unknown_names if name in predictors}
        query = EffectQuery(
            fit,
            None if variables is None else [name for name in variable_names if name in predictors],
            per={name: step for name, step in per.items() if name in predictors},
            between={name: values for name, values in between.items() if name in predictors},
            at={name: value for name, value in at.items() if name in predictors},
        )
        comparisons = list_comparisons(query)
        results = compute_adjusted_effects(
            fit, query, comparisons, check_alpha(alpha), methods.get(model_name), by_term
        )
        groups.append(ColumnGroup(str(model_name), query, comparisons, results))
    if unknown_names:
        raise GlmkitError(f"None of the fits has a variable {min(unknown_names)!r}. Check its spelling.")

    arrangement = Arrangement(groups, labeler, alpha, options)
    data_notes, method_notes, adjustment_notes = {}, {}, {}
    for model_name, group in zip(fits, groups):
        data_notes[group.name] = build_data_note(group.fit, labeler)
        method_notes[group.name] = build_method_note(
            group.fit, [group.results], methods.get(model_name), arrangement.has_row_tests
        )
        omitted = list_omitted_variables(group.query, labeler)
        adjustment_notes[group.name] = omitted and f"Also adjusted for {omitted}."
    notes = [*_merge_notes(data_notes), *_merge_notes(method_notes), *_merge_notes(adjustment_notes)]
    notes += _merge_notes({group.name: build_random_intercept_note(group.fit, alpha) for group in groups})
    notes += _merge_notes(
        {group.name: build_diagnostic_note(group.fit, [], describes_estimates=False) for group in groups}
    )
    return _assemble_table(arrangement, title, notes, footnotes)


def require_comparisons(query: EffectQuery) -> list[Comparison]:
    if not (comparisons := list_comparisons(query)):
        raise GlmkitError("The model has no variable to show. Print the fit to see its intercept.")
    return comparisons


def is_by_term(p_values: str | None, fit: BaseFit, method: str | None) -> bool:
    if p_values is None:  # Wald's test of a term could contradict a loaded fit's profile intervals
        return fit.has_rows or (method or fit.interval_method) != "profile"
    if p_values not in ("term", "row"):
        raise GlmkitError(f"p_values must be 'term' or 'row', not {p_values!r}.")
    return p_values == "term"


def list_omitted_variables(query: EffectQuery, labeler: Labeler) -> str:
    displayed_names = {variable.name for variable in query.variables}
    omitted_names = [name for name in query.predictors.variables if name not in displayed_names]
    return "; ".join(map(labeler.get_variable_label, omitted_names))


def _merge_notes(notes_by_model: Mapping[str, str]) -> list[str]:
    """Return one note if all models have the same, and otherwise one for each model."""
    if len(distinct_notes := set(notes_by_model.values())) == 1:
        return list(distinct_notes)
    return [f"{model_name}: {note}" for model_name, note in notes_by_model.items() if note]


def _assemble_table(
    arrangement: Arrangement, title: str, notes: list[str], footnotes: Footnotes
) -> PublicationTable:
    groups = arrangement.groups
    default_notes = [
        build_abbreviation_note([group.fit for group in groups], arrangement.options.ratio_name),
        *notes,
        arrangement.build_single_row_note(),
        *generate_status_notes([group.results for group in groups]),
    ]
    header, spans = arrangement.build_header()
    notes = select_footnotes(default_notes, footnotes)
    return PublicationTable(
        header, arrangement.build_rows(), title, spans, (), notes, arrangement.build_frame()
    )
