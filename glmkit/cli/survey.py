"""The survey options of ``glmkit fit``."""

from argparse import ArgumentParser, Namespace

from glmkit.tables.survey import SINGLE_PSU_METHODS, Survey


def add_survey_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a survey's design").add_argument
    add("--survey-weights", metavar="COLUMN", help="sampling weights, with design-based standard errors")
    add("--strata", metavar="COLUMN", help="sampling strata")
    add("--psu", metavar="COLUMN", help="primary sampling units, nested in the strata")
    add(
        "--fpc", metavar="COLUMN", help="each stratum's number of PSUs in the population, or sampled fraction"
    )
    add("--replicates", metavar="COLUMN", nargs="+", help="replicate weights, in place of the three above")
    add(
        "--replicate-scale", metavar="X", type=float, nargs="+", help="the factor of their squared deviations"
    )
    add("--single-psu", choices=SINGLE_PSU_METHODS, help="a stratum with one PSU (default: error)")
    add("--survey-df", metavar="DF", type=float, help="degrees of freedom (default: from the design)")


def build_survey(args: Namespace) -> Survey | None:
    arguments = {
        "weights": args.survey_weights,
        "strata": args.strata,
        "psu": args.psu,
        "fpc": args.fpc,
        "replicates": args.replicates,
        "scale": args.replicate_scale,
        "single_psu": args.single_psu,
        "df": args.survey_df,
    }
    given = {name: value for name, value in arguments.items() if value is not None}
    return Survey(**given) if given else None
