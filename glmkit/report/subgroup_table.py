"""The subgroup analysis of a paper: an exposure's effect within the levels of each variable in turn."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan, nan
from typing import NamedTuple

import pandas as pd
lazy from matplotlib.axes import Axes

from glmkit.effects.contrasts import Comparison, EffectQuery
from glmkit.effects.interaction_fits import fit_interaction
from glmkit.effects.settings import Setting, format_setting, to_label, to_list
from glmkit.effects.term_groups import TermComponents
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.arrangement import Arrangement, ColumnGroup, list_comparisons
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import Effect, compute_adjusted_effects, get_count_heading, get_outcomes
from glmkit.report.footnotes import (
    build_abbreviation_note,
    build_data_note,
    build_diagnostic_note,
    build_method_note,
    generate_status_notes,
    get_estimate_heading,
    get_interval_name,
    get_test_name,
)
from glmkit.report.format import format_p_value
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.level_order import sort_levels
from glmkit.report.plots.forest import Forest, draw_forest, get_axis_label
from glmkit.report.publication_table import PublicationTable, list_omitted_variables
from glmkit.report.render import Row, Span

_FRAME_COLUMNS = (
    "class variable level contrast at events n reference_events reference_n estimate conf_low conf_high "
    "p_value p_interaction status"
)


@dataclass(frozen=True, repr=False)
class SubgroupTable(PublicationTable):
    """A table of effects by subgroup, which can also be drawn."""

    _forest: Forest | None = field(default=None, compare=False)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the table as a forest plot, with a dotted line at the overall estimate.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The text is outside the axes, so create their figure with ``layout="constrained"``.

        Returns
        -------
        matplotlib.axes.Axes
        """
        assert self._forest is not None
        return draw_forest(self._forest, ax)


class _Analysis(NamedTuple):
    """The results of the original fit, or of its interaction with one subgroup variable."""

    modifier: str | None
    group: ColumnGroup
    p_interaction: float = nan
    test_name: str = ""


def subgroups(
    fit: BaseFit,
    exposure: str,
    by: str | Iterable[str],
    *,
    per: Mapping[str, float] | None = None,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    percentages: bool | None = None,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
) -> SubgroupTable:
    """Tabulate an exposure's effect within each level of each variable in turn, with interaction tests.

    For each variable, the model is fitted again with that variable and its interaction with the exposure.

    Parameters
    ----------
    exposure : str
        A variable of the model.
    by : str or list of str
        Columns of the fitted table or expressions such as ``"age >= 65"``, with 2 to 30 distinct values
        each. They need not be in the model. A row that lacks one is dropped for that variable only.
    per, between, at, labels, levels, alpha, method
        As in `Fit.table`.
    title, digits, p_digits, percentages, ratio_name, footnotes
        As in `Fit.table`.

    Returns
    -------
    SubgroupTable
        ``plot`` draws it. ``to_frame`` has ``class`` if there are any, ``variable`` and ``level`` (None
        overall), ``contrast``, ``at``, ``events``, ``n``, ``reference_events``, ``reference_n``,
        ``estimate``, ``conf_low``, ``conf_high``, ``p_value``, ``p_interaction`` and ``status``.
    """
    options, modifiers = DisplayOptions(digits, p_digits, percentages, False, ratio_name), to_list(by)
    if not isinstance(exposure, str):
        raise GlmkitError(f"exposure must be the name of one variable, not {exposure!r}.")
    if not modifiers or isinstance(by, Mapping) or not all(isinstance(name, str) for name in modifiers):
        raise GlmkitError(f"by must be a column name or a list of names, not {by!r}.")
    query = EffectQuery(fit, exposure, per, between, None, at)
    analyses = [_Analysis(None, _evaluate_query(fit, query, check_alpha(alpha), method))]
    first = analyses[0].group.comparisons[0]
    if first.kind == "range":  # default values must not depend on the rows that a modifier drops
        per, between = None, {exposure: (first.old, first.new)}
    for modifier in dict.fromkeys(modifiers):
        refit = fit_interaction(fit, exposure, modifier)
        query = EffectQuery(refit, exposure, per, between, modifier, at)
        terms = TermComponents(query.observed)
        [p_value], name = terms.compute_p_values(
            [terms.find_interactions(query.variables[0], query.by)], method
        )
        [name_in_model] = query.by
        analyses.append(_Analysis(name_in_model, _evaluate_query(refit, query, alpha, method), p_value, name))

    labeler = Labeler([analysis.group.results.fits[0] for analysis in analyses], labels, levels)
    builder = _TableBuilder(analyses, labeler, alpha, options)
    rows, effects = zip(*builder.generate_rows())
    header, spans = builder.build_header()
    method_notes = list(_generate_method_notes(analyses, labeler, method))
    notes = [
        build_abbreviation_note([fit], ratio_name),
        build_data_note(fit, labeler),
        *method_notes,
        build_diagnostic_note(fit, [], describes_estimates=False),
        *_generate_refit_diagnostics(analyses, labeler),
        *generate_status_notes([analysis.group.results for analysis in analyses]),
    ]
    overall = [effect for effect in analyses[0].group.results.effects if effect.status != "reference"]
    forest = Forest(
        header,
        rows,
        effects,
        len(builder.count_headings),
        get_axis_label(fit, ratio_name),
        bool(fit.family.ratio),
        select_footnotes(method_notes, footnotes),
        spans[0].label if spans else "",
        overall[0].estimate if len(overall) == 1 else nan,
    )
    notes = select_footnotes(notes, footnotes)
    return SubgroupTable(header, rows, title, spans, (), notes, builder.build_frame(), forest)


