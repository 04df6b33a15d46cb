"""The argument parser and its help text."""

import argparse
from collections.abc import Sequence
from typing import NoReturn, cast

from glmkit._version import __version__
from glmkit.cli.analysis_arguments import add_analysis_arguments, add_table_one_options
from glmkit.cli.survey import add_survey_arguments
from glmkit.cli.terminal import print_diagnostic
from glmkit.cli.values import parse_alpha
from glmkit.families import FAMILIES
lazy from glmkit.files.options import ReadKeywords

FORMATS_BY_SUFFIX = {
    ".txt": "text",
    ".json": "json",
    ".csv": "csv",
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".docx": "docx",
    ".xlsx": "xlsx",
    ".png": "png",
    ".pdf": "pdf",
    ".svg": "svg",
}

_FIT_EXAMPLES = """\
examples:
  glmkit fit births.csv "low ~ age + factor(race) + smoke" --family bernoulli
  glmkit fit tumours.xlsx "HG ~ NV + PI + EH" --family bernoulli --firth --report report.html
  glmkit fit claims.parquet "n ~ region + offset(log(years))" --family poisson --save model.json
  glmkit fit births.csv "low ~ lwt + smoke" --family bernoulli --per lwt=10 -o table.docx
  glmkit fit births.csv "low ~ ns(lwt, 3) + smoke" --family bernoulli --curve lwt -o curve.pdf
"""
_TABLE_ONE_EXAMPLES = """\
examples:
  glmkit table-one births.csv age lwt race --by smoke --median lwt --categorical race
  glmkit table-one births.csv age lwt --by smoke --levels smoke 0=No 1=Yes -o table1.docx
"""
_PREDICT_EXAMPLES = """\
examples:
  glmkit predict model.json new.csv
  glmkit predict model.json new.xlsx --interval confidence -o predictions.csv
  glmkit predict model.json "claims/*.parquet" -o predictions/
"""
_SCAN_EXAMPLES = """\
A scan fits the bernoulli, poisson and gaussian families, with or without --firth.
It refuses the other families and penalties, --correlation, and survey designs.

examples:
  glmkit scan people.csv "case ~ age + sex" --family bernoulli --firth --exposures "chr*.bed" --id id
  glmkit scan people.csv "case ~ age + sex" --family bernoulli --columns "drug_*" -o results.csv
  glmkit scan people.csv "~ statin + age" --family bernoulli --outcomes diagnoses.parquet --id id
"""
_FILE_HELP = (
    "CSV, TSV, Excel, Parquet, Feather, Stata, SPSS or SAS; - for standard input; "
    "a directory or a quoted glob of CSV or Parquet"
)
_ALPHA_HELP = "one minus the intervals' coverage (default: 0.05)"
_OUTPUT_HELP = "write there, in the format that its suffix names"
_READ_OPTIONS = (
    *("sep", "decimal", "encoding", "sheet", "header_line", "first_line", "last_line"),
    *("na", "not_na", "as_text", "letter_case", "summary_rows", "quotes"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_diagnostic("error", f"{message}. See '{self.prog} --help'.")
        self.exit(2)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="glmkit",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        description="Generalized linear models from R-style formulas.",
        epilog=f"{_FIT_EXAMPLES}{_PREDICT_EXAMPLES.splitlines()[1]}\n\nAll options: glmkit COMMAND --help",
    )
    parser.add_argument("--version", action="version", version=f"glmkit {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog="glmkit")
    for name, add, usage, purpose, examples in [
        (
            "fit",
            _add_fit_arguments,
            "FILE FORMULA --family NAME",
            "fit a model and print its summary",
            _FIT_EXAMPLES,
        ),
        (
            "table-one",
            _add_table_one_arguments,
            "FILE [COLUMN ...]",
            "describe a sample, overall and by group",
            _TABLE_ONE_EXAMPLES,
        ),
        (
            "predict",
            _add_predict_arguments,
            "MODEL FILE",
            "print a table with predictions added",
            _PREDICT_EXAMPLES,
        ),
        (
            "scan",
            _add_scan_arguments,
            "FILE FORMULA --family NAME",
            "fit one model for each of many exposures or outcomes",
            _SCAN_EXAMPLES,
        ),
    ]:
        command = commands.add_parser(
            name,
            usage=f"%(prog)s {usage} [options]",
            help=purpose,
            description=f"{purpose.capitalize()}.",
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        add(command)
        _add_read_arguments(command)
    return parser.parse_args(argv)


def get_read_options(args: argparse.Namespace) -> ReadKeywords:
    """Return the keyword arguments for `read_table`."""
    return cast("ReadKeywords", {name: getattr(args, name) for name in _READ_OPTIONS})


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    parser.add_argument("formula", metavar="FORMULA", help='as in R, in quotes: "y ~ x + factor(g) * z"')

    model = parser.add_argument_group("the model")
    add = model.add_argument
    add("--family", metavar="NAME", required=True, help=", ".join(FAMILIES))
    add("--link", metavar="NAME", help="logit, probit, cloglog, log, identity, inverse, sqrt (default: as R)")
    add("--power", metavar="P", type=float, help="a Tweedie power between 1 and 2 (default: estimated)")
    penalty = model.add_mutually_exclusive_group().add_argument
    penalty("--firth", action="store_true", help="Firth's penalty: finite estimates on separated data")
    penalty("--median", action="store_true", help="median bias reduction, with Wald intervals")
    penalty("--log-f", metavar="M", type=float, help="a log-F(M, M) prior on each slope, such as 1 or 2")
    penalty("--ridge", metavar="ALPHA", type=float, help="a ridge penalty of this strength")
    penalty(
        "--lasso",
        metavar="ALPHA",
        type=float,
        help="a lasso penalty of this strength, on standardized columns",
    )
    add("--event", metavar="LEVEL", help="the modelled level of a binary response (default: the second)")
    add("--reference", metavar="LEVEL", help="a categorical response's baseline class (default: the first)")
    add("--weights", metavar="COLUMN", help="prior weights")
    add("--freq-weights", metavar="COLUMN", help="how many observations each row represents")
    add("--offset", metavar="COLUMN", help="added to the linear predictor")
    add("--cov", metavar="KIND", help="model, HC0 to HC3, or with --cluster CR3 (default) or CR1")
    add(
        "--cluster",
        action="append",
        metavar="COLUMN",
        help="cluster-robust errors; twice for two-way clusters",
    )
    add("--correlation", metavar="KIND", help="a GEE within --cluster: exchangeable, or ar1 with --time")
    add("--time", metavar="COLUMN", help="each row's time, for --correlation ar1")
    add("--subset", metavar="CONDITION", help='fit only the rows that meet it, as in "age >= 18"')
    add("--missing", choices=["drop", "raise"], default="drop", help="incomplete rows (default: drop)")
    add_survey_arguments(parser)


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser)
    add = parser.add_argument_group("multiple imputation").add_argument
    add("--imputation", metavar="COLUMN", help="pool the imputed tables that this column numbers")
    add = parser.add_argument_group("output").add_argument
    add(
        "--format",
        metavar="NAME",
        choices=FORMATS_BY_SUFFIX.values(),
        help="text (default), json, csv or html; for a table, markdown, latex, docx or xlsx; "
        "for a figure, png, pdf or svg",
    )
    add("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)
    add("--report", metavar="OUT.html", help="also write one page with the summary, the table and plots")
    add("--save", metavar="MODEL.json", help="also save the model, for glmkit predict")
    add(
        "--include-separation-faces",
        action="store_true",
        help="also save a separated fit's cone faces, which can reveal training rows",
    )
    add(
        "--include-groups",
        action="store_true",
        help="also save the identifier and the effect of each group of (1 | group)",
    )
    add("--alpha", type=parse_alpha, default=0.05, help=_ALPHA_HELP)
    add(
        "--intervals",
        choices=["wald", "profile", "exact", "mid-p"],
        help="with their tests (default: profile if Firth, log-F or separated); "
        "exact and mid-p give the table",
    )

    add_analysis_arguments(parser)


def _add_table_one_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP.partition("; a directory")[0])
    parser.add_argument("variables", metavar="COLUMN", nargs="*", help="those to describe (default: all)")
    add = parser.add_argument_group("rows and output").add_argument
    add("--subset", metavar="CONDITION", help='describe only the rows that meet it, as in "age >= 18"')
    add("--survey-weights", metavar="COLUMN", help="sampling weights; the counts stay unweighted")
    add(
        "--format",
        metavar="NAME",
        choices=FORMATS_BY_SUFFIX.values(),
        help="text (default), csv, html, markdown, latex, docx or xlsx",
    )
    add("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)
    add_table_one_options(parser)


def _add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser)
    scanned = parser.add_argument_group("what to scan")
    add = scanned.add_mutually_exclusive_group().add_argument
    add("--exposures", metavar="SOURCE", help="a table, a PLINK .bed file, or a directory or quoted glob")
    add(
        "--outcomes",
        metavar="SOURCE",
        nargs="?",
        const="",
        help="scan responses, in SOURCE or else in FILE; the exposure is the formula's first term",
    )
    add = scanned.add_argument
    add("--id", metavar="COLUMN", help="matches the rows of FILE and SOURCE; for a .bed file, with its IID")
    add(
        "--columns",
        metavar="PATTERN",
        action="append",
        help='only these, as in "drug_*"; of FILE if there is no SOURCE',
    )

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="a .csv, .tsv or .parquet file (default: CSV is printed)")
    add("--alpha", type=parse_alpha, default=0.05, help=_ALPHA_HELP)
    add("--intervals", choices=["wald", "profile"], help="with their tests (default: as glmkit fit)")
    for name in ("volcano", "manhattan", "qq"):
        add(f"--{name}", metavar="FILE", help="also write this plot, as .png, .pdf or .svg")


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that glmkit fit --save wrote")
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    add = parser.add_argument_group("predictions").add_argument
    add("--scale", choices=["response", "link"], default="response", help="means (default), or link scale")
    add("--interval", choices=["confidence", "prediction"], help="add standard errors and intervals")
    add("--alpha", type=parse_alpha, default=0.05, help=_ALPHA_HELP)
    add("--offset", metavar="COLUMN", help="the offset, if it is not the column that the fit used")
    add(
        "--random-effects",
        choices=["marginal", "conditional", "zero"],
        default="marginal",
        help="for (1 | group): average over groups (default), or use each row's group, or an effect of 0",
    )
    add("--name", default="predicted", help="what the new columns' names start with (default: predicted)")
    add("-o", "--output", metavar="FILE", help="write the CSV there; for many input files, a new directory")


def _add_read_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (rarely needed: an error says when)").add_argument
    add("--sep", metavar="CHAR", help="the character between cells, or tab")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--sheet", metavar="NAME", help="an Excel sheet's name or number")
    add("--header-line", metavar="N", type=int, help="the line with the column names")
    add("--first-line", metavar="N", type=int, help="the first line of data, below extra header rows")
    add("--last-line", metavar="N", type=int, help="the last line of data, above a second table")
    add("--summary-rows", choices=["drop", "keep"], help="whether rows of totals or means are excluded")
    add("--quotes", choices=["standard", "literal"], help="whether quotes delimit cells or are characters")
    add(
        "--not-na",
        metavar="TEXT",
        action="append",
        default=[],
        help="a label, such as NA, that is not missing",
    )
    add("--na", metavar="TEXT", action="append", default=[], help="another token, code or label for missing")
    add("--as-text", metavar="COLUMN", action="append", default=[], help="a column that holds labels")
    add("--letter-case", choices=["merge", "keep"], help="whether Yes and yes are one level or two")
    add("--scheduler", metavar="ADDRESS", help="a Dask cluster to work on")
