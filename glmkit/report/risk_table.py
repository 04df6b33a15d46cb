"""The table of standardized risks, with their differences and ratios."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from math import isnan

import pandas as pd

from glmkit.effects.attributable_fraction import compute_attributable_fraction
from glmkit.effects.contrasts import Comparison, EffectQuery
from glmkit.effects.margins import choose_compared_values, prepare_variables, standardized_risks
from glmkit.effects.response_scale import get_logarithm_base
from glmkit.effects.settings import Setting, Value, to_list
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import count_events, format_event_counts, get_count_heading, has_events
from glmkit.report.footnotes import (
    build_data_note,
    build_diagnostic_note,
    build_method_note,
    describe_offsets,
)
from glmkit.report.format import format_estimate, format_p_value
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.publication_table import PublicationTable, list_omitted_variables
from glmkit.report.render import Row

_FRACTION_NOTE = (
    "AF, attributable fraction: the percentage of expected outcomes that would not occur if every row had "
    "the reference level."
)


def risk_table(
    fit: BaseFit,
    exposure: str,
    *,
    between: Sequence[Value] | None = None,
    at: Setting | None = None,
    by: str | Iterable[str] | None = None,
    attributable_fraction: bool = False,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Tabulate `standardized_risks`: one row per level, with its risk, risk difference and risk ratio.

    Parameters
    ----------
    exposure : str
    between, at, by, alpha, method
        As in `standardized_risks`.
    attributable_fraction : bool
        Whether to add the fraction of the expected outcomes in the fitted rows that would not occur if every
        row had the reference level. With ``by=exposure``, this is the fraction among the exposed.
    digits : int, optional
        Decimals of all estimates. By default, percentages have one, or more if risks are below 1%.
    labels, levels, title, p_digits, footnotes
        As in `Fit.table`.

    Returns
    -------
    PublicationTable
        ``to_frame`` has the rows of `standardized_risks`, with its index as columns, and then any rows whose
        ``measure`` is "attributable fraction". Its risks are proportions, not percentages.
    """
    DisplayOptions(digits, p_digits)
    fit.model.metadata.check_unconditional("risk_table()")
    if not isinstance(exposure, str):
        raise GlmkitError(f"exposure must be the name of one variable, not {exposure!r}.")
    by = by if by is None or isinstance(by, str | dict) else list(by)
    frame = standardized_risks(fit, exposure, between=between, at=at, by=by, alpha=alpha, method=method)
    observed = prepare_variables(fit, [exposure], at)[0]
    variable = observed.predictors[exposure]
    values = choose_compared_values(observed, variable, between) or [0, 1]
    if attributable_fraction:
        frame = pd.concat(
            [frame, compute_attributable_fraction(fit, exposure, values[0], at, by, alpha, method)]
        )

    metadata, query = fit.model.metadata, EffectQuery(fit, exposure)
    group_names = [metadata.response_name] * metadata.predicts_classes + list(to_list(by))
    group_levels = {name: frame.index.unique(index) for index, name in enumerate(group_names)}
    labeler = Labeler([fit], labels, levels, group_levels)
    is_risk = has_events(fit) or metadata.predicts_classes
    cells = _format_estimates(frame, is_risk, digits, p_digits)
    header, counts = ["Exposure"], [list[str]() for _ in values]
    if (
        by is None
        and not metadata.predicts_classes
        and observed.has_variables
        and observed.get_levels(variable)
    ):
        comparisons = [Comparison(variable, value, values[0], {}, "level") for value in values]
        if all(value in (query.observed.get_levels(query.variables[0]) or ()) for value in values):
            header.append(get_count_heading(fit))
            counts = [[format_event_counts(fit, *pair)] for pair in count_events(query, comparisons)]
    comparison_headings = ["Risk difference, %", "Risk ratio"] if is_risk else ["Difference", "Ratio"]
    has_ratio = "ratio" in next(iter(cells.values()))
    headings = ["Risk, %" if is_risk else "Mean", *comparison_headings[: 1 + has_ratio]]
    interval = f" ({100 * (1 - alpha):g}% CI)" * fit.model.has_standard_errors
    header += [*(heading + interval for heading in headings), "p"]
    header += [f"AF, %{interval}"] * attributable_fraction

    rows = []
    for group, block in cells.items():
        if group:
            parts = (labeler.format_setting({name: value}) for name, value in zip(group_names, group))
            rows.append(Row(["; ".join(parts)], "section"))
        fraction = [""] * (len(header) - 2) + block.get("attributable fraction", [])
        rows.append(Row([labeler.get_variable_label(variable.name), *fraction], "group"))
        columns = [block.get("risk") or block["mean"]]
        columns += [["Reference", *block[name]] for name in ("difference", "ratio") if name in block]
        for value, count, *texts in zip(values, counts, *columns, ["", *block["p"]], strict=True):
            rows.append(Row([labeler.get_level_label(variable.name, value), *count, *texts], "indented"))

    notes = [
        "CI, confidence interval.",
        build_data_note(fit, labeler),
        build_method_note(fit, [], method, has_row_tests=True),
        " ".join(_generate_definitions(query, labeler, at, by is not None, is_risk)),
        _FRACTION_NOTE * attributable_fraction,
        build_diagnostic_note(fit, []),
    ]
    numbers = frame.reset_index(allow_duplicates=True)
    return PublicationTable(header, rows, title, (), (), select_footnotes(notes, footnotes), numbers)


