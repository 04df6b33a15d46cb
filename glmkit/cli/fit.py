"""``glmkit fit``."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from glmkit.api import fit_formula
from glmkit.cli.analyses import AnalysisRequest
from glmkit.cli.arguments import get_read_options
from glmkit.cli.codes import find_coded_columns, list_expression_columns, read_expression_columns
from glmkit.cli.imputations import pool_long_table
from glmkit.cli.json_record import render_json
from glmkit.cli.output import IMAGE_FORMATS, render_table, select_format, write_result
from glmkit.cli.sources import check_outputs, connect_cluster, is_partitioned
from glmkit.cli.survey import build_survey
from glmkit.cli.translation import translate_keywords
from glmkit.errors import GlmkitError
from glmkit.families import Tweedie, get_family
from glmkit.files import write_atomically
from glmkit.formula import find_required_columns
from glmkit.inference.exact import EXACT_METHODS
from glmkit.objectives.elastic_net import ElasticNet
from glmkit.objectives.log_f import LogF
from glmkit.objectives.penalties import Penalty, Ridge
from glmkit.options import Options
from glmkit.report import page
from glmkit.report.render import Table, spreadsheet
from glmkit.report.summary_view import Summary
from glmkit.results import Fit
from glmkit.tables.row_options import is_categorical_option
lazy from glmkit.dask.files import read_partitions

_PER_ROW_OPTIONS = ("weights", "freq_weights", "offset", "cluster", "time")


def run_fit(args: Namespace) -> None:
    output_format, options = select_format(args), build_options(args)
    request = AnalysisRequest(args, output_format)
    if args.include_groups and not args.save:
        raise GlmkitError("--include-groups applies only to a saved model. Add --save.")
    if args.include_separation_faces and not args.save:
        raise GlmkitError("--include-separation-faces applies only to a saved model. Add --save.")
    check_outputs([args.output, args.report, args.save], [args.file])
    if args.report or output_format in IMAGE_FORMATS:
        os.environ["MPLBACKEND"] = "agg"  # Needs no display.
    with connect_cluster(args):
        fit_table = partial(fit_formula, args.formula, options=options, scope=None)
        data = read_data(args, args.imputation, group_columns=request.options.get("by", ()))
        fit = (
            fit_table(data) if args.imputation is None else pool_long_table(data, args.imputation, fit_table)
        )
        _check_intervals(fit, args.intervals)
        request.bind_fit(fit)
        result = _render_output(fit, request, output_format, args)
        if args.save:
            fit.save(
                args.save,
                include_separation_faces=args.include_separation_faces,
                include_groups=args.include_groups,
            )
        if args.report:
            write_atomically(args.report, _render_report(fit, request, args).encode(errors="replace"))
    write_result(result, output_format, args.output)


def build_options(args: Namespace) -> Options:
    family = get_family(args.family, args.link)  # Validates the names before the file is read.
    if args.power is not None and not isinstance(family, Tweedie):
        raise GlmkitError(f"--power applies only to --family tweedie, and not to {args.family}.")
    return Options(
        args.family if args.power is None else Tweedie(args.link, args.power),
        args.link,
        penalty=_select_penalty(args),
        event=args.event,
        reference=args.reference,
        cov=args.cov,
        correlation=args.correlation,
        missing=args.missing,
        per_row=_get_per_row_columns(args) | ({} if args.subset is None else {"subset": args.subset}),
    ).with_survey(build_survey(args))


def _select_penalty(args: Namespace) -> str | Penalty | None:
    if args.log_f is not None:
        return LogF(args.log_f)
    if args.ridge is not None:
        return Ridge(args.ridge)
    if args.lasso is not None:
        return ElasticNet(args.lasso)
    return "firth" if args.firth else "median" if args.median else None


def _get_per_row_columns(args: Namespace) -> dict[str, str | list[str]]:
    return {name: getattr(args, name) for name in _PER_ROW_OPTIONS if getattr(args, name) is not None}


def read_data(
    args: Namespace,
    id_column: str | None = None,
    is_requested: Callable[[str], bool] | None = None,
    group_columns: Sequence[str] = (),
) -> object:
    """Read the model's columns, ``id_column`` as text, and any requested ones, as a pandas or Dask table."""
    per_row = {key: str(name) for key, name in build_options(args).row_columns.items() if key != "subset"}
    needs, options = (
        find_required_columns(args.formula, list(per_row.values()), args.subset),
        get_read_options(args),
    )
    has_classes = get_family(args.family, args.link).name == "categorical"
    options["as_codes"] = find_coded_columns(args.formula, has_classes)
    # Cluster labels such as 1.10 and 1.1 must stay distinct, unless the model needs them as numbers too.
    other_columns = [column for key, column in per_row.items() if not is_categorical_option(key)]
    if label_columns := [column for key, column in per_row.items() if is_categorical_option(key)]:
        numeric_columns = find_required_columns(args.formula, other_columns, args.subset).required
        options["known_levels"] = {name: () for name in label_columns if name not in numeric_columns}
    extra_texts = [text for text in group_columns if text not in needs.required]
    options["as_codes"] = [*options["as_codes"], *extra_texts]
    if id_column:
        needs = needs._replace(required=list(dict.fromkeys([*needs.required, id_column])))
        options["as_text"] = [*args.as_text, id_column]

    def is_optional(name: str) -> bool:
        return needs.is_optional(name) or bool(is_requested and is_requested(name))

    if is_partitioned(args):
        has_expressions = any(list_expression_columns(text) != [text] for text in extra_texts)
        needs_all_columns = needs.has_dot or needs.constants or has_expressions or is_requested
        columns = list(dict.fromkeys([*needs.required, *extra_texts]))
        return read_partitions(args.file, None if needs_all_columns else columns, **options)
    # Columns that the formula removes are read as text, so that their typos are not errors.
    options["known_levels"] = {**options.get("known_levels", {}), **dict.fromkeys(needs.removed, ())}
    data = read_expression_columns(args.file, needs.required, extra_texts, is_optional, options)
    data.index += 1  # Messages and plots number rows from 1.
    return data


