"""The rows and columns of a publication table, built from the results of one or more models."""

from collections.abc import Hashable, Iterator, Sequence
from math import isnan, nan
from typing import Literal, NamedTuple

import pandas as pd

from glmkit.effects.contrasts import Comparison, EffectQuery
from glmkit.effects.settings import format_setting, to_list
from glmkit.effects.splines import Spline
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.report.display_options import DisplayOptions
from glmkit.report.effects import (
    Effect,
    Effects,
    Names,
    count_events,
    format_event_counts,
    get_count_heading,
    get_outcomes,
)
from glmkit.report.footnotes import get_estimate_heading
from glmkit.report.format import format_estimate, format_p_value, format_percentage
from glmkit.report.labels import Labeler
from glmkit.report.level_order import sort_levels
from glmkit.report.render import Row, Span

_STATUS_LABELS = {
    "reference": "Reference",
    "undetermined": "Undetermined",
    "degenerate": "Degenerate",
    "aliased": "Not estimable",
    "not converged": "Not converged",
}
_FRAME_COLUMNS = "model class variable contrast at events n estimate conf_low conf_high p_value p_term status"

type RowKey = tuple[Hashable, ...]  # identifies a comparison across models
type RowCounts = dict[RowKey, tuple[float, float, str]]  # the event count, the total and the percentage


class ColumnGroup(NamedTuple):
    """One model's columns."""

    name: str
    query: EffectQuery
    comparisons: list[Comparison]
    results: Effects

    @property
    def fit(self) -> BaseFit:
        return self.query.observed.fit


class RowSpec(NamedTuple):
    """A row of a table or of a forest plot, without any model's numbers."""

    label: str
    style: Literal["section", "group", "indented"]
    key: RowKey | None = None  # the comparison that it shows
    term: Names | None = None  # the test that it shows
    spline: Spline | None = None  # the spline whose knots and test of non-linearity it shows