def _format_estimates(
    frame: pd.DataFrame, is_risk: bool, digits: int | None, p_digits: int
) -> dict[tuple[Hashable, ...], dict[str, list[str]]]:
    """Return the cells of each class and subgroup, by measure. The differences' p-values are under "p"."""
    cells: dict[tuple[Hashable, ...], dict[str, list[str]]] = {}
    largest_risk = frame["estimate"][[key[-2] in ("risk", "mean") for key in frame.index]].max()
    risk_digits = 1 + sum(largest_risk < 10.0**-exponent for exponent in range(2, 8))
    rows = frame[["estimate", "conf_low", "conf_high", "p_value"]].to_numpy().tolist()
    for (*group, measure, _), (*numbers, p_value) in zip(frame.index, rows):
        block, decimals = cells.setdefault(tuple(group), {}), digits
        if (is_fraction := measure == "attributable fraction") or (is_risk and measure != "ratio"):
            numbers = [100 * number for number in numbers]
            decimals = (1 if is_fraction else risk_digits) if digits is None else digits
        text = format_estimate(*numbers, ratios=measure == "ratio", digits=decimals)
        block.setdefault(measure, []).append("Not estimable" if isnan(numbers[0]) else text)
        if measure == "difference":
            block.setdefault("p", []).append("" if isnan(p_value) else format_p_value(p_value, p_digits))
    return cells


def _generate_definitions(
    query: EffectQuery, labeler: Labeler, at: Setting | None, has_subgroups: bool, is_risk: bool
) -> Iterator[str]:
    fit, rows = query.observed.fit, "each subgroup's rows" if has_subgroups else "the fitted rows"
    yield (
        f"{'Risks' if is_risk else 'Means'} are predictions with the exposure set to each level, averaged "
        f"over {rows}, whose covariates the intervals treat as fixed. p tests the difference."
    )
    if is_risk:
        yield "Differences are in percentage points."
    if covariates := list_omitted_variables(query, labeler):
        yield f"Standardized for {covariates}."
    if at:
        yield f"At {labeler.format_setting(at)}."
    if describe_offsets(fit, labeler) and not at:
        yield "Each row keeps its offset."
    if fit.model.random_intercept:
        yield "Predictions are averaged over the random intercept."
    if not is_risk and (spec := fit.model.metadata.spec) and get_logarithm_base(spec.response):
        yield "The ratio is that of the geometric means."
