"""The table of two exposures' joint effects, with their interaction on both scales."""

from collections.abc import Hashable, Mapping, Sequence
from math import isnan, nan

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.effects.additive_interaction import estimate_additive_interaction
from glmkit.effects.contrasts import Comparison, EffectQuery, build_contrasts, evaluate_contrasts
from glmkit.effects.settings import Setting, Value, Variable, format_setting
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import count_events, format_event_counts, get_count_heading
from glmkit.report.footnotes import (
    build_abbreviation_note,
    build_data_note,
    build_diagnostic_note,
    build_method_note,
    get_estimate_heading,
)
from glmkit.report.format import format_estimate, format_p_value
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.publication_table import PublicationTable, list_omitted_variables
from glmkit.report.render import Row

_MEASURE_LABELS = {
    "reri": "Relative excess risk (RERI)",
    "attributable proportion": "Attributable proportion",
    "ratio of ratios": "Ratio of ratios (multiplicative)",
}


def additive_interaction(
    fit: BaseFit,
    first: str,
    second: str,
    *,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Tabulate two exposures' ratios, alone and together, with the relative excess risk due to interaction.

    With R10 and R01 the model's ratios for each exposure alone and R11 for both, RERI is R11 − R10 − R01 + 1,
    the attributable proportion is RERI/R11, and the ratio of ratios is R11/(R10 R01).

    Parameters
    ----------
    first, second : str
        Two variables that interact in the model.
    between : dict, optional
        The unexposed and the exposed value of a variable, as in ``{"age": (40, 60)}``. Required unless the
        variable has two levels.
    at : dict, optional
        The values of any other variables that interact with these two.
    method : {"wald", "profile"}, optional
        By default, the fit's own. Wald intervals of the additive measures are by the delta method.
    labels, levels, alpha, title, digits, p_digits, footnotes
        As in `Fit.table`.

    Returns
    -------
    PublicationTable
        ``to_frame`` has ``measure`` ("ratio", "reri", "attributable proportion" or "ratio of ratios"),
        ``contrast``, ``events``, ``n``, ``estimate``, ``conf_low``, ``conf_high`` and ``p_value``.
    """
    DisplayOptions(digits, p_digits)
    if fit.family.ratio is None or fit.model.metadata.predicts_classes:
        raise GlmkitError(
            "additive_interaction() needs the odds, risk or rate ratios of one outcome, which the "
            f"{fit.family.name} family with the {fit.family.link_name} link does not give. Under the "
            "identity link, the product term's coefficient is the additive interaction."
        )
    labeler, method = Labeler([fit], labels, levels), fit.resolve_interval_method(method)
    query = EffectQuery(fit, [first, second], None, between, None, at)
    cells = _build_cells(query)
    contrasts = _build_joint_contrasts(query, cells)
    ratios = evaluate_contrasts(
        fit, np.vstack([contrasts, [-1, -1, 1] @ contrasts]), check_alpha(alpha), method
    )
    if not np.isfinite(ratios.estimate).all():
        remedy = f"Use penalty={fit.model.separation_remedy}" if ratios.estimable.all() else "Merge levels"
        cause = "the data are separated" if ratios.estimable.all() else "a combination is not estimable"
        raise GlmkitError(f"The ratios of {first} and {second} are not all finite: {cause}. {remedy}.")
    with np.errstate(over="ignore"):
        ratio_values = np.column_stack([np.exp(ratios[:3]).T, ratios.p_value])
    additive_values = estimate_additive_interaction(fit, contrasts, alpha, method)
    values = np.vstack([[1, nan, nan, nan], ratio_values[:3], additive_values, ratio_values[3]])
    counts = np.vstack([_count_cells(query, cells), np.full((len(_MEASURE_LABELS), 2), nan)])

    has_counts, heading = not np.isnan(counts).all(), get_estimate_heading(fit)
    rows = [Row([f"Joint effects ({heading})"], "section")]
    names = [*map(labeler.format_setting, cells), *_MEASURE_LABELS.values()]
    measures = ["ratio"] * len(cells) + list(_MEASURE_LABELS)
    for index, (name, measure, (*numbers, p_value)) in enumerate(zip(names, measures, values.tolist())):
        if index == len(cells):
            rows.append(Row(["Interaction"], "section"))
        is_ratio = measure.startswith("ratio")
        text = format_estimate(
            *numbers, ratios=is_ratio, digits=2 if digits is None and not is_ratio else digits
        )
        texts = [text if index else "Reference", "" if isnan(p_value) else format_p_value(p_value, p_digits)]
        rows.append(Row([name, *[format_event_counts(fit, *counts[index])] * has_counts, *texts], "indented"))
    header = [
        "Exposure",
        *[get_count_heading(fit)] * has_counts,
        f"Estimate ({100 * (1 - alpha):g}% CI)",
        "p",
    ]
    notes = [
        build_abbreviation_note([fit], None),
        build_data_note(fit, labeler),
        build_method_note(fit, [], method, has_row_tests=True),
        _build_definition_note(query, labeler, method, bool((ratios.estimate[:2] < 0).any())),
        build_diagnostic_note(fit, []),
    ]
    frame = pd.DataFrame(
        np.hstack([counts, values]), columns=["events", "n", "estimate", "conf_low", "conf_high", "p_value"]
    )
    frame.insert(0, "measure", measures)
    frame.insert(1, "contrast", [*map(format_setting, cells), *[""] * len(_MEASURE_LABELS)])
    return PublicationTable(header, rows, title, (), (), select_footnotes(notes, footnotes), frame)


def _build_cells(query: EffectQuery) -> list[Setting]:
    """Return the settings with neither exposure, only the first, only the second, and both."""
    first, second = query.variables
    if second not in query.predictors.get_moderators(first):
        raise GlmkitError(
            f"The model has no interaction of {first.name} and {second.name}, so it assumes that their "
            f"ratios multiply. Give two different variables, and add {first.name}:{second.name} to the "
            "formula."
        )
    for variable in query.variables:
        if variable.name in query.at:
            raise GlmkitError(f"{variable.name} is an exposure. Give its values with between=, not at=.")
        for other in query.predictors.get_moderators(variable):
            if other not in query.variables and other.name not in query.at:
                raise GlmkitError(
                    f"The effect of {variable.name} depends on {other.name}. Set at={{{other.name!r}: ...}}."
                )
    first_values, second_values = (_select_values(query, variable) for variable in query.variables)
    return [{first.name: a, second.name: b} for b in second_values for a in first_values]


def _select_values(query: EffectQuery, variable: Variable) -> Sequence[Value]:
    """Return the unexposed and the exposed value."""
    if variable.name in query.between:
        return query.between[variable.name]
    if len(levels := query.observed.get_levels(variable) or ()) != 2:
        raise GlmkitError(
            f"{variable.name} does not have two levels. Give between={{{variable.name!r}: (unexposed, "
            "exposed)}."
        )
    return levels if levels[0] == query.observed.get_reference(variable) else levels[::-1]


def _build_joint_contrasts(query: EffectQuery, cells: Sequence[Setting]) -> Floats:
    """Return the contrasts of the three exposed cells with the unexposed one."""
    first, second = query.variables
    comparisons = [
        Comparison(
            variable,
            cells[new][variable.name],
            cells[old][variable.name],
            {**query.at, **cells[old]},
            "level",
        )
        for variable, new, old in ((first, 1, 0), (second, 2, 0), (second, 3, 1))
    ]
    contrasts = build_contrasts(query.predictors, comparisons)
    contrasts[2] += contrasts[0]
    return contrasts


def _count_cells(query: EffectQuery, cells: Sequence[Setting]) -> Floats:
    """Return each cell's event count and total; NaN without rows, or for a continuous exposure."""
    observed, (first, second) = query.observed, query.variables
    if not observed.has_variables or not all(map(observed.get_levels, query.variables)):
        return np.full((len(cells), 2), nan)
    comparisons = [
        Comparison(first, cell[first.name], None, {**query.at, second.name: cell[second.name]}, "level")
        for cell in cells
    ]
    return count_events(query, comparisons) * [nan if get_count_heading(observed.fit) == "N" else 1, 1]


def _build_definition_note(query: EffectQuery, labeler: Labeler, method: str, is_protective: bool) -> str:
    note = (
        "RERI is the joint ratio less both single ratios, plus 1, and is 0 if the effects add. The "
        "attributable proportion is RERI over the joint ratio."
    )
    note += " Both have delta-method standard errors." * (method == "wald")
    if query.observed.fit.family.ratio == "odds ratio":
        note += " From odds ratios, they approximate those of risks only if the outcome is rare."
    if is_protective:
        note += " A single ratio is below 1, so the reference is not the combination with the lowest risk."
    if covariates := list_omitted_variables(query, labeler):
        note += f" Adjusted for {covariates}."
    return note + (f" At {labeler.format_setting(query.at)}." if query.at else "")
