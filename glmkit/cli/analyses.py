"""The tables and figures of ``glmkit fit``. Each accepts the options that its function has as keywords."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from glmkit.classification.count_evaluation import CountEvaluation
from glmkit.classification.evaluation import Evaluation
from glmkit.cli.analysis_arguments import KEYWORD_OPTIONS, get_keyword_arguments
from glmkit.cli.output import IMAGE_FORMATS, TABLE_FORMATS
from glmkit.cli.translation import translate_keywords
from glmkit.effects.contrasts import EffectQuery
from glmkit.effects.settings import to_list
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.inference.exact import EXACT_METHODS
from glmkit.report.display_options import DisplayOptions
from glmkit.report.labels import Labeler
from glmkit.report.render import Table
from glmkit.results import Fit

if TYPE_CHECKING:  # `dataclass` evaluates annotations, which would resolve a lazy import.
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Builder:
    """A method of a fit, and the conversion of its result to a table, a figure or a paragraph."""

    method: Callable[..., object]
    convert: Callable[[Any], Table | Axes | str] = lambda result: result
    ignored_keywords: tuple[str, ...] = ()  # those whose effect the result has anyway

    @property
    def keywords(self) -> set[str]:
        return {*inspect.signature(self.method).parameters, *self.ignored_keywords}

    def build_result(
        self, fit: Fit, operands: Sequence[str], options: Mapping[str, object]
    ) -> Table | Axes | str:
        keywords = self.keywords.difference(self.ignored_keywords)
        result = self.convert(
            self.method(fit, *operands, **{k: v for k, v in options.items() if k in keywords})
        )
        if isinstance(result, Table):
            user_notes = to_list(options.get("footnotes"))
            notes = [note if note in user_notes else translate_keywords(note) for note in result.footnotes]
            return replace(result, footnotes=notes)
        return result


class Analysis(NamedTuple):
    table: Builder | None = None
    figure: Builder | None = None
    paragraph: Builder | None = None


@wraps(Fit.risk_table)  # for its signature
def _tabulate_risks(
    fit: Fit, exposure: str, *, between: Mapping[str, Any] | None = None, **options: Any
) -> Table:
    if between and between.keys() != {exposure}:
        raise GlmkitError(f"With --risks {exposure}, --between can name only {exposure}.")
    return fit.risk_table(exposure, between=between[exposure] if between else None, **options)


def _plot_decision_curve(evaluation: Evaluation | CountEvaluation) -> Axes:
    if not isinstance(evaluation, Evaluation):
        raise GlmkitError("--decision-curve needs predicted risks, not counts. Use --calibration.")
    return evaluation.plot_decision_curve()


_RATIO_TABLE, _FOREST_PLOT = Builder(Fit.table), Builder(Fit.plot_forest, ignored_keywords=("crude",))
_ANALYSES = {
    "--table": Analysis(_RATIO_TABLE, _FOREST_PLOT),
    "--sensitivity": Analysis(Builder(Fit.sensitivity_table, ignored_keywords=("crude", "method"))),
    "--subgroups": Analysis(Builder(Fit.subgroups), Builder(Fit.subgroups, lambda table: table.plot())),
    "--risks": Analysis(Builder(_tabulate_risks)),
    "--reri": Analysis(Builder(Fit.additive_interaction)),
    "--curve": Analysis(figure=Builder(Fit.plot_ratio)),
    "--calibration": Analysis(
        Builder(Fit.evaluate, lambda evaluation: evaluation.tables()[-1]),
        Builder(Fit.evaluate, lambda evaluation: evaluation.plot_calibration()),
    ),
    "--decision-curve": Analysis(figure=Builder(Fit.evaluate, _plot_decision_curve)),
    "--validate": Analysis(Builder(Fit.validate)),
    "--methods": Analysis(paragraph=Builder(Fit.methods)),
}


class AnalysisRequest:
    """The analysis that the arguments select, validated before the file is read.

    Attributes
    ----------
    builder : Builder or None
        That of the output; None if the output is the summary or JSON.
    options, report_options : dict
        The keyword arguments for the output and for the report. Each function receives those that it has.
    """

    def __init__(self, args: Namespace, output_format: str) -> None:
        self._args, self.options = args, get_keyword_arguments(args)
        self.report_options: dict[str, Any] = {}
        self._output: Table | Axes | str | None = None
        is_exact = args.intervals in EXACT_METHODS
        implies_table = is_exact or output_format in (*TABLE_FORMATS, *IMAGE_FORMATS)
        self._flag: str | None = args.analysis or ("--table" if implies_table else None)
        self.builder = self._select_builder(output_format)
        self._check_keywords(output_format)
        self.options |= {"alpha": args.alpha, "method": args.intervals, "mid_p": args.intervals == "mid-p"}
        self.options |= {} if args.log_f is None else {"m": args.log_f}

    def bind_fit(self, fit: Fit) -> None:
        """Convert the values of numeric variables, and validate the options before any file is written.

        A report would only omit the section that an invalid option breaks.
        """
        options, predictors = self.options, Predictors(fit.model.metadata)

        def convert_value(name: str, text: str) -> str | float:
            try:
                return text if name in predictors and predictors[name].levels else float(text)
            except ValueError:
                return text  # The analysis names the variable in its error.

        if "at" in options:
            options["at"] = {name: convert_value(name, text) for name, text in options["at"].items()}
        for name, pair in options.get("between", {}).items():
            pair[:] = [convert_value(name, text) for text in pair]
        if self._args.report:
            # The report lacks the --by columns that are not in the model.
            unused = {name for name in options.get("by", ()) if name not in predictors}
            self.report_options = options | {
                keyword: {name: value for name, value in options[keyword].items() if name not in unused}
                for keyword in options.keys() & {"labels", "levels"}
            }
            Labeler([fit], self.report_options.get("labels"), self.report_options.get("levels"))
            DisplayOptions(**{k: v for k, v in options.items() if k in DisplayOptions.__match_args__})
            if query := {k: options[k] for k in ("variables", "per", "between", "at") if k in options}:
                EffectQuery(fit, **query)

    def build_output(self, fit: Fit) -> Table | Axes | str:
        """Build the table, figure or paragraph. It is cached, since the report may have the same table."""
        assert self.builder
        if self._output is None:
            self._output = self.builder.build_result(fit, self._args.operands, self.options)
        return self._output

    def build_report_table(self, fit: Fit) -> Table:
        if self.builder is self._get_report_builder():
            return cast("Table", self.build_output(fit))
        return cast("Table", _RATIO_TABLE.build_result(fit, (), self.report_options))

    def plot_report_forest(self, fit: Fit) -> Axes:
        return cast("Axes", _FOREST_PLOT.build_result(fit, (), self.report_options))

    def _get_report_builder(self) -> Builder:
        return self.builder if self.builder and self._flag == "--sensitivity" else _RATIO_TABLE

    def _select_builder(self, output_format: str) -> Builder | None:
        flag = self._flag
        if output_format == "json" and self._args.analysis:
            raise GlmkitError(f"{flag} has no JSON form. Omit {flag}, or choose another format.")
        if flag is None or output_format == "json":
            return None
        if flag == "--sensitivity" and self._args.intervals in ("wald", "profile"):
            raise GlmkitError(
                "--sensitivity gives a table in which each method has its own intervals. Omit --intervals "
                "unless it is exact or mid-p."
            )
        if flag == "--subgroups" and "by" not in self.options:
            raise GlmkitError("--subgroups needs the columns that define them. Add --by COLUMN for each.")
        if builder := _ANALYSES[flag].paragraph:
            if output_format != "text":
                raise GlmkitError(f"{flag} gives plain text. Print it, or name a .txt file.")
            return builder
        if output_format in IMAGE_FORMATS:
            if builder := _ANALYSES[flag].figure:
                return builder
            raise GlmkitError(f"{flag} gives no figure. Choose a format such as text or docx.")
        if builder := _ANALYSES[flag].table:
            return builder
        raise GlmkitError(f"{flag} gives a figure. Name a png, pdf or svg file, as in --output figure.pdf.")

    def _check_keywords(self, output_format: str) -> None:
        """Refuse an option that no output would use."""
        args, accepted = self._args, set[str]()
        if self.builder:
            accepted |= self.builder.keywords
        elif self._flag:  # JSON with exact ratios
            accepted |= {"variables", "per", "between", "at", "crude", "labels"}
        if args.report:
            accepted |= self._get_report_builder().keywords
        if args.intervals and self.builder and "method" not in accepted:
            raise GlmkitError(f"--intervals does not apply to {self._flag}. Omit it.")
        for keyword in sorted(self.options.keys() - accepted):
            flags = [
                f for f, analysis in _ANALYSES.items() if any(b and keyword in b.keywords for b in analysis)
            ]
            output = f"the {output_format} output of {self._flag}" if self._flag else "the summary"
            remedy = "Omit it." if self._flag in flags else f"It is an option of {', '.join(flags)}."
            raise GlmkitError(f"{KEYWORD_OPTIONS[keyword][0]} does not apply to {output}. {remedy}")
