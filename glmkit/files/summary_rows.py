"""Detection of totals and means among the rows of a table. A label nominates a row; arithmetic decides."""

import heapq
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints

SUMMARY_WORDS = ("total", "totals", "sum", "mean", "average", "median")
_LABEL_SUFFIX = r"\.?(\s*\(.*\))?:?"
SUMMARY_LABEL = re.compile(
    rf"(?i)((.+ |sub-?)?totals?|(sub-?)?total\b.*|sum|mean|average|median){_LABEL_SUFFIX}"
)
# These can be names or levels, so they count only next to a confirmed summary row.
STATISTIC_LABEL = re.compile(
    r"(?i)(s\.?[de]m?|std|st(d|andard)?\.? ?(dev|err)\w*|var(iance)?|cv|m(in|ax)(imum)?|range|iqr|count|n)"
    + _LABEL_SUFFIX
)
_TAIL_ROW_COUNT = 4
_MAX_REJECTED_LABEL_COUNT = 20
# Upper bounds on the estimated probability that a data row matches by coincidence.
_MAX_CHANCE_LABELLED, _MAX_CHANCE_UNLABELLED = 0.05, 1e-3

type _Statistic = Callable[[Floats], float]
_BASIC_STATISTICS: tuple[_Statistic, ...] = (np.sum, np.mean)
_LABELLED_STATISTICS: tuple[_Statistic, ...] = (*_BASIC_STATISTICS, np.median, len)
_ALL_STATISTICS: tuple[_Statistic, ...] = (
    *_LABELLED_STATISTICS,
    np.min,
    np.max,
    np.std,
    lambda terms: np.std(terms, ddof=1),
)


class _Match(NamedTuple):
    """A cell that equals a statistic of other cells in its column, up to display rounding."""

    chance: float
    is_sum: bool = False
    is_exact: bool = False


def find_labelled_summaries(
    columns: Sequence[Floats], labels: Mapping[int, str], statistic_rows: Sequence[int]
) -> list[int]:
    """Return the rows in `labels` whose numbers summarize other rows.

    A label that also occurs in a row with other numbers is a level. `statistic_rows`, such as SD or N,
    may lie between the data and a summary row.
    """
    row_count, rows = len(columns[0]), sorted(labels)
    is_data, levels, summary_labels = np.ones(row_count, bool), set[str](), set[str]()
    summaries: list[int] = []
    has_evidence = False
    for index, (row, next_row) in enumerate(zip(rows, [*rows[1:], row_count])):
        # These limits bound the passes over a table in which free text matches the label pattern.
        is_outer = index == 0 or index >= len(rows) - 2 * _TAIL_ROW_COUNT
        if labels[row] in levels or (len(levels) > _MAX_REJECTED_LABEL_COUNT and not is_outer):
            continue
        ranges = [(summaries[-1] + 1 if summaries else 0, row), (row + 1, next_row)]
        if is_outer:
            data_stop = row
            while data_stop and (not is_data[data_stop - 1] or data_stop - 1 in statistic_rows):
                data_stop -= 1
            ranges += [(0, row), (0, data_stop), (row + 1, row_count)]
        term_sets = [start + np.flatnonzero(is_data[start:stop]) for start, stop in dict.fromkeys(ranges)]
        is_confirmed = any(
            _confirms_label(_match_row(columns, row, terms, _LABELLED_STATISTICS)) for terms in term_sets
        )
        # The subtotal of a one-row group repeats that row, which alone is no evidence.
        is_repeat = any(
            len(terms) == 1 and _repeats_row(columns, row, int(terms[0])) for terms in term_sets[:2]
        )
        if is_confirmed or (is_repeat and "total" in labels[row].lower()):
            summaries.append(row)
            summary_labels.add(labels[row])
            is_data[row] = False
            has_evidence |= is_confirmed
        elif labels[row] in summary_labels:  # Its earlier rows were wrongly excluded from the sums.
            remaining = {other: label for other, label in labels.items() if label != labels[row]}
            return find_labelled_summaries(columns, remaining, statistic_rows)
        else:
            levels.add(labels[row])
    return summaries if has_evidence else []


