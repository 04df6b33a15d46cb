"""The diagnostics that accompany a fit's numbers in the summary, the table, the report and the JSON."""

from collections.abc import Callable

from glmkit.diagnostics.goodness_of_fit import build_overdispersion_note
from glmkit.errors import SeparationWarning
from glmkit.model.base_fit import BaseFit
from glmkit.observations.metadata import ModelMetadata
from glmkit.separation.diagnosis import Separation
from glmkit.solver.estimate import Diagnostic

_MAX_LISTED_VARIABLES = 8


def collect_diagnostics(fit: BaseFit, describes_estimates: bool = True) -> list[Diagnostic]:
    """Return the diagnostics of the solver and the covariance, then separation and overdispersion.

    ``describes_estimates`` is false for a report whose estimates are not, or not only, this fit's.
    """
    diagnostics = list(fit.model.diagnostics)
    if separation := get_separation_diagnosis(fit):
        consequence = (
            f"The figures above are limits. For finite estimates, use penalty={fit.model.separation_remedy}."
            if fit.model.recession
            else "The penalized estimates above are finite."
        )
        message = f"{separation} {consequence}" if describes_estimates else str(separation)
        message += " The diagnosis is that of the first separated imputation." * bool(fit.model.pooling)
        diagnostics.append(Diagnostic("separation", message, SeparationWarning))
    if note := get_overdispersion_note(fit):
        diagnostics.append(Diagnostic("overdispersion", note))
    return diagnostics


def get_separation_diagnosis(fit: BaseFit) -> Separation | None:
    """Return the separation diagnosis; None for shrunken and approximate fits, which support no inference."""
    method = fit.model.method
    training = (fit.imputations or [fit])[0].training
    is_bias_reduced = training and training.specification.penalty and method.has_standard_errors
    is_available = method.has_likelihood_tests or is_bias_reduced or "separation" in fit.results
    return fit.separation if is_available else None


def get_overdispersion_note(fit: BaseFit) -> str:
    """Return the overdispersion note. A loaded fit has no rows, and uses the note from its file."""

    def build_note() -> str:
        if not fit.imputations:
            return build_overdispersion_note(fit)
        notes = list(filter(None, map(get_overdispersion_note, fit.imputations)))
        return f"In {len(notes)} of {len(fit.imputations)} imputations: {notes[0]}" if notes else ""

    return fit.results.get_or_compute("overdispersion", build_note)


def format_missing_counts(metadata: ModelMetadata, get_label: Callable[[str], str] = str) -> str:
    """Return a parenthesis that lists the variables with missing values, the most incomplete first."""
    counts = sorted(metadata.missing_counts, key=lambda item: -item[1])
    items = [f"{get_label(name)}: {count:,}" for name, count in counts[:_MAX_LISTED_VARIABLES]]
    items += ["..."] * (len(counts) > _MAX_LISTED_VARIABLES)
    return f" ({', '.join(items)})" if items else ""
