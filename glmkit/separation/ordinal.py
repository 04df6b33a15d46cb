"""The diagnosis of separation in an ordinal model, where a row's lower or upper bound goes to infinity."""

from collections.abc import Iterator, Mapping

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.observations.observations import Observations
from glmkit.separation.detection import LimitingModel
from glmkit.separation.diagnosis import Separation, describe_cell, tabulate_terms


def diagnose_ordinal_separation(
    observations: Observations, limiting_model: LimitingModel, signs: Floats, thresholds: Mapping[str, float]
) -> Separation:
    """Describe a limit. ``signs`` are the coefficients' limits, the intercept's first."""
    metadata, last = observations.metadata, observations.metadata.family.outcome_count - 1

    def select_rows(chunk: Chunk) -> tuple[Ints, Floats, Bools, Floats, Ints]:
        assert chunk.separated is not None
        rows = np.flatnonzero(chunk.separated.any(axis=0))
        is_infinite = chunk.separated | np.array([chunk.y == 0, chunk.y == last])
        counts = chunk.apply_counts(np.ones(len(chunk.y)))[rows]
        return (
            rows + chunk.start,
            chunk.y[rows],
            is_infinite[:, rows].all(axis=0),
            counts,
            np.array([(~is_infinite).sum()]),
        )

    parts = zip(*limiting_model.likelihood.dataset.map_chunks(select_rows))
    rows, codes, is_certain, counts, finite_counts = (np.concatenate(part, axis=-1) for part in parts)
    limits = {name: sign * np.inf for name, sign in zip(metadata.reported_names, signs[1:].tolist()) if sign}
    limits |= {f"threshold {name}": value for name, value in thresholds.items() if not np.isfinite(value)}
    terms = [name for name, columns in metadata.terms.items() if columns.start and signs[columns].any()]
    return Separation(
        "quasi-complete" if finite_counts.any() else "complete",
        tuple(terms),
        limits,
        tuple(_describe_levels(observations, terms, rows[is_certain], codes[is_certain])),
        int(counts.sum()),
        metadata.nobs,
        observations.get_row_labels(rows),
    )


def _describe_levels(observations: Observations, terms: list[str], rows: Ints, codes: Ints) -> Iterator[str]:
    """Describe the cells in which all rows are among ``rows`` and of one class, the simplest terms first."""
    metadata, is_unexplained = observations.metadata, np.ones(len(rows), bool)
    for factors, table in tabulate_terms(observations, terms, rows):
        pairs, inverse, sizes = np.unique(
            [table.row_cells, codes], axis=1, return_inverse=True, return_counts=True
        )
        is_full = (sizes == table.sizes[pairs[0]])[inverse]
        for cell, code in pairs.T[np.unique(inverse[is_full & is_unexplained])]:
            level = (metadata.levels or ())[code]
            yield f"{metadata.response_name} is always {level} where {describe_cell(factors, table, cell)}"
        is_unexplained &= ~is_full