def find_unlabelled_summaries(
    columns: Sequence[Floats], is_label_blank: Callable[[int], bool], is_screening: bool = False
) -> Iterator[int]:
    """Yield the rows that match the sums or means of other rows too closely for coincidence.

    `is_screening` lowers the standard of evidence, for a first pass over only the requested columns.
    """
    is_data: Bools = np.logical_or.reduce([~np.isnan(column) for column in columns])
    numeric_rows = np.flatnonzero(is_data)
    outer_rows = {*numeric_rows[:1].tolist(), *numeric_rows[-_TAIL_ROW_COUNT:].tolist()}
    candidates = sorted({*outer_rows, *_find_running_sums(columns, 0)})
    previous_summary = visited = -1
    while candidates:
        if (row := heapq.heappop(candidates)) == visited:
            continue
        visited = row
        other_rows = slice(row) if row > numeric_rows[0] else slice(row + 1, None)
        if previous_summary < 0 and not _is_near_sum_or_means(columns, row, other_rows):
            continue
        above = np.flatnonzero(is_data[:row])
        term_sets = [above] if len(above) else [numeric_rows[numeric_rows > row]]
        if previous_summary >= 0:
            term_sets.append(above[above > previous_summary])
        follows_summary = previous_summary >= 0 and not len(term_sets[-1]) and len(above)
        if follows_summary and row in outer_rows:
            matches = _match_row(columns, row, above, _ALL_STATISTICS)
            is_summary = all(matches)
        else:
            chance = min(
                _estimate_unlabelled_chance(_match_row(columns, row, terms, _BASIC_STATISTICS), is_screening)
                for terms in term_sets
            )
            if chance < 1 and is_label_blank(row):
                chance /= len(numeric_rows)
            if row not in outer_rows and previous_summary < 0:
                chance *= len(numeric_rows)  # Corrects for searching every row.
            is_summary = chance < (0.5 if is_screening else _MAX_CHANCE_UNLABELLED)
        if is_summary:
            yield row
            is_data[row], previous_summary = False, row
            for candidate in _find_running_sums(columns, row + 1):
                heapq.heappush(candidates, candidate)


@np.errstate(all="ignore")
def _is_near_sum_or_means(columns: Sequence[Floats], row: int, term_rows: slice) -> bool:
    """Screen `row` in one pass: a cell must match a sum, or all must be within the widest mean tolerance."""
    are_means = True
    for column in columns:
        if math.isnan(value := column[row]):
            continue
        terms = column[term_rows]
        total, count = terms.sum(), len(terms)
        if math.isnan(total):
            total, count = np.nansum(terms), count - int(np.count_nonzero(np.isnan(terms)))
        is_near_sum = abs(total - value) <= _compute_tolerance(value, 1, 0.1, count**0.5)
        if is_near_sum and _match_cell(float(value), terms, [np.sum]):
            return True
        are_means &= abs(total / count - value) <= _compute_tolerance(value, 1, 0.1, 1)
    return are_means


def _compute_tolerance(
    value: float, resolution: float, term_resolution: float, amplification: float
) -> float:
    """Bound the error of a statistic. A spreadsheet aggregates exact values, and exports rounded ones."""
    return (
        1e-6 * abs(value) + resolution / 2 + (term_resolution * amplification if term_resolution < 1 else 0)
    )


def _find_running_sums(columns: Sequence[Floats], start: int) -> Iterator[int]:
    """Yield the rows whose magnitude is a new maximum near the sum of the rows from `start`."""
    for column in columns:
        magnitudes: Floats = np.fmax(np.abs(column[start:]), 0.0)  # NaN becomes 0
        if len(magnitudes) > 2:
            maxima = np.maximum.accumulate(magnitudes[: magnitudes.argmax() + 1])
            rows = 2 + np.flatnonzero(maxima[2:] > 1.1 * maxima[1:-1])
            with np.errstate(all="ignore"):
                sums = np.nancumsum(column[start : start + rows.max(initial=0)])[rows - 1]
                yield from (start + rows[np.isclose(column[start + rows], sums, 0.01, 0)]).tolist()


def _repeats_row(columns: Sequence[Floats], row: int, other_row: int) -> bool:
    equalities = [column[row] == column[other_row] for column in columns if not np.isnan(column[row])]
    return bool(equalities) and all(equalities)


