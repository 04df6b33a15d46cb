"""The summary's table of coefficients."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.effects.variables import find_basis_columns
from glmkit.model.base_fit import BaseFit
from glmkit.report.format import format_number, format_ratio
from glmkit.report.render import Align, Row, Table
from glmkit.report.summary_view import is_too_wide

type Column = tuple[str, list[str]]  # a heading and its cells


def build_coefficient_table(fit: BaseFit, frame: pd.DataFrame, alpha: float, method: str) -> Table:
    """Format `frame`, the leading rows of `tidy`, and append columns for the family's ratio."""
    metadata, column_count, has_tests = fit.model.metadata, fit.model.shape[1], fit.model.has_standard_errors
    column_indices, bound_headings = (
        np.arange(len(frame)) % column_count + metadata.reported.start,
        [f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"],
    )
    estimates, errors = frame["estimate"].to_numpy(), frame["std_error"].to_numpy()
    bounds = [frame[name].to_numpy() for name in ("conf_low", "conf_high")] if has_tests else []
    decimals = _choose_decimals(
        errors if has_tests else estimates, np.concatenate([estimates, errors, *bounds])
    )

    # The exponential of an intercept or of a spline basis coefficient is not a ratio between two groups.
    lacks_ratio = (column_indices == metadata.intercept) | np.isin(
        column_indices, find_basis_columns(metadata)
    )

    def format_ratios(values: Floats) -> list[str]:
        with np.errstate(over="ignore"):
            return [
                convert_to_ascii(format_ratio(value))
                for value in np.where(lacks_ratio, np.nan, np.exp(values))
            ]

    estimate_cells = [
        {"aliased": status, "undetermined": status, "infinite": f"{value:+}"}.get(status, cell)
        for status, value, cell in zip(frame["status"], estimates, _format_cells(estimates, decimals))
    ]
    main_columns = [
        ("", [metadata.column_names[index] for index in column_indices]),
        ("Estimate", estimate_cells),
    ]
    if has_tests:
        statistics = [
            convert_to_ascii(f"{value:.2f}" if abs(value) < 1e5 else format_number(value))
            for value in frame["statistic"]
        ]
        heading = "LR root" if method == "profile" else get_statistic_name(fit)
        main_columns += [("Std. error", _format_cells(errors, decimals)), (heading, statistics)]
        if "df" in frame:
            main_columns += [
                ("df", ["" if np.isnan(df) else f"{df:.1f}" if df < 1000 else ">999" for df in frame["df"]])
            ]
        main_columns += [("p", list(map(_format_p_value, frame["p_value"])))]
    intervals = [
        (heading, _format_cells(values, decimals)) for heading, values in zip(bound_headings, bounds)
    ]
    if not fit.family.ratio or lacks_ratio.all():
        return _assemble_table(fit, main_columns + intervals)
    ratios = [
        (fit.family.ratio.capitalize(), format_ratios(estimates)),
        *zip(bound_headings, map(format_ratios, bounds)),
    ]
    table = _assemble_table(fit, main_columns + intervals + ratios)
    # The coefficients' intervals are redundant with the ratios', so omit them if the table is too wide.
    return _assemble_table(fit, main_columns + ratios) if is_too_wide(table) else table


def append_thresholds(table: Table, frame: pd.DataFrame) -> Table:
    """Add a section with the estimates and standard errors in `frame`, some rows of `tidy_thresholds`."""
    estimates, errors = frame["estimate"].to_numpy(), frame["std_error"].to_numpy()
    has_errors = "Std. error" in table.header
    decimals = _choose_decimals(errors if has_errors else estimates, np.concatenate([estimates, errors]))
    estimate_cells = [
        "undetermined" if math.isnan(value) else cell if math.isfinite(value) else f"{value:+}"
        for value, cell in zip(estimates, _format_cells(estimates, decimals))
    ]
    rows = [
        Row(cells[: 2 + has_errors])
        for cells in zip(frame.index, estimate_cells, _format_cells(errors, decimals))
    ]
    return replace(table, rows=[*table.rows, Row(["Thresholds"], "section"), *rows])


def get_statistic_name(fit: BaseFit) -> str:
    return "z" if fit.model.df_test == math.inf else "t"


def convert_to_ascii(cell: str) -> str:
    """Convert a formatted number to ASCII, so that the summary prints under any console encoding."""
    return "" if cell == "NaN" else cell.replace("∞", "inf")


def _assemble_table(fit: BaseFit, columns: list[Column]) -> Table:
    metadata, column_count, rows = fit.model.metadata, fit.model.shape[1], []
    for index, cells in enumerate(zip(*(cells for _, cells in columns))):
        if metadata.has_classes and metadata.levels and index % column_count == 0:
            level = metadata.levels[index // column_count + 1]
            heading = f"{metadata.response_name} = {level}, against {metadata.levels[0]}"
            rows.append(Row([heading], "section"))
        rows.append(Row(cells))
    align: list[Align] = ["right" if heading else "left" for heading, _ in columns]
    return Table([heading for heading, _ in columns], rows, align=align)


def _choose_decimals(scales: Floats, values: Floats) -> int | None:
    """Return the decimal count that gives the smallest of `scales` three digits, or None if too wide."""
    scales = np.abs(scales[np.isfinite(scales) & (scales != 0)])
    if not len(scales):
        return None
    decimals = max(2 - math.floor(math.log10(scales.min())), 3)
    is_narrow = decimals <= 6 and np.abs(values[np.isfinite(values)]).max() < 10 ** (8 - decimals)
    return decimals if is_narrow else None


def _format_cells(values: Floats, decimals: int | None) -> list[str]:
    return [
        convert_to_ascii(format_number(value))
        if decimals is None or not math.isfinite(value)
        else f"{value:.{decimals}f}"
        for value in values
    ]


def _format_p_value(p: float) -> str:
    """Format `p` with more digits than a publication table uses."""
    return "" if math.isnan(p) else "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-4 else f"{p:.4f}"
