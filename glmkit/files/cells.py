"""Conversion of a column of cells to numbers, booleans, dates or labels."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.files.numbers import parse_numbers
from glmkit.files.options import ReadOptions

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = r"\d{4}([-/.])\d\d?\1\d\d?"
_DAY_OR_MONTH_FIRST = (
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_DATE = rf"(?i)(?:{_YEAR_FIRST}|{_DAY_OR_MONTH_FIRST})(?:[T ]\d.*)?"
_QUANTITY = r"[-−]?[$€£¥]\s?[-−]?[\d.,]+|[-−]?[\d.,]+\s?(?:[$€£¥%]|(?:[^\W\d]|[°/])+)"
# Accountants' negative numbers, and laboratories' limits of detection.
_ANNOTATED_NUMBER = r"\([\d.,]+\)|[\d.,]+-|[<>≤≥]=? ?[\d.,]+"
# Placeholders for an absent value, which are missing only if listed in --na.
NO_VALUE_PATTERN = (
    r"(?i)[\W_]+|#.+|n\W*[adkr]\W*|[ks]\W+[ao]\W*|nil|null|miss(?:ing)?|unk(?:nown)?|no data"
    r"|not (?:available|applicable|known|done|measured|recorded)"
)
# Matches every cell that can be a number, a quantity, a boolean, a date or a missing number.
_VALUE_START = re.compile(rf"(?i)[\W\d]|inf|true|false|n/?a|{_MONTH} \d")
_CONFUSABLES = str.maketrans("‘’“”‐–—−", "''\"\"----", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_SINGLE_DIGIT_GROUP = r"[-+−]?\d{1,3}[.,]\d{3}"
# Up to this many values such as "10 mg" may be the arms of a trial; more are measurements.
_MAX_DOSE_LEVEL_COUNT = 10
_SPREADSHEET_ERRORS = frozenset(
    [
        "#NULL!",
        "#DIV/0!",
        "#VALUE!",
        "#REF!",
        "#NAME?",
        "#NUM!",
        "#SPILL!",
        "#CALC!",
        "#FIELD!",
        "#GETTING_DATA",
    ]
)
# The dtype for each kind of Python object that pyarrow and pyreadstat return.
_OBJECT_DTYPES = {
    **dict.fromkeys(("decimal", "integer", "floating", "mixed-integer-float", "empty"), "float64"),
    **dict.fromkeys(("date", "datetime"), "datetime64[us]"),
    "boolean": "boolean",
}


@dataclass(frozen=True)
class Cells:
    """One column as a reader returns it, indexed by row."""

    name: str
    values: pd.Series
    describe_row: Callable[[int], str]
    """Returns a row's location, such as "line 7 of trial.csv"."""
    decimal: str | None = "."
    """The decimal mark for an ambiguous cell such as 1,500, or None if the file does not determine it."""
    is_decimal_known: bool = False
    """Whether a cell or an option determines `decimal`, which is otherwise a default."""


def convert_column(cells: Cells, options: ReadOptions) -> pd.Series:
    """Infer the type of a column of a text file or a worksheet, and convert it."""
    is_text = options.is_text_column(cells.name)
    if cells.values.dtype.kind in "iufb" and not is_text:
        return cells.values if cells.values.dtype.kind == "b" else normalize_numbers(cells.values, options)
    column = _TextColumn(cells, options, is_typed=False)
    column.check_error_values()
    if not (is_text or column.has_only_words()):
        for parse in (column.parse_numbers, column.parse_booleans, column.parse_dates):
            if (values := parse()) is not None:
                return values
        column.check_units()
    return column.encode_labels()


def convert_typed_column(cells: Cells, options: ReadOptions) -> pd.Series:
    """Convert a column whose type the file stores. Strings are labels, whatever they resemble."""
    values, is_text = cells.values, options.is_text_column(cells.name)
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype.kind in "iufb":
        missing_levels = [level for level in values.cat.categories if format_code(level) in options.na]
        values = values.cat.remove_categories(missing_levels).cat.remove_unused_categories()
        if not is_text:
            return values
    elif values.dtype == object:
        inferred_type = pd.api.types.infer_dtype(values)
        values = values.astype(pd.api.types.pandas_dtype(_OBJECT_DTYPES.get(inferred_type, "object")))
    if values.dtype.kind in "iuf":
        values = normalize_numbers(values, options)
    if values.dtype.kind in "iufbMm" and not is_text:
        return values
    return _TextColumn(replace(cells, values=values), options, is_typed=True).encode_labels()


