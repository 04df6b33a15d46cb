"""The options with which a conditional likelihood is defined."""

from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli, Family
from glmkit.observations.observations import Observations
from glmkit.options import Options
from glmkit.tolerances import MAX_DENSE_COEFFICIENTS

MAX_CELLS = 2**29  # rows × columns: differences within sets are stored densely


def check_conditional_options(options: Options, family: Family, term: str) -> None:
    """Refuse what cannot be combined with the ``strata()`` term ``term``."""
    if not isinstance(family, Bernoulli) or family.estimates_dispersion or family.link_name != "logit":
        raise GlmkitError(
            f"{term} fits conditional logistic regression, which needs family='bernoulli' with the logit "
            f"link, and not the {family.name} family with the {family.link_name} link. For a coefficient for "
            "each set, use factor() in place of strata()."
        )
    is_given = {"label_smoothing=": options.label_smoothing, "A gradient solver": options.solver != "irls"}
    for name in filter(is_given.get, is_given):
        raise GlmkitError(f"{name} is not available for conditional logistic regression ({term}). Remove it.")


def check_conditional_data(options: Options, observations: Observations, has_ridge: bool) -> None:
    """Refuse too large a model, and prior weights that are not the trials of proportions."""
    row_count, column_count = observations.dataset.row_count, observations.dataset.column_count
    if row_count * column_count > MAX_CELLS or (has_ridge and column_count > MAX_DENSE_COEFFICIENTS):
        raise GlmkitError(
            f"The model has {row_count:,} rows and {column_count:,} columns. Conditional logistic regression "
            f"takes at most {MAX_CELLS:,} values, and with a ridge penalty {MAX_DENSE_COEFFICIENTS:,} "
            "columns. Merge levels, or move a large factor into strata()."
        )
    if "weights" in options.per_row and observations.metadata.levels:
        raise GlmkitError(
            "weights= has no meaning in conditional logistic regression (strata()) of a binary response. "
            "For a row that stands for several subjects of its set, use freq_weights= or "
            "cbind(cases, controls)."
        )
