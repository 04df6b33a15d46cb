"""``glmkit table-one``."""

from argparse import Namespace

from glmkit.cli.analysis_arguments import get_keyword_arguments
from glmkit.cli.arguments import get_read_options
from glmkit.cli.codes import read_expression_columns
from glmkit.cli.output import IMAGE_FORMATS, render_table, select_format, write_result
from glmkit.cli.sources import check_outputs, is_partitioned
from glmkit.errors import GlmkitError
from glmkit.files.read import read_table
from glmkit.formula.subset import parse_subset
from glmkit.report.table_one import table_one


def run_table_one(args: Namespace) -> None:
    output_format, options = select_format(args), get_keyword_arguments(args)
    if output_format in ("json", *IMAGE_FORMATS):
        raise GlmkitError(f"The table has no {output_format} form. Choose a format such as csv or docx.")
    if is_partitioned(args):
        raise GlmkitError("table-one needs one file that is read into memory, not Dask partitions.")
    if len(group_columns := options.pop("by", [])) > 1:
        raise GlmkitError("table-one takes one --by column. Combine the columns in the file.")
    check_outputs([args.output], [args.file])

    read_options = get_read_options(args)
    categorical = options.get("categorical", [])
    read_options["as_codes"] = [*group_columns, *(args.variables if categorical is True else categorical)]
    # Labels of the file's other columns are accepted, so that commands can share their options.
    optional_columns = {*options.get("labels", ()), *options.get("levels", ())}
    if args.subset is not None:
        parse_subset(args.subset, ())  # Reports a syntax error as such, and not as a missing column.
    if args.variables:
        columns = [args.survey_weights] if args.survey_weights else []
        texts = [*args.variables, *group_columns, *filter(None, [args.subset])]
        data = read_expression_columns(args.file, columns, texts, optional_columns.__contains__, read_options)
    else:
        data = read_table(args.file, **read_options)
    table = table_one(
        data,
        args.variables or None,
        *group_columns,
        weights=args.survey_weights,
        subset=args.subset,
        **options,
    )
    write_result(render_table(table, output_format), output_format, args.output)
