"""``glmkit scan``."""

import os
from argparse import Namespace
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmkit._extras import require
from glmkit.cli.fit import build_options, read_data
from glmkit.cli.sources import check_outputs, connect_cluster
from glmkit.cli.terminal import escape_terminal_controls, print_diagnostic, write_stdout
from glmkit.cli.translation import translate_keywords
from glmkit.errors import GlmkitError, warn
from glmkit.files import write_atomically
from glmkit.files.options import ReadOptions
from glmkit.observations.observations import is_distributed
from glmkit.report.page import render_figure
from glmkit.report.render.spreadsheet import escape_spreadsheet_formula
from glmkit.scan.api import (
    OUTCOME_PLACEHOLDER,
    check_options,
    list_required_columns,
    replace_response,
    scan_formula,
)
from glmkit.scan.columns import ColumnSource
from glmkit.scan.files import NameFilter, convert_ids, match_rows, open_column_files
from glmkit.scan.plots import plot_manhattan, plot_qq, plot_volcano

_PLOTS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "volcano": plot_volcano,
    "manhattan": plot_manhattan,
    "qq": plot_qq,
}
_TABLE_SUFFIXES, _IMAGE_SUFFIXES = (".csv", ".tsv", ".parquet"), (".png", ".pdf", ".svg")


def run_scan(args: Namespace) -> None:
    options, scans_outcomes = build_options(args), args.outcomes is not None
    pattern, plot_paths = args.outcomes or args.exposures, {name: getattr(args, name) for name in _PLOTS}
    check_options(options, args.intervals, args.alpha)
    _check_arguments(args, pattern, list(plot_paths.values()))

    def is_selected(name: str) -> bool:
        return not args.columns or any(name == each or fnmatchcase(name, each) for each in args.columns)

    with connect_cluster(args):
        formula = replace_response(args.formula) if scans_outcomes else args.formula
        # The reader takes a whole formula, and must not look for the placeholder in the file.
        read_arguments = Namespace(**vars(args) | {"formula": formula.replace(OUTCOME_PLACEHOLDER, "pi", 1)})
        data: Any = read_data(read_arguments, args.id, None if pattern else is_selected)
        data = data.compute().reset_index(drop=True) if is_distributed(data) else data
        columns: ColumnSource | list[str]
        if pattern:
            data, columns, annotations = _match_files(args, data, pattern, is_selected)
            if args.id not in list_required_columns(formula, options):  # a dot must not stand for it
                data = data.drop(columns=args.id)
        elif columns := [name for name in data.columns if is_selected(name)]:
            annotations = pd.DataFrame(index=columns)
        else:
            raise GlmkitError(f"No column of {args.file} matches --columns {' '.join(args.columns)}.")
        exposures, outcomes = (None, columns) if scans_outcomes else (columns, None)
        results = scan_formula(
            args.formula,
            data,
            options,
            None,
            exposures,
            outcomes,
            args.intervals,
            args.alpha,
            uses_dask=bool(args.scheduler),
        )
    results = pd.concat([annotations.set_axis(results.index), results], axis=1)
    results["note"] = results["note"].map(translate_keywords)
    content = _format_results(results.reset_index(), Path(args.output or ".csv").suffix.lower())
    if args.output:
        write_atomically(args.output, content)
    else:
        write_stdout(escape_terminal_controls(content))
    if "counted_allele" in results:
        print_diagnostic(
            "note", "Estimates are per copy of counted_allele, the first allele (A1) of the .bim file."
        )
    for name, path in plot_paths.items():
        if path:
            os.environ["MPLBACKEND"] = "agg"  # Needs no display.
            write_atomically(path, render_figure(_PLOTS[name](results), Path(path).suffix.lower()[1:]))


def _check_arguments(args: Namespace, pattern: str | None, plot_paths: list[str | None]) -> None:
    """Refuse, before the scan starts, whatever would stop its results from being written."""
    if not (pattern or args.columns):
        raise GlmkitError("Name what to scan: a file with --exposures or --outcomes, or --columns of FILE.")
    if bool(pattern) != bool(args.id):
        raise GlmkitError(
            f"The rows of {pattern} are matched with those of {args.file} by ID. Name that column with --id."
            if pattern
            else "--id matches the rows of a second file. Name that with --exposures or --outcomes."
        )
    for path, suffixes in [(args.output, _TABLE_SUFFIXES), *((path, _IMAGE_SUFFIXES) for path in plot_paths)]:
        if path and Path(path).suffix.lower() not in suffixes:
            raise GlmkitError(f"Cannot infer the format of {path}. End it in {', '.join(suffixes)}.")
    check_outputs([args.output, *plot_paths], list(filter(None, [args.file, pattern])))
    if any(plot_paths):
        require("matplotlib", "plot")
    if args.output and args.output.lower().endswith(".parquet"):
        require("pyarrow", "files")


def _match_files(
    args: Namespace, data: pd.DataFrame, pattern: str, is_selected: NameFilter
) -> tuple[pd.DataFrame, ColumnSource, pd.DataFrame]:
    """Return the rows of ``data`` whose IDs the files have, the files' columns, and their annotations."""
    # The other options describe the layout of FILE, which these files need not share.
    shared_options = ("na", "not_na", "as_text", "letter_case", "summary_rows", "quotes")
    options = ReadOptions(**{name: getattr(args, name) for name in shared_options})
    files, ids = (
        open_column_files(pattern, args.id, is_selected, options),
        convert_ids(data[args.id], args.file),
    )
    is_matched = ids.notna() & np.any([ids.isin(file.ids) for file in files], axis=0)
    if not is_matched.any():
        raise GlmkitError(
            f"No ID in the column {args.id!r} of {args.file}, such as {ids[:2].tolist()}, is among those of "
            f"{pattern}, such as {files[0].ids[:2].tolist()}. IDs are compared as text."
        )
    if not is_matched.all():
        warn(
            f"{np.count_nonzero(~is_matched):,} of the {len(ids):,} rows of {args.file} have no matching ID "
            f"in {pattern}, and are left out. The first is {ids[~is_matched][0]!r}."
        )
    return data[is_matched], *match_rows(files, ids[is_matched])


def _format_results(results: pd.DataFrame, suffix: str) -> bytes:
    if suffix == ".parquet":
        return results.to_parquet(index=False)
    text_columns = results.select_dtypes(exclude="number")
    results = results.assign(**text_columns.map(escape_spreadsheet_formula))
    return results.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\n").encode()