def format_code(value: object) -> str:
    """Format a stored value as a label, so that 2.0 becomes "2"."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def fold_label(label: str) -> str:
    """Normalize the case, width, spacing, quotes, dashes and trailing full stop of `label`."""
    normalized = unicodedata.normalize("NFKC", label).casefold()
    normalized = normalized if normalized.isascii() else normalized.translate(_CONFUSABLES)
    return " ".join(normalized.split()).removesuffix(".")


def normalize_numbers(numbers: pd.Series, options: ReadOptions) -> pd.Series:
    """Mask the codes in `options.na`, and convert integral floats to integers."""
    # Compared as numbers, so that --na -999 also covers -999.0.
    if options.na:
        codes = parse_numbers(pd.Series(list(options.na), dtype=object), options.decimal or ".")
        numbers = numbers.mask(numbers.isin(codes))
    # An empty row or a spelling such as 2.0 must not rename the level 2 of C(race).
    if (
        numbers.dtype.kind == "f"
        and _are_integral((values := numbers.to_numpy())[:100])
        and _are_integral(values)
    ):
        return numbers.astype(np.int64)
    return numbers


def _are_integral(values: Floats) -> bool:
    return bool((np.abs(values) < 2**53).all() and (values == values.round()).all())


class _TextColumn:
    """A column of text. Every method works on its distinct values, not on its rows."""

    def __init__(self, cells: Cells, options: ReadOptions, is_typed: bool) -> None:
        self.cells, self.name, self.options, self.raw = cells, cells.name, options, cells.values
        self.has_stored_order = isinstance(self.raw.dtype, pd.CategoricalDtype)
        try:
            self.codes, distinct = pd.factorize(self.raw, sort=self.has_stored_order)
        except TypeError:
            raise GlmkitError(
                f"The column {cells.name!r} holds lists or records. Store one number or label in each cell."
            ) from None
        cells_text = list(map(format_code, distinct.tolist()))
        stripped = [unicodedata.normalize("NFC", cell.strip()) for cell in cells_text]
        missing_tokens = {"", *options.na} if is_typed else set(options.get_missing_tokens(self.name))
        retained = np.flatnonzero([cell not in missing_tokens for cell in stripped])
        self.distinct_count = len(distinct)
        self.text = pd.Series(
            np.array(cells_text if is_typed else stripped, object)[retained], retained, object
        )

    @cached_property
    def counts(self) -> pd.Series[int]:
        counts = np.bincount(self.codes + 1, minlength=self.distinct_count + 1)
        return pd.Series(counts[self.text.index + 1], self.text.index)

    def has_only_words(self) -> bool:
        """Return whether every cell is a label, whatever the other cells are."""
        return bool(len(self.text)) and not any(map(_VALUE_START.match, self.text.tolist()))

    def check_error_values(self) -> None:
        if (is_error := self.text.isin(_SPREADSHEET_ERRORS.difference(self.options.not_na))).any():
            raise GlmkitError(
                f"{self._describe_first(is_error)}, a spreadsheet error value. Correct it, or give "
                f"--na={self.text[is_error].iloc[0]!r} if it means missing."
            )

    def parse_numbers(self) -> pd.Series | None:
        mark = self.options.decimal or self.cells.decimal or "."
        values = parse_numbers(self.text, mark)
        if not self.options.decimal and (values.isna().any() or not self.cells.decimal):
            values = self._select_decimal_mark(values, parse_numbers(self.text, "," if mark == "." else "."))
        is_missing = self.text.str.upper().isin(["NA", "N/A", "NAN"]) & ~self.text.isin(self.options.not_na)
        is_unparsed = values.isna() & ~is_missing
        if self._is_majority(is_unparsed) and not self._has_measurements(values):
            return None
        self._check_parsed(is_unparsed, "a number")
        if not self.options.decimal:
            self._check_digit_grouping(values)
        if self.name in self.options.as_codes:
            self._check_distinct_codes(values)
        return normalize_numbers(self._expand_to_rows(values), self.options)

    def parse_booleans(self) -> pd.Series | None:
        lower = self.text.str.lower()
        if not lower.isin(["true", "false"]).all():
            return None
        values = self._expand_to_rows((lower == "true").astype("boolean"))
        return values if values.hasnans else values.astype(bool)

    def parse_dates(self) -> pd.Series | None:
        is_date = self._match_pattern(_DATE)
        if self._is_majority(~is_date):
            return None
        candidates = [
            _parse_date_cells(self.text, self.text[is_date].iloc[0], order) for order in (False, True)
        ]
        values, other = sorted(candidates, key=lambda dates: self.counts[dates.isna()].sum())
        self._check_parsed(values.isna(), "a date like the others")
        if other.notna().all() and (differs := values != other).any():
            raise GlmkitError(
                f"{self._describe_first(differs)}, which may give the day or the month first. "
                f"Write dates as 2024-01-31, or give --as-text {self.name} if they are labels."
            )
        return self._expand_to_rows(values)

    def encode_labels(self) -> pd.Series:
        text = self.text if self.options.letter_case == "keep" else self._merge_case_variants()
        label_codes, levels = pd.factorize(text.to_numpy(), sort=not self.has_stored_order)
        codes = np.full(self.distinct_count + 1, -1, np.int32)  # The last entry maps the missing code, -1.
        codes[text.index] = label_codes
        is_ordered = self.has_stored_order and self.raw.cat.ordered
        dtype = pd.CategoricalDtype(levels.tolist(), is_ordered)
        return pd.Series(
            pd.Categorical.from_codes(codes, dtype=dtype)[self.codes], self.raw.index, copy=False
        )

    def check_units(self) -> None:
        if len(self.text) <= _MAX_DOSE_LEVEL_COUNT:
            return
        is_quantity = self._match_pattern(_QUANTITY)
        units = self.text[is_quantity].str.replace(r"[-−\d.,\s]", "", regex=True)
        if not self._is_majority(~is_quantity) and units.nunique() == 1:
            raise GlmkitError(
                f"{self._describe_first(is_quantity)}, a number with a unit. Take the unit out of the cells, "
                f"or give --as-text {self.name} if they are labels."
            )

    def _has_measurements(self, values: pd.Series[float]) -> bool:
        """Return whether the column is numeric, although most of its cells do not parse as numbers."""
        number_count = int(values.count())
        if not 0 < number_count <= _MAX_DOSE_LEVEL_COUNT:
            return number_count > 0
        is_word = (
            values.isna() & ~self._match_pattern(_ANNOTATED_NUMBER) & ~self._match_pattern(NO_VALUE_PATTERN)
        )
        return not self._is_majority(is_word) or bool(is_word.sum() == 1 and (values % 1 > 0).sum() > 2)

    def _check_digit_grouping(self, values: pd.Series[float]) -> None:
        """Refuse 4,125, a possible typo for 4.125, unless the column uses digit grouping elsewhere."""
        is_large = values.abs() >= 1000
        is_ambiguous = self._match_pattern(_SINGLE_DIGIT_GROUP) & is_large if is_large.any() else is_large
        if not is_ambiguous.any() or self._match_pattern(r".*[.,].*[.,].*").loc[values.notna()].any():
            return
        is_ungrouped = values.notna() & ~is_ambiguous
        # The ungrouped values must be integers whose maximum is in the hundreds.
        is_integral = not self.text[is_ungrouped].str.contains("[.,]").any()
        reaches_hundreds = not is_ungrouped.any() or 100 <= values[is_ungrouped].abs().max() < 1000
        if not (self.cells.is_decimal_known and is_integral and reaches_hundreds):
            raise self._build_decimal_error(is_ambiguous, values)

    def _check_distinct_codes(self, values: pd.Series[float]) -> None:
        spellings = self.text[values.notna()].str.replace(r"[.,]0*$", "", regex=True)  # 2.0 is the code 2
        numbers = normalize_numbers(values[spellings.drop_duplicates().index], self.options).dropna()
        if (is_duplicate := numbers.duplicated()).any():
            first = self.text[numbers.index[numbers == numbers[is_duplicate].iloc[0]][0]]
            raise GlmkitError(
                f"{self._describe_first(is_duplicate)} and {first!r} elsewhere, which are the same number. "
                f"Give --as-text {self.name} if they are two levels, or write them alike if they are one."
            )

    def _build_decimal_error(self, mask: pd.Series[bool], grouped: pd.Series[float]) -> GlmkitError:
        value = grouped[mask].iloc[0]
        return GlmkitError(
            f"{self._describe_first(mask)}, which may mean {value / 1000:g} or {value:g}. "
            "Correct it if it is "
            "mistyped, or say which mark is the decimal one, with --decimal . or --decimal ,"
        )

    def _match_pattern(self, pattern: str) -> pd.Series[bool]:
        return self.text.str.fullmatch(pattern).astype(bool)

    def _select_decimal_mark(self, first: pd.Series[float], second: pd.Series[float]) -> pd.Series[float]:
        """Return the values under the decimal mark that parses more rows."""
        count_difference = self.counts[first.notna()].sum() - self.counts[second.notna()].sum()
        differs = (first - second).abs() > 0
        if (
            count_difference == 0
            and not self.cells.decimal
            and not self._is_majority(~first.notna())
            and differs.any()
        ):
            raise self._build_decimal_error(differs, first.where(first.abs() > second.abs(), second))
        return first if count_difference >= 0 else second

    def _merge_case_variants(self) -> pd.Series[str]:
        if len(set(map(fold_label, self.text.tolist()))) == len(self.text):
            return self.text
        by_count = self.text[self.counts.sort_values(ascending=False, kind="stable").index]
        folded = by_count.map(fold_label)
        most_frequent = by_count.groupby(folded, sort=False).transform("first")[self.text.index]
        is_variant = self.text != most_frequent
        if is_variant.any() and self.options.letter_case != "merge":
            raise GlmkitError(
                f"{self._describe_first(is_variant)} but {most_frequent[is_variant].iloc[0]!r} elsewhere. "
                "Give --letter-case merge if these are one level, or --letter-case keep if they are two."
            )
        return most_frequent

    def _is_majority(self, mask: pd.Series[bool]) -> bool:
        return bool(2 * self.counts[mask].sum() > self.counts.sum())

    def _check_parsed(self, is_unparsed: pd.Series[bool], expected_type: str) -> None:
        if row_count := self.counts[is_unparsed].sum():
            is_first_row = is_unparsed.get(self.codes[0], False) and row_count == 1
            header_remedy = " To skip a second header row, give --first-line." if is_first_row else ""
            others = f" (one of {row_count:,} such cells)" if row_count > 1 else ""
            raise GlmkitError(
                f"{self._describe_first(is_unparsed)}, which is not {expected_type}{others}. "
                f"Correct it, or give --na={self.text[is_unparsed].iloc[0]!r} if it means missing, "
                f"or --as-text {self.name} if the column holds labels.{header_remedy}"
            )

    def _describe_first(self, mask: pd.Series[bool]) -> str:
        """Describe the first value in `mask` and its location, for an error message."""
        code = int(mask.index[mask][0])
        row = self.raw.index[int(np.argmax(self.codes == code))]
        return f"Column {self.name!r} has {self.text.loc[code]!r} on {self.cells.describe_row(row)}"

    def _expand_to_rows(self, values: pd.Series) -> pd.Series:
        """Expand `values` from one per distinct cell to one per row."""
        return values.reindex(self.codes).set_axis(self.raw.index)


def _parse_date_cells(text: pd.Series[str], example: str, is_day_first: bool) -> pd.Series[pd.Timestamp]:
    """Parse the cells that have the layout of `example`. Other cells become NaT."""
    if example[:4].isdigit():
        return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    parts = text.str.extract(rf"(?i)^({_DAY_OR_MONTH_FIRST})([T ]\d.*)?$").fillna("")
    date_format = "mixed"  # A month name leaves no ambiguity.
    if match := re.match(r"\d+([-/.])\d+([-/.])(\d+)", example):
        first, second = ("%d", "%m") if is_day_first else ("%m", "%d")
        date_format = f"{first}{match[1]}{second}{match[2]}{'%Y' if len(match[3]) == 4 else '%y'}"
    else:
        parts[0] = parts[0].where(parts[0].str.contains("[A-Za-z]"), "")
    days = pd.to_datetime(parts[0], format=date_format, errors="coerce")
    timestamps = days.dt.strftime("%Y-%m-%d").astype("str") + parts[1].astype("str")
    return pd.to_datetime(timestamps, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