def _evaluate_query(fit: BaseFit, query: EffectQuery, alpha: float, method: str | None) -> ColumnGroup:
    comparisons = list_comparisons(query)
    results = compute_adjusted_effects(fit, query, comparisons, alpha, method, tests=False)
    return ColumnGroup("", query, comparisons, results)


class _TableBuilder:
    """The header, rows and numbers of a subgroup table."""

    def __init__(
        self, analyses: Sequence[_Analysis], labeler: Labeler, alpha: float, options: DisplayOptions
    ) -> None:
        self._labeler, self._alpha, self._options = labeler, alpha, options
        self._parts = [(each, Arrangement([each.group], labeler, alpha, options)) for each in analyses]
        self._fit, comparisons = analyses[0].group.fit, _list_contrasts(analyses[0].group)
        first = comparisons[0]
        self._has_one_contrast = len({comparison.new for comparison in comparisons}) == 1
        self._count_heading = self._parts[0][1].format_count_heading(self._fit)
        self.count_headings = [self._count_heading]
        if first.kind == "level":
            new, old = (_format_arm(labeler, first, level) for level in (first.new, first.old))
            self.count_headings = [new if self._has_one_contrast else "Compared level", old]

    def build_header(self) -> tuple[list[str], list[Span]]:
        heading = self._options.ratio_name or get_estimate_heading(self._fit)
        headings = [f"{heading} ({100 * (1 - self._alpha):g}% CI)", "p for interaction"]
        header = ["Subgroup", *self.count_headings, *(headings if self._has_tests else [heading])]
        return header, [Span(self._count_heading, 1, 3)] * (len(self.count_headings) == 2)

    @property
    def _has_tests(self) -> bool:
        return self._fit.model.has_standard_errors

    def generate_rows(self) -> Iterator[tuple[Row, Effect | None]]:
        for outcome in sort_levels(dict.fromkeys(get_outcomes(self._fit))):
            if outcome is not None:
                yield Row([self._parts[0][1].format_class_heading(outcome)], "section"), None
            for analysis, arrangement in self._parts:
                yield from self._generate_block(outcome, analysis, arrangement)

    def _generate_block(
        self, outcome: Hashable, analysis: _Analysis, arrangement: Arrangement
    ) -> Iterator[tuple[Row, Effect | None]]:
        modifier, group, p_value, _ = analysis
        comparisons = _list_contrasts(group)
        is_single_row = modifier is None and len(comparisons) == 1 and not comparisons[0].at
        if not is_single_row:
            label = "Overall" if modifier is None else self._labeler.get_variable_label(modifier)
            test = [] if isnan(p_value) else [format_p_value(p_value, self._options.p_digits)]
            yield Row([label, *[""] * (len(self.count_headings) + 1), *test], "group"), None
        for comparison in comparisons:
            effect = arrangement.get_effect(outcome, comparison)
            counts = [arrangement.format_comparison_counts(outcome, arm) for arm in _list_arms(comparison)]
            label = "Overall" if is_single_row else self._format_label(comparison, modifier)
            cells = [label, *counts, arrangement.format_effect(group.fit, effect)]
            yield Row(cells, "group" if is_single_row else "indented"), effect

    def _format_label(self, comparison: Comparison, modifier: str | None) -> str:
        at = {name: value for name, value in comparison.at.items() if name != modifier}
        parts = [] if modifier is None else [self._labeler.get_level_label(modifier, comparison.at[modifier])]
        if at or not self._has_one_contrast:
            parts.append(self._labeler.format_comparison(comparison._replace(at=at), with_reference=True))
        return ": ".join(parts)

    def build_frame(self) -> pd.DataFrame:
        records, has_events = [], get_count_heading(self._fit) != "N"
        for outcome in get_outcomes(self._fit):
            for (modifier, group, p_value, _), arrangement in self._parts:
                for comparison in _list_contrasts(group):
                    at = dict(comparison.at)
                    level = None if modifier is None else to_label(at.pop(modifier))
                    counts = [nan] * 4
                    for index, arm in enumerate(_list_arms(comparison)):
                        event_count, total = arrangement.get_counts(outcome, arm)
                        counts[2 * index : 2 * index + 2] = event_count if has_events else nan, total
                    *numbers, status = arrangement.get_effect(outcome, comparison)[2:]
                    keys = outcome, modifier, level, comparison.label, format_setting(at)
                    records.append((*keys, *counts, *numbers, p_value, status))
        names = _FRAME_COLUMNS.split()
        frame = pd.DataFrame(records, columns=names, dtype=object).astype(dict.fromkeys(names[5:-1], float))
        return frame if self._fit.model.metadata.has_classes else frame.drop(columns="class")


