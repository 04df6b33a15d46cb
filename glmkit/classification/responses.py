"""The classes of a fit, and the encoding of new rows' responses as class proportions or counts."""

from collections.abc import Hashable, Sequence

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.families.categorical import list_levels
from glmkit.model.base_fit import BaseFit
from glmkit.tables import Column, Labels, as_labels
from glmkit.tables.columns import Level, find_level_indices, is_boolean, map_level_values


def get_classes(fit: BaseFit) -> tuple[Hashable, ...]:
    """Return the response's labels, with the non-event or the reference class first."""
    if not fit.family.predicts_labels:
        raise GlmkitError(
            f"A {fit.family.name} model does not predict classes. Fit family='bernoulli', 'categorical' or "
            "'ordinal'."
        )
    return fit.model.metadata.levels or (0, 1)


def include_reference_class(probabilities: Floats) -> Floats:
    """Prepend the non-event to the (1, rows) probabilities of a binary model."""
    return np.concatenate([1 - probabilities, probabilities]) if len(probabilities) == 1 else probabilities


def encode_outcomes(
    fit: BaseFit, response: Column, column_names: Sequence[Level] | None
) -> tuple[Floats, Floats]:
    """Return `ScoredRows.observed` and each row's number of trials, which is NaN for a missing outcome.

    ``column_names`` name the classes of a count matrix. By default those are the column indices.
    """
    if fit.family.predicts_counts:
        return _encode_counts(response)
    classes, metadata = get_classes(fit), fit.model.metadata
    if isinstance(response, Labels) or (response.ndim == 1 and metadata.levels is not None):
        labels = as_labels(response)
        indicators = (
            map_level_values(labels, _find_classes(labels.levels, classes))
            == np.arange(len(classes))[:, None]
        )
        return indicators.astype(float), np.where(labels.codes < 0, np.nan, 1.0)
    if response.ndim == 1:
        counts = include_reference_class(response[None])
    elif metadata.predicts_classes:
        names = column_names or range(response.shape[1])
        present = np.flatnonzero(np.nan_to_num(response).any(axis=0))  # a fit omits classes without counts
        counts = np.zeros((len(classes), len(response)))
        counts[_find_classes([names[index] for index in present.tolist()], classes)] = response.T[present]
        counts[:, np.isnan(response).any(axis=1)] = np.nan
    else:
        counts = response.T[::-1]
    if len(counts) != len(classes) or (counts < 0).any() or np.isinf(counts).any():
        raise GlmkitError("The outcomes must be proportions, or counts of successes and of failures.")
    trials = counts.sum(axis=0)
    return counts / np.where(trials > 0, trials, 1.0), trials


def _encode_counts(response: Column) -> tuple[Floats, Floats]:
    if isinstance(response, Labels) and is_boolean(response.levels):  # as in a model of risk ratios
        response = map_level_values(response, response.levels)
    if isinstance(response, Labels) or response.ndim > 1 or (response < 0).any() or np.isinf(response).any():
        raise GlmkitError("The outcomes of a count model must be one column of finite, non-negative numbers.")
    return response[None], np.where(np.isnan(response), np.nan, 1.0)


def _find_classes(levels: Sequence[Level], classes: tuple[Hashable, ...]) -> list[int]:
    """Return the index in ``classes`` of each of ``levels``. Raise for a level that is not a class."""
    indices = find_level_indices(levels, classes)
    if unknown := [level for level, index in zip(levels, indices) if index < 0]:
        raise GlmkitError(
            f"The outcomes contain {list_levels(unknown)}, but the fit's classes are {list_levels(classes)}. "
            "Recode or drop those rows."
        )
    return indices
