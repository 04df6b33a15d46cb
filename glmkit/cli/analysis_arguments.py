"""The options that select an analysis, and those that become its keyword arguments."""

from argparse import (
    SUPPRESS,
    Action,
    ArgumentError,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Iterable
from typing import Any

from glmkit.cli.values import parse_assignment, parse_numeric_assignment


class _SelectAnalysis(Action):
    """Store the flag in ``analysis``, and its values in ``operands``."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        namespace.analysis, namespace.operands = option_string, values


class _UpdateMapping(Action):
    """Add a name and its value, or a name and several values, to a dict."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        name, *items = values
        vars(namespace).setdefault(self.dest, {})[name] = items[0] if self.nargs is None else items


class _UpdateLevels(Action):
    """Add a variable's level labels to a dict of dicts."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        name, *assignments = values
        if not assignments:
            raise ArgumentError(self, "expected a variable and its labels, as in smoke 0=No 1=Yes")
        try:
            labels = dict(map(parse_assignment, assignments))
        except ArgumentTypeError as error:
            raise ArgumentError(self, str(error)) from None
        vars(namespace).setdefault(self.dest, {}).setdefault(name, {}).update(labels)


def _define_option(
    flag: str, help: str, metavar: object = None, **settings: object
) -> tuple[str, dict[str, Any]]:
    return flag, {"help": help, **({} if metavar is None else {"metavar": metavar}), **settings}


# By the keyword argument that each sets. An option that is not given leaves the function's own default.
KEYWORD_OPTIONS = {
    "variables": _define_option(
        "--variable", "show only this variable; repeat it for several", "NAME", action="append"
    ),
    "by": _define_option(
        "--by",
        'a column, or an expression such as "age >= 65", that gives the groups',
        "COLUMN",
        action="append",
    ),
    "per": _define_option(
        "--per", "a ratio per N units", "NAME=N", type=parse_numeric_assignment, action=_UpdateMapping
    ),
    "between": _define_option(
        "--between", "compare these two values", ("NAME", "FROM", "TO"), nargs=3, action=_UpdateMapping
    ),
    "at": _define_option(
        "--at", "hold a variable at this value", "NAME=VALUE", type=parse_assignment, action=_UpdateMapping
    ),
    "crude": _define_option("--no-crude", "leave out the crude ratios", action="store_false"),
    "p_values": _define_option(
        "--p-values", "test each variable (default), or each row", choices=["term", "row"]
    ),
    "reference": _define_option(
        "--versus", "the reference value of --curve (default: the median)", "X", type=float
    ),
    "attributable_fraction": _define_option(
        "--attributable-fraction", "add it to the table of --risks", action="store_true"
    ),
    "cv": _define_option(
        "--cv", "cross-validate --calibration or --decision-curve in K folds", "K", type=int
    ),
    "repeats": _define_option("--repeats", "repeat the cross-validation N times", "N", type=int),
    "resamples": _define_option(
        "--resamples", "bootstrap resamples of --validate (default: 200)", "N", type=int
    ),
    "seed": _define_option("--seed", "the seed of the folds or resamples (default: 0)", "N", type=int),
    "labels": _define_option(
        "--label", "a variable's label", "NAME=TEXT", type=parse_assignment, action=_UpdateMapping
    ),
    "levels": _define_option(
        "--levels",
        "a variable's level labels, as in smoke 0=No 1=Yes",
        ("NAME", "LEVEL=TEXT"),
        nargs="+",
        action=_UpdateLevels,
    ),
    "title": _define_option("--title", "the table's caption", "TEXT"),
    "digits": _define_option("--digits", "decimals of the estimates", "N", type=int),
    "p_digits": _define_option("--p-digits", "decimals of the p-values (default: 3)", "N", type=int),
    "percentages": _define_option(
        "--percentages", "add percentages to the counts", action=BooleanOptionalAction
    ),
    "single_row": _define_option(
        "--single-row",
        "one row for these two-level variables, or for all",
        "NAME",
        nargs="*",
        action="extend",
    ),
    "ratio_name": _define_option("--ratio-name", "the estimates' heading, such as aOR", "TEXT"),
    "footnotes": _define_option("--footnote", "another footnote", "TEXT", action="append"),
    "categorical": _define_option(
        "--categorical", "count these numeric columns by level, or all", "NAME", nargs="*", action="extend"
    ),
    "median": _define_option(
        "--median", "median and quartiles for these columns, or for all", "NAME", nargs="*", action="extend"
    ),
    "overall": _define_option(
        "--no-overall", "leave out the column of all groups together", action="store_false"
    ),
    "smd": _define_option("--no-smd", "leave out the standardized differences", action="store_false"),
}
_KEYWORD_PREFIX = "keyword_"  # distinguishes them from model options such as --reference and --median
_DISPLAY_KEYWORDS = ("labels", "levels", "title", "digits", "single_row", "footnotes")


def add_analysis_arguments(parser: ArgumentParser) -> None:
    """Add the analyses of ``glmkit fit``, and their options."""
    parser.set_defaults(analysis=None, operands=[])
    group = parser.add_argument_group(
        "one analysis in place of the summary; an image format gives its figure"
    )
    add = group.add_mutually_exclusive_group().add_argument
    for flag, operands, description in [
        ("--table", (), "crude and adjusted ratios, or their forest plot"),
        ("--sensitivity", (), "maximum likelihood, Firth, median, log-F and exact ratios side by side"),
        (
            "--subgroups",
            ("EXPOSURE",),
            "its effect within the levels of each --by column, or the forest plot",
        ),
        ("--risks", ("EXPOSURE",), "standardized risks, with their differences and ratios"),
        ("--reri", ("FIRST", "SECOND"), "the additive interaction of two exposures"),
        ("--curve", ("VARIABLE",), "a plot of the ratio along a variable, against a reference value"),
        ("--calibration", (), "discrimination and calibration, or the calibration plot"),
        ("--decision-curve", (), "a plot of net benefit against the risk threshold"),
        ("--validate", (), "scores corrected for optimism by the bootstrap"),
        ("--methods", (), "a methods paragraph"),
    ]:
        add(
            flag,
            action=_SelectAnalysis,
            nargs=len(operands),
            metavar=operands or None,
            default=SUPPRESS,
            help=description,
        )
    content_keywords = ["variables", "by", "per", "between", "at", "crude", "p_values", "reference"]
    content_keywords += ["attributable_fraction", "cv", "repeats", "resamples", "seed"]
    _add_keyword_options(parser, "the analysis's content", content_keywords)
    _add_keyword_options(
        parser, "labels and formatting", [*_DISPLAY_KEYWORDS, "p_digits", "percentages", "ratio_name"]
    )


def add_table_one_options(parser: ArgumentParser) -> None:
    _add_keyword_options(parser, "the table's content", ["by", "categorical", "median", "overall", "smd"])
    _add_keyword_options(parser, "labels and formatting", _DISPLAY_KEYWORDS)


def get_keyword_arguments(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments whose options were given. A list option with no names selects all."""
    return {
        name.removeprefix(_KEYWORD_PREFIX): True if value == [] else value
        for name, value in vars(args).items()
        if name.startswith(_KEYWORD_PREFIX)
    }


def _add_keyword_options(parser: ArgumentParser, title: str, keywords: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for keyword in keywords:
        (flag, settings), destination = KEYWORD_OPTIONS[keyword], _KEYWORD_PREFIX + keyword
        container = group.add_mutually_exclusive_group() if keyword == "footnotes" else group
        container.add_argument(flag, dest=destination, default=SUPPRESS, **settings)
        if keyword == "footnotes":
            container.add_argument(
                "--no-footnotes",
                dest=destination,
                default=SUPPRESS,
                action="store_false",
                help="leave out all footnotes",
            )