def _list_contrasts(group: ColumnGroup) -> list[Comparison]:
    """Return the comparisons other than the reference level's, ordered by subgroup."""
    comparisons = [comparison for comparison in group.comparisons if comparison.new != comparison.old]
    for name in group.query.by:
        order = sort_levels(dict.fromkeys(comparison.at[name] for comparison in comparisons))
        comparisons = [c for level in order for c in comparisons if c.at[name] == level]
    return comparisons


def _list_arms(comparison: Comparison) -> list[Comparison]:
    """Return the comparisons that hold the counts of the compared level and of the reference level."""
    return (
        [comparison, comparison._replace(new=comparison.old)] if comparison.kind == "level" else [comparison]
    )


def _format_arm(labeler: Labeler, comparison: Comparison, level: Hashable) -> str:
    """Return a level's heading. A code or a yes/no label is ambiguous without the variable's name."""
    name = comparison.variable.name
    label = labeler.get_level_label(name, level)
    is_ambiguous = label.lower() in ("yes", "no", "true", "false") or not any(map(str.isalpha, label))
    return f"{labeler.get_variable_label(name)} = {label}" if is_ambiguous else label


def _generate_method_notes(
    analyses: Sequence[_Analysis], labeler: Labeler, method: str | None
) -> Iterator[str]:
    overall, fit = analyses[0].group, analyses[0].group.fit
    comparisons = [comparison._replace(at={}) for comparison in _list_contrasts(overall)]
    contrasts = dict.fromkeys(labeler.format_comparison(c, with_reference=True) for c in comparisons)
    note = f"Effect of {labeler.get_variable_label(comparisons[0].variable.name)} ({'; '.join(contrasts)})"
    if covariates := list_omitted_variables(overall.query, labeler):
        note += f", adjusted for {covariates}"
    yield f"{note}. Each variable's rows are from the model with that variable and its interaction added."
    note = build_method_note(fit, [], method, has_row_tests=False)
    if test_names := sorted({get_test_name(each.test_name) for each in analyses if each.test_name}):
        classes = " in all classes together" * fit.model.metadata.has_classes
        note += f" Interactions have {' or '.join(test_names)} tests{classes}, not adjusted for multiplicity."
    yield note
    for modifier, group, *_ in analyses[1:]:
        details = []
        if dropped_count := fit.nobs - group.fit.nobs:
            details.append(
                f"missing in {dropped_count:,} observation{'s' * (dropped_count != 1)}, excluded here"
            )
        if method is None and group.fit.interval_method != fit.interval_method:
            details.append(f"{get_interval_name(group.fit, group.fit.interval_method)} intervals")
        if details:
            yield f"{labeler.get_variable_label(str(modifier))}: {'; '.join(details)}."


def _generate_refit_diagnostics(analyses: Sequence[_Analysis], labeler: Labeler) -> Iterator[str]:
    """Yield the diagnostics of the interaction fits that the original fit does not have."""
    reported = {diagnostic.message for diagnostic in analyses[0].group.fit.model.diagnostics}
    for modifier, group, *_ in analyses[1:]:
        for diagnostic in group.fit.model.diagnostics:
            if diagnostic.message not in reported:
                reported.add(diagnostic.message)
                yield f"In the model with {labeler.get_variable_label(str(modifier))}: {diagnostic.message}"
