"""The matched sets of a conditional fit: their counts, and the probabilities of their rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.threads import configure_numerics
from glmkit.formula.limits import format_strata_term
from glmkit.objectives.conditional.likelihood import compute_moments
from glmkit.objectives.conditional.sets import MatchedDataset, Members, gather_outcomes
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.observations import Observations
from glmkit.solver.estimate import Estimate

_MAX_LISTED_COLUMNS = 10
_MIN_DUMMY_COUNT, _MAX_SMALL_SET_SIZE = 10, 10  # in sets of 10, log odds ratios are about 10% too large


class MatchedSets(NamedTuple):
    """The sets of ``strata()``. Only the informative ones affect the estimates.

    Attributes
    ----------
    n_sets : int
        The sets that have a complete row.
    n_without_cases, n_without_controls : int
        The sets in which every row has the same outcome.
    n_concordant : int
        The other sets in which every row has the same predictors.
    constant_columns : tuple of str
        The columns that vary within no set that has both outcomes, and so are not estimable.
    has_single_cases : bool
        Whether no set has more than one case.
    has_row_weights : bool
        Whether ``weights`` or ``freq_weights`` gave the numbers of subjects.
    """

    n_sets: int
    n_without_cases: int
    n_without_controls: int
    n_concordant: int
    constant_columns: tuple[str, ...]
    has_single_cases: bool
    has_row_weights: bool

    @property
    def n_informative(self) -> int:
        """The sets with both outcomes and with predictors that vary."""
        return self.n_sets - self.n_without_cases - self.n_without_controls - self.n_concordant

    def format_counts(self) -> str:
        """Describe the counts, as in "83 matched sets, 80 informative (3 without a case)"."""
        reasons = {
            "without a case": self.n_without_cases,
            "without a control": self.n_without_controls,
            "with identical predictors": self.n_concordant,
        }
        details = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        informative = f"{self.n_informative:,} informative ({details})" if details else "all informative"
        return f"{self.n_sets:,} matched set{'s' * (self.n_sets != 1)}, {informative}"


def count_matched_sets(observations: Observations, estimate: Estimate) -> MatchedSets:
    """Classify the sets of a conditional estimate."""
    dataset, names = estimate.likelihood.dataset, observations.metadata.column_names
    assert isinstance(dataset, MatchedDataset)
    rows = gather_outcomes(observations.dataset)
    cases, controls = Members.from_chunk(rows).count_outcomes()
    is_varying = np.hstack([batch.is_varying for batch in dataset.batches.values()])
    return MatchedSets(
        int(np.count_nonzero(cases + controls)),
        int(np.count_nonzero((cases == 0) & (controls > 0))),
        int(np.count_nonzero((cases > 0) & (controls == 0))),
        int(np.count_nonzero(~is_varying.any(axis=0))),
        tuple(names[index] for index in np.flatnonzero(~is_varying.any(axis=1))),
        bool(cases.max() <= 1),
        bool((rows.get_weights() != (1.0 if rows.trials is None else rows.trials)).any()),
    )


def describe_constant_columns(metadata: ModelMetadata, columns: tuple[str, ...]) -> str:
    """Name the terms, or else the columns, that are constant within sets."""
    names = []
    for term, indices in metadata.terms.items():
        constant = [name for name in metadata.column_names[indices] if name in columns]
        names += [term] if len(constant) == indices.stop - indices.start else constant
    listed = names[:_MAX_LISTED_COLUMNS] + ["..."] * (len(names) > _MAX_LISTED_COLUMNS)
    return (
        f"Not estimable, because constant within every informative set: {', '.join(listed)}. The matching "
        "already adjusts for such a variable. Only its interactions with others can be estimated."
    )


def describe_set_dummies(metadata: ModelMetadata, compute_subject_count: Callable[[], float]) -> str:
    """Return advice for a logistic model with a coefficient for each of many small sets; otherwise ''."""
    spec = metadata.spec
    if spec is None or spec.grouping or metadata.family.name != "bernoulli":
        return ""
    terms = [term.factors for term in spec.terms if term.factors]
    if metadata.family.link_name != "logit" or len(terms) < 2:
        return ""
    counts = {term[0]: len(spec.factors[term[0]].levels or ()) for term in terms if len(term) == 1}
    name = max(counts, key=counts.__getitem__, default=None)
    if name is None or counts[name] < _MIN_DUMMY_COUNT:
        return ""
    if (size := compute_subject_count() / counts[name]) > _MAX_SMALL_SET_SIZE:
        return ""
    return (
        f"{name} has {counts[name]:,} levels with {size:.3g} observations each on average. A coefficient for "
        "each of many small sets biases the other odds ratios away from 1. If the levels are matched sets, "
        f"replace the term with {format_strata_term(name)} for conditional logistic regression."
    )


def compute_fitted_probabilities(estimate: Estimate) -> tuple[Chunk, Floats]:
    """Return the fitted rows, and their `compute_case_probabilities`; on separated data, the limits."""
    rows = gather_outcomes(estimate.source)
    return rows, compute_case_probabilities(rows, estimate.dataset, estimate.coef)


def compute_case_probabilities(rows: Chunk, dataset: Dataset, coef: Floats) -> Floats:
    """Compute the probability that a subject in each of ``rows`` is a case, given its set's case count.

    ``dataset`` holds the sets of ``rows`` that have both outcomes. In the others, the outcome is certain.
    """
    assert isinstance(dataset, MatchedDataset)
    stored_coef = dataset.coding.expand_coefficients(coef[None, None])

    def score_chunk(chunk: Chunk) -> tuple[Ints, Floats, Bools]:
        batch = dataset.batches[chunk.start]
        [score] = compute_moments(chunk, batch, chunk.compute_predictor(stored_coef)[0]).score
        return batch.rows.ravel(), np.where(batch.is_flipped, -score, score).ravel(), chunk.get_weights() > 0

    with configure_numerics():
        indices, scores, is_member = map(np.concatenate, zip(*dataset.map_chunks(score_chunk)))
    excess_cases = np.bincount(indices[is_member], scores[is_member], len(rows.y))
    return np.clip(rows.y - excess_cases / rows.get_weights(), 0, 1)