class Arrangement:
    """The results of several models, aligned by class, variable and comparison."""

    def __init__(
        self, groups: Sequence[ColumnGroup], labeler: Labeler, alpha: float, options: DisplayOptions
    ) -> None:
        self.groups, self.labeler, self.alpha, self.options = groups, labeler, alpha, options
        self.effects = [
            {_build_key(effect.outcome, effect.comparison): effect for effect in group.results.effects}
            for group in groups
        ]
        self._classes = sort_levels(
            {outcome: None for group in groups for outcome in get_outcomes(group.fit)}
        )
        self._comparisons: dict[str, dict[RowKey, Comparison]] = {}
        for group in groups:
            for comparison in group.comparisons:
                by_key = self._comparisons.setdefault(comparison.variable.name, {})
                by_key.setdefault(_build_key(None, comparison), comparison)
        self._term_factors = {
            names: factors for group in groups for names, factors in group.results.term_factors.items()
        }
        # A term's test covers all classes, so it cannot appear in one class's section.
        self.has_row_tests = not self._term_factors or self._classes != [None]
        self._single_row_variables = self._select_single_row_variables()

        group_by_query = {group.query: group for group in groups}  # crude and adjusted share one
        counts_by_query = {query: _count_rows(group) for query, group in group_by_query.items()}
        self._row_counts = [counts_by_query[group.query] for group in groups]
        # All models share one count column, unless they were fitted to different rows.
        merged = {key: value for row_counts in self._row_counts for key, value in row_counts.items()}
        has_same_rows = len(
            {(group.fit.nobs, get_count_heading(group.fit)) for group in groups}
        ) == 1 and all(row_counts.items() <= merged.items() for row_counts in self._row_counts)
        self.shared_counts = merged if has_same_rows else {}
        self._group_counts = [{} if has_same_rows else row_counts for row_counts in self._row_counts]

    def build_header(self) -> tuple[list[str], list[Span]]:
        header, spans = ["Characteristic"], []
        if self.shared_counts:
            header.append(self.format_count_heading(self.groups[0].fit))
        for group, row_counts in zip(self.groups, self._group_counts):
            start, heading = len(header), self.options.ratio_name or get_estimate_heading(group.fit)
            if row_counts:
                header.append(self.format_count_heading(group.fit))
            if group.fit.model.has_standard_errors:
                header += [f"{heading} ({100 * (1 - self.alpha):g}% CI)", "p"]
            else:
                header.append(heading)
            if group.name:
                spans.append(Span(group.name, start, len(header)))
        return header, spans

    def build_rows(self) -> list[Row]:
        return [
            Row([label] if style == "section" else [label, *self._generate_cells(key, term, spline)], style)
            for label, style, key, term, spline in self.generate_row_specs()
        ]

    def generate_row_specs(self) -> Iterator[RowSpec]:
        for outcome in self._classes:
            if outcome is not None:
                yield RowSpec(self.format_class_heading(outcome), "section")
            for name, comparisons in self._comparisons.items():
                yield from self._generate_variable_rows(outcome, name, list(comparisons.values()))
                if outcome is None:
                    yield from self._generate_spline_rows(name)
        if self.has_row_tests and self._term_factors:
            yield RowSpec("All classes together", "section")
        for names, factors in self._term_factors.items():
            if not self._is_variable_test(names):
                yield RowSpec(" × ".join(map(self.labeler.get_variable_label, factors)), "group", None, names)
        if self._classes != [None]:
            for name in self._comparisons:
                yield from self._generate_spline_rows(name, f"{self.labeler.get_variable_label(name)}: ")

    def _generate_spline_rows(self, name: str, prefix: str = "") -> Iterator[RowSpec]:
        results = [group.results.splines for group in self.groups]
        for spline in dict.fromkeys(s for splines in results for s in splines if s.variable == name):
            is_tested = any(not isnan(splines.get(spline, nan)) for splines in results)
            label = f"{prefix}{'Non-linearity' if is_tested else 'Spline'} ({spline.format_knots()})"
            yield RowSpec(label, "indented", spline=spline)

    def build_single_row_note(self) -> str:
        if self._single_row_variables and any(self._row_counts):
            return "Where a row compares two levels, its counts are those of the first."
        return ""

    def build_frame(self) -> pd.DataFrame:
        """Return the unrounded numbers, with one row for each model and comparison."""
        records: list[tuple[object, ...]] = []
        for group, effects, row_counts in zip(self.groups, self.effects, self._row_counts):
            model_name, tests = group.name or "Adjusted", group.results.tests
            for key in (
                _build_key(outcome, c) for outcome in get_outcomes(group.fit) for c in group.comparisons
            ):
                outcome, comparison, *numbers, status = effects[key]
                name = comparison.variable.name
                labels = model_name, outcome, name, comparison.label, format_setting(comparison.at)
                event_count, total, _ = row_counts.get(key, (nan, nan, ""))
                sizes = event_count if get_count_heading(group.fit) != "N" else nan, total
                records.append((*labels, *sizes, *numbers, tests.get((name,), nan), status))
            records += [
                (model_name, None, ":".join(names), "", "", *[nan] * 6, p_value, "interaction")
                for names, p_value in tests.items()
                if len(names) > 1
            ]
        frame = pd.DataFrame(records, columns=_FRAME_COLUMNS.split())
        if p_nonlinear := {
            (group.name or "Adjusted", spline.variable): p_value
            for group in self.groups
            for spline, p_value in group.results.splines.items()
        }:
            frame["p_nonlinear"] = [
                p_nonlinear.get(key, nan) for key in zip(frame["model"], frame["variable"])
            ]
        if self._classes == [None]:
            return frame.drop(columns="class")
        return frame.assign(**{"class": pd.Series([record[1] for record in records], dtype=object)})

    def get_effect(self, outcome: Hashable, comparison: Comparison) -> Effect:
        """Return the first model's result for a comparison."""
        return self.effects[0][_build_key(outcome, comparison)]

    def get_counts(self, outcome: Hashable, comparison: Comparison) -> tuple[float, float]:
        """Return the first model's event count and total in a comparison's level and stratum."""
        return self._row_counts[0].get(_build_key(outcome, comparison), (nan, nan, ""))[:2]

    def format_comparison_counts(self, outcome: Hashable, comparison: Comparison) -> str:
        return self._format_counts(self.groups[0].fit, self._row_counts[0], _build_key(outcome, comparison))

    def _select_single_row_variables(self) -> set[str]:
        binary_names = {
            name
            for name, comparisons in self._comparisons.items()
            if all(comparison.kind == "level" for comparison in comparisons.values())
            and len({comparison.new for comparison in comparisons.values()}) == 2
        }
        if isinstance(self.options.single_row, bool):
            return binary_names if self.options.single_row else set()
        selected_names: set[str] = set()
        for key in to_list(self.options.single_row):
            candidates = [group.query.predictors for group in self.groups]
            names = {predictors[key].name for predictors in candidates if key in predictors}
            if not names or not names <= binary_names:
                raise GlmkitError(
                    f"single_row names {key!r}, which is not a two-level variable of this table. "
                    f"Its two-level variables are: {', '.join(sorted(binary_names)) or 'none'}."
                )
            selected_names |= names
        return selected_names

    def _is_variable_test(self, names: Names) -> bool:
        """Whether the test belongs on its variable's row: not that of ``a`` if ``I(a / b)`` is a term."""
        is_in_compound_term = any(
            names[0] in other_names and factors != other_names
            for other_names, factors in self._term_factors.items()
        )
        return len(names) == 1 and not self.has_row_tests and not is_in_compound_term

    def format_class_heading(self, outcome: Hashable) -> str:
        metadata = next(
            group.fit for group in self.groups if outcome in get_outcomes(group.fit)
        ).model.metadata
        assert metadata.levels
        name = metadata.response_name
        classes = (self.labeler.get_level_label(name, level) for level in (outcome, metadata.levels[0]))
        return f"{self.labeler.get_variable_label(name)}: {' vs '.join(classes)}"

    def _generate_variable_rows(
        self, outcome: Hashable, name: str, comparisons: list[Comparison]
    ) -> Iterator[RowSpec]:
        label = self.labeler.get_variable_label(name)
        term = (name,) if self._is_variable_test((name,)) else None
        if is_single_row := name in self._single_row_variables:
            comparisons = [comparison for comparison in comparisons if comparison.new != comparison.old]
        row_labels = [self.labeler.format_comparison(c, with_reference=is_single_row) for c in comparisons]
        first = comparisons[0]
        if len(comparisons) == 1 and (is_single_row or first.kind != "level") and not first.at:
            label += "" if row_labels == ["per 1"] else f" ({row_labels[0]})"
            yield RowSpec(label, "group", _build_key(outcome, first), term)
            return
        yield RowSpec(label, "group", None, term)
        for row_label, comparison in zip(row_labels, comparisons):
            yield RowSpec(row_label, "indented", _build_key(outcome, comparison))

    def _generate_cells(self, key: RowKey | None, term: Names | None, spline: Spline | None) -> Iterator[str]:
        if self.shared_counts:
            yield self._format_counts(self.groups[0].fit, self.shared_counts, key)
        for group, effects, row_counts in zip(self.groups, self.effects, self._group_counts):
            effect = None if key is None else effects.get(key)
            if row_counts:
                yield self._format_counts(group.fit, row_counts, key)
            yield "" if effect is None else self.format_effect(group.fit, effect)
            if group.fit.model.has_standard_errors:
                p_value = effect.p_value if effect and self.has_row_tests else nan
                p_value = p_value if term is None else group.results.tests.get(term, nan)
                p_value = p_value if spline is None else group.results.splines.get(spline, nan)
                yield "" if isnan(p_value) else format_p_value(p_value, self.options.p_digits)

    def format_count_heading(self, fit: BaseFit) -> str:
        heading = get_count_heading(fit)
        if self.options.percentages and heading.startswith("Count/"):
            raise GlmkitError("percentages=True is undefined for a count response. Omit percentages=.")
        unit = "weighted %" if fit.model.has_sampling_weights else "%"
        return f"{heading} ({unit})" if self._shows_percentages(fit) else heading

    def _shows_percentages(self, fit: BaseFit) -> bool:
        if (
            self.options.percentages is None
        ):  # unweighted counts alone would misdescribe a survey's population
            return fit.model.metadata.is_survey and not get_count_heading(fit).startswith("Count/")
        return self.options.percentages

    def _format_counts(self, fit: BaseFit, row_counts: RowCounts, key: RowKey | None) -> str:
        if key not in row_counts:
            return ""
        event_count, total, percentage = row_counts[key]
        text = format_event_counts(fit, event_count, total)
        return f"{text} ({percentage})" if self._shows_percentages(fit) else text

    def format_effect(self, fit: BaseFit, effect: Effect) -> str:
        if effect.status in _STATUS_LABELS:
            return _STATUS_LABELS[effect.status]
        numbers = effect.estimate, effect.conf_low, effect.conf_high
        return format_estimate(*numbers, ratios=fit.family.ratio is not None, digits=self.options.digits)


