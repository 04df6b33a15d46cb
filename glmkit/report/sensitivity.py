"""The sensitivity table: one model under each method of estimation that suits separated data."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from glmkit.effects.settings import Setting
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.objectives.log_f import LogF
from glmkit.objectives.median_bias import MedianBiasReduction
from glmkit.objectives.penalties import Firth, Penalty
from glmkit.report.display_options import Footnotes
from glmkit.report.labels import LevelLabels
from glmkit.report.publication_table import PublicationTable, side_by_side


def sensitivity_table(
    fit: BaseFit,
    *,
    variables: str | Iterable[str] | None = None,
    per: Mapping[str, float] | None = None,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    m: float = 1.0,
    mid_p: bool = False,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    title: str = "",
    digits: int | None = None,
    p_digits: int = 3,
    percentages: bool = False,
    single_row: bool | str | Iterable[str] = False,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Maximum likelihood, Firth, median bias reduction, log-F and exact results side by side.

    The model is refitted by each method, whichever one this fit used. Maximum likelihood gives the limits on
    separated data. A method that does not apply, or is not feasible, has a footnote in place of its column.

    Parameters
    ----------
    variables, per, between, at
        As in `Fit.table`. Selecting the exposure with ``variables`` can make exact inference feasible.
    m : float
        The degrees of freedom of the log-F prior.
    mid_p : bool
        Whether the exact column has mid-p intervals and tests.
    labels, levels, alpha, title, digits, p_digits, percentages, single_row, ratio_name, footnotes
        As in `Fit.table`.

    Returns
    -------
    PublicationTable
        It prints as text and shows as HTML. ``save`` writes any format, and ``to_frame`` gives the numbers.
    """
    specification, observations, log_f = fit.specification, fit.observations, LogF(m)
    if not fit.estimate.likelihood.has_value:
        raise GlmkitError(
            "sensitivity_table penalizes a likelihood, which a GEE does not have. Fit without correlation=."
        )
    penalties: dict[str, Penalty] = {"Firth": Firth(), "Median": MedianBiasReduction()}
    penalties[f"Log-F({m:g}, {m:g})"] = log_f
    unpenalized = fit.from_observations(specification.with_penalty(None), observations)
    fits, omissions = {"Maximum likelihood": unpenalized}, {}
    for name, penalty in penalties.items():
        try:
            fits[name] = fit.from_observations(specification.with_penalty(penalty), observations)
        except GlmkitError as error:
            omissions[name] = error

    build_table = partial(
        side_by_side,
        variables=variables if variables is None or isinstance(variables, str) else list(variables),
        per=per,
        between=between,
        at=at,
        labels=labels,
        levels=levels,
        p_values="row",
        alpha=alpha,
        title=title,
        digits=digits,
        p_digits=p_digits,
        percentages=percentages,
        single_row=single_row,
        ratio_name=ratio_name,
        footnotes=footnotes,
    )
    name, method = ("Exact (mid-p)", "mid-p") if mid_p else ("Exact", "exact")
    try:
        table = build_table(fits | {name: unpenalized}, method={name: method})
    except GlmkitError as error:  # an invalid option raises again
        table, omissions[name] = build_table(fits), error
    # An error's first sentence is its cause; the advice after it is not for a paper's readers.
    notes = [f"{name}: not shown. {str(error).partition('. ')[0]}." for name, error in omissions.items()]
    return table if footnotes is False else replace(table, footnotes=[*table.footnotes, *notes])