def _confirms_label(matches: Sequence[_Match | None]) -> bool:
    # A row of totals may also hold a rate, which is neither a sum nor a mean.
    if _combine_chances(matches, False) < _MAX_CHANCE_LABELLED:
        return True
    return (
        all(matches)
        and all(match and match.is_exact for match in matches)
        and any(match and match.chance < 1 for match in matches)
    )


def _estimate_unlabelled_chance(matches: Sequence[_Match | None], is_screening: bool) -> float:
    """Return `_combine_chances`, increased for the patterns that ordinary data produces most often."""
    chance = _combine_chances(matches, is_screening)
    if is_screening:
        return chance
    informative_count = sum(match.is_sum or match.chance < 0.1 for match in matches if match)
    if 2 * informative_count < len(matches):  # An outlier in one heavy-tailed column.
        return 1.0
    return chance if any(match and match.is_sum for match in matches) else 10 * chance


def _combine_chances(matches: Sequence[_Match | None], is_screening: bool) -> float:
    """Estimate the probability that a data row has all of `matches`."""
    if all(matches):
        return math.prod(match.chance for match in matches if match)
    # A mean next to an ordinary value is an imputed value or a design's centre point, so only sums count.
    chances = [match.chance for match in matches if match and match.is_sum]
    subset_count = 1 if is_screening else min(math.comb(len(matches), len(chances)), 10**12) * 10
    return min(1.0, math.prod(chances) * subset_count)


def _match_row(
    columns: Sequence[Floats], row: int, term_rows: Ints, statistics: Sequence[_Statistic]
) -> list[_Match | None]:
    """Match each number in `row` against `statistics` of its column over the ascending `term_rows`."""
    is_contiguous = len(term_rows) and term_rows[-1] - term_rows[0] < len(term_rows)
    selection = slice(term_rows[0], term_rows[-1] + 1) if is_contiguous else term_rows  # avoids copies
    with np.errstate(all="ignore"):
        return [
            _match_cell(float(column[row]), column[selection], statistics)
            for column in columns
            if not np.isnan(column[row])
        ]


def _match_cell(value: float, terms: Floats, statistics: Sequence[_Statistic]) -> _Match | None:
    terms = terms[~is_missing] if (is_missing := np.isnan(terms)).any() else terms
    if len(terms) < 2 or not math.isfinite(value):
        return None
    resolution, term_resolution = _get_resolution(np.array([value])), _get_resolution(terms[:1000])
    matches = []
    for statistic in statistics:
        is_sum, error = statistic is np.sum, abs(float(statistic(terms)) - value)
        tolerance = _compute_tolerance(
            value, resolution, term_resolution, len(terms) ** (0.5 if is_sum else -0.5)
        )
        if error <= tolerance:
            chance = _estimate_chance(value, terms, tolerance, is_sum) if statistic is not len else 1.0
            if resolution < term_resolution:  # The value has more decimals than the data.
                chance /= len(terms)
            matches.append(_Match(chance, is_sum, error <= 1e-9 * abs(value)))
    return min(matches, default=None)


def _estimate_chance(value: float, terms: Floats, tolerance: float, is_sum: bool) -> float:
    """Estimate the probability that a value distributed as `terms` is within `tolerance` of `value`."""
    nonzero_count = np.count_nonzero(terms)
    # Each term of a doubling series, such as serial dilutions, is close to the sum of the preceding terms.
    is_doubling = np.allclose([value, terms[-1]], 2 * terms[:-3:-1], 0.05, 0)
    is_halving = np.allclose([value, terms[0]], 2 * terms[:2], 0.05, 0)
    if nonzero_count < 2 or is_doubling or is_halving or not np.ptp(np.append(terms, value)):
        return 1.0
    chance = 2 * tolerance / max(2.5 * terms.std(), abs(value - terms.mean()))
    if is_sum and not terms.min() <= value <= terms.max():
        chance /= nonzero_count**3  # A heuristic discount for a value outside the range of the data.
    return float(min(0.99, max(chance, np.mean(np.abs(terms - value) <= tolerance))))


def _get_resolution(values: Floats) -> float:
    """Return the unit of the last decimal place that any of `values` needs."""
    return next((10.0**-digits for digits in range(15) if (values == values.round(digits)).all()), 0.0)