def list_comparisons(query: EffectQuery) -> list[Comparison]:
    """Return the comparisons of all requested variables, with levels and strata in display order."""
    return [c for variable in query.variables for c in _sort_comparisons(query.build_comparisons(variable))]


def _sort_comparisons(comparisons: list[Comparison]) -> list[Comparison]:
    coordinates = [(*comparison.at.values(), comparison.new) for comparison in comparisons]
    ranks = [
        {value: rank for rank, value in enumerate(sort_levels(dict.fromkeys(values)))}
        for values in zip(*coordinates)
    ]
    sort_keys = [[rank[value] for rank, value in zip(ranks, values)] for values in coordinates]
    return [comparisons[index] for index in sorted(range(len(comparisons)), key=sort_keys.__getitem__)]


def _build_key(outcome: Hashable, comparison: Comparison) -> RowKey:
    baseline = None if comparison.kind == "level" else comparison.old
    return (
        outcome,
        comparison.variable.name,
        comparison.kind,
        comparison.new,
        baseline,
        *comparison.at.items(),
    )


def _count_rows(group: ColumnGroup) -> RowCounts:
    row_counts: RowCounts = {}
    if not group.query.observed.has_rows:
        return row_counts
    fit, is_weighted = group.fit, group.fit.model.has_sampling_weights
    sample_weight = fit.totals.weight if is_weighted else fit.nobs
    for variable in group.query.variables:
        if comparisons := [comparison for comparison in group.comparisons if comparison.variable is variable]:
            counts = count_events(group.query, comparisons)
            weights = count_events(group.query, comparisons, use_weights=True) if is_weighted else counts
            for comparison, (*event_counts, total), (*event_weights, weight) in zip(
                comparisons, counts.tolist(), weights.tolist()
            ):
                if not isnan(total):
                    for outcome, event_count, event_weight in zip(
                        get_outcomes(fit), event_counts, event_weights
                    ):
                        ratio = (
                            (weight, sample_weight)
                            if get_count_heading(fit) == "N"
                            else (event_weight, weight)
                        )
                        row_counts[_build_key(outcome, comparison)] = (
                            event_count,
                            total,
                            format_percentage(*ratio),
                        )
    return row_counts
