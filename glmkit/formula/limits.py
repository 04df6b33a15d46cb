"""Reject a model that is too large, from its level counts and before any contrast matrix is built."""

import re
from collections.abc import Mapping

from glmkit.errors import GlmkitError

MAX_CROSSED_FACTORS = 10  # patsy's choice of contrasts takes exponential time in a term's categorical factors
# These two also apply to penalized models, which have no other limit on their columns.
MAX_LEVELS = 20_000  # analyses of a factor use its dense contrast matrix
MAX_GENERATED_COLUMNS = 2_000_000
# A smaller model is quick to fit even if it is saturated, as a log-linear model often is.
MAX_SATURATED_COLUMNS = 400
_MAX_LEVELS_PER_OBSERVATION = 0.9

type TermKey = tuple[str, ...]  # the names of a term's factors


def format_strata_term(factor_name: str) -> str:
    """Return the ``strata()`` term for a factor: ``strata(set)`` for ``factor(set)``."""
    match = re.fullmatch(r"(?:factor|as\.factor|C)\(([^,]+)\)", factor_name)
    return f"strata({match[1] if match else factor_name})"


def _format_remedy(term: TermKey) -> str:
    remedy = "leave out identifiers, merge rare levels, and convert any numbers that were read as text."
    if len(term) != 1:
        return remedy.capitalize()
    return (
        f"If it identifies matched sets of a binary response, replace it with {format_strata_term(term[0])}. "
        f"Otherwise {remedy}"
    )


def check_factor_sizes(
    terms: tuple[TermKey, ...], level_counts: Mapping[str, int], observation_count: float | None
) -> None:
    """Reject identifiers and high-order crossings. `level_counts` has each categorical factor."""
    crossed = max(terms, key=lambda term: sum(name in level_counts for name in term), default=())
    if sum(name in level_counts for name in crossed) > MAX_CROSSED_FACTORS:
        raise GlmkitError(
            f"{':'.join(crossed)} crosses more than {MAX_CROSSED_FACTORS} factors. Cross fewer."
        )
    for name, level_count in level_counts.items():
        if level_count > MAX_LEVELS:
            raise GlmkitError(
                f"{name} has {level_count:,} levels, and the limit is {MAX_LEVELS:,}. "
                f"{_format_remedy((name,))}"
            )
        if observation_count is None:
            continue
        if level_count > max(MAX_SATURATED_COLUMNS, _MAX_LEVELS_PER_OBSERVATION * observation_count):
            raise GlmkitError(
                f"{name} has {level_count:,} levels for {observation_count:,.0f} observations, so most of "
                f"its coefficients would each fit one observation. {_format_remedy((name,))}"
            )


def check_column_counts(
    column_counts: Mapping[TermKey, int], max_columns: int | None, observation_count: float | None
) -> None:
    """Reject more than `max_columns` columns, and interactions with more columns than observations."""
    limit = MAX_GENERATED_COLUMNS if max_columns is None else max_columns
    if sum(column_counts.values()) > limit:
        largest = max(column_counts, key=lambda term: (column_counts[term], len(term)))
        raise GlmkitError(
            f"The model would have more than {limit:,} coefficients, {column_counts[largest]:,} of them for "
            f"{':'.join(largest)}. {_format_remedy(largest)}"
        )
    interactions = {term: count for term, count in column_counts.items() if len(term) > 1}
    interaction_count = sum(interactions.values())
    if observation_count is not None and interaction_count > max(MAX_SATURATED_COLUMNS, observation_count):
        largest = max(interactions, key=lambda term: (interactions[term], len(term)))
        raise GlmkitError(
            f"The interactions up to {':'.join(largest)} have {interaction_count:,} coefficients for "
            f"{observation_count:,.0f} observations. Cross fewer variables, merge rare levels, or use "
            "penalty=gk.Ridge(alpha)."
        )