def _check_intervals(fit: Fit, method: str | None) -> None:
    if method == "profile" and not fit.model.supports_profiles:
        fit.model.check_likelihood("profile-likelihood intervals")
        raise GlmkitError(
            "Profiles need a converged fit without --median, --ridge, --lasso, --cov or --cluster. Omit "
            "--intervals."
        )


def _build_summary(fit: Fit, alpha: float, method: str | None) -> Summary:
    summary = fit.summary(alpha, method=method)
    return replace(summary, notes=list(map(translate_keywords, summary.notes)))


def _render_report(fit: Fit, request: AnalysisRequest, args: Namespace) -> str:
    return page.render_report(
        fit,
        _build_summary(fit, args.alpha, None if args.intervals in EXACT_METHODS else args.intervals),
        partial(request.build_report_table, fit),
        partial(request.plot_report_forest, fit),
        "standard input" if args.file == "-" else Path(args.file).name,
        labels=request.report_options.get("labels"),
        levels=request.report_options.get("levels"),
        alpha=args.alpha,
        method=args.intervals,
    )


def _render_output(fit: Fit, request: AnalysisRequest, output_format: str, args: Namespace) -> str | bytes:
    alpha, method = args.alpha, args.intervals
    if request.builder:
        output = request.build_output(fit)
        if isinstance(output, str):
            return f"{output}\n"
        if isinstance(output, Table):
            return render_table(output, output_format)
        return page.render_figure(output, output_format)
    if output_format == "json":
        return render_json(fit, alpha, method, request.options)
    if output_format == "csv":
        frame = fit.tidy(alpha, method).reset_index()
        for name in frame.columns.intersection(["class", "term"]):
            frame[name] = frame[name].map(str).map(spreadsheet.escape_spreadsheet_formula)
        return frame.to_csv(index=False, lineterminator="\n")
    summary = _build_summary(fit, alpha, method)
    return page.render_document("Summary", summary.to_html()) if output_format == "html" else f"{summary}\n"
