"""``glmkit predict``."""

from argparse import Namespace
from pathlib import Path

from glmkit.cli.arguments import get_read_options
from glmkit.cli.codes import find_coded_columns
from glmkit.cli.sources import check_outputs, connect_cluster, is_partitioned
from glmkit.cli.terminal import escape_terminal_controls, write_stdout
from glmkit.dask.writing import (
    add_model_types,
    format_prediction_columns,
    list_prediction_inputs,
    write_predictions,
)
from glmkit.errors import GlmkitError
from glmkit.files import write_atomically
from glmkit.files.csv_output import append_numeric_columns
from glmkit.files.formats import EXCEL_SUFFIXES, TYPED_READERS
from glmkit.files.read import read_lines
from glmkit.formula.expression import list_variables
from glmkit.inference.group_effects import get_group_effects
from glmkit.report.render import spreadsheet
from glmkit.results import load


def run_predict(args: Namespace) -> None:
    check_outputs([args.output], [args.model, args.file])
    fit = load(args.model)
    settings = {"scale": args.scale, "interval": args.interval, "alpha": args.alpha, "offset": args.offset}
    spec = fit.model.metadata.spec
    read_options = get_read_options(args)
    read_options["as_codes"] = find_coded_columns(spec.formula) if spec else []
    if is_partitioned(args):
        if args.random_effects != "marginal":
            raise GlmkitError(f"--random-effects {args.random_effects} needs one file that fits in memory.")
        if not args.output:
            raise GlmkitError("Predictions for many files are written to a directory. Name it with --output.")
        with connect_cluster(args):
            write_predictions(fit, args.file, args.output, name=args.name, **settings, **read_options)
        return

    if args.output and (suffix := Path(args.output).suffix.lower()) in (*EXCEL_SUFFIXES, *TYPED_READERS):
        raise GlmkitError(f"Predictions are written as CSV, not as {suffix}. End the output's name in .csv.")
    columns = list_prediction_inputs(fit.model.metadata, args.offset)
    response_columns: tuple[str, ...] = ()
    if spec and spec.grouping and fit.matched_sets and args.scale == "response":
        columns = list(dict.fromkeys([*columns, *spec.grouping.variables]))
        response_columns = list_variables(spec.response)  # they give each set's number of cases
    separator = "\t" if args.output and args.output.lower().endswith(".tsv") else ","
    read_options = add_model_types(read_options, fit.model.metadata)
    if args.random_effects == "conditional":
        labels = get_group_effects(
            fit
        ).labels  # known levels keep an identifier such as "007" or "NA" as text
        assert spec and spec.grouping
        columns = list(dict.fromkeys([*columns, *spec.grouping.variables]))
        read_options["known_levels"] = {
            **read_options["known_levels"],
            **{
                name: list(map(str, labels.unique(name)))
                for name in spec.text_columns
                if name in labels.names
            },
        }
    names, lines, values = read_lines(
        args.file,
        columns,
        separator,
        spreadsheet.escape_spreadsheet_formula,
        response_columns,
        **read_options,
    )
    if spec is None and args.offset:
        settings["offset"] = values[args.offset]
    prediction_columns = format_prediction_columns(
        fit.predict(values, **settings, random_effects=args.random_effects), args.name
    )
    if len(duplicate_names := prediction_columns.columns.intersection(names)):
        raise GlmkitError(
            f"{args.file} already has a column {duplicate_names[0]!r}. Give the new ones another --name."
        )
    chunks = append_numeric_columns(names, lines, prediction_columns, separator)
    if args.output:
        write_atomically(args.output, chunks)
    else:
        for chunk in chunks:
            write_stdout(escape_terminal_controls(chunk))
