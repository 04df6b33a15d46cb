"""The assignment of observations to cross-validation folds, computed chunk by chunk."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk, Dataset
from glmkit.errors import GlmkitError
from glmkit.validation import check_count


class Folds(NamedTuple):
    """Stratified folds: observations are sorted by response and assigned in round-robin order.

    The repeats of a row with a frequency weight are assigned separately. A cluster is never split.
    """

    fold_count: int
    seed: int
    cluster_folds: Ints | None  # (2, clusters): the ascending codes of the first dimension, and their folds

    @classmethod
    def from_dataset(cls, dataset: Dataset, fold_count: int, seed: int, nobs: int) -> Folds:
        check_count("cv", fold_count, least=2)
        check_count("seed", seed, least=0)
        if not len(get_cluster_codes(dataset.get_probe_chunk())):
            if fold_count > nobs:
                raise GlmkitError(f"cv={fold_count} exceeds the {nobs} observations. Use fewer folds.")
            return cls(fold_count, seed, None)
        codes = np.concatenate(dataset.map_chunks(_list_cluster_codes), axis=1)
        groups = np.unique(find_components(codes), return_inverse=True)[1]
        group_count = int(groups.max()) + 1
        if fold_count > group_count:
            raise GlmkitError(
                f"cv={fold_count} exceeds the {group_count} clusters. Use fewer folds."
                if len(codes) == 1
                else f"cv={fold_count} exceeds the {group_count} groups of rows that share no cluster in "
                "either dimension. Use fewer folds, or fit with one cluster= column: the unit that is new "
                "at prediction time."
            )
        distinct, indices = np.unique(codes[0], return_index=True)
        folds = np.random.default_rng(seed).permutation(group_count)[groups[indices]] % fold_count
        return cls(fold_count, seed, np.array([distinct, folds]))

    def compute_fold_fractions(self, chunk: Chunk, fold: int) -> Floats:
        """Compute the fraction of each row's observations that is in ``fold``."""
        k, n = self.fold_count, len(chunk.y)
        if self.cluster_folds is not None:
            (distinct, folds), codes = self.cluster_folds, get_cluster_codes(chunk)[0]
            are_consecutive = distinct[-1] == len(distinct) - 1  # on Dask they can be hashes
            return (folds[codes if are_consecutive else distinct.searchsorted(codes)] == fold).astype(float)
        permutation = np.random.default_rng([self.seed, chunk.start]).permutation(n)
        order = permutation[np.argsort(chunk.y[permutation], kind="stable")]
        counts = np.ones(n, int) if chunk.counts is None else chunk.counts.astype(int)
        first_index = np.empty(n, int)
        first_index[order] = chunk.start + np.cumsum(counts[order]) - counts[order]
        return (counts + k - 1 - (fold - first_index) % k) // k / counts


def get_cluster_codes(chunk: Chunk) -> Ints:
    """Return the cluster codes as (dimensions, rows), with no dimension without clusters or groups."""
    codes = chunk.groups if chunk.clusters is None else chunk.clusters
    return np.empty((0, len(chunk.y)), np.intp) if codes is None else np.atleast_2d(codes)


def _list_cluster_codes(chunk: Chunk) -> Ints:
    codes = get_cluster_codes(chunk).astype(np.intp)
    return np.unique(codes)[None] if len(codes) == 1 else np.unique(codes, axis=1)


def find_components(codes: Ints) -> Ints:
    """Label the columns of ``codes`` so that those with a cluster in common have the same label."""
    if len(codes) == 1:
        return codes[0]
    first, second = (np.unique(dimension, return_inverse=True)[1] for dimension in codes)
    second += first.max() + 1
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(second.max() + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][first]


def select_fractions(chunk: Chunk, fractions: Floats) -> Chunk:
    """Select a fraction of each row's observations, and drop the rows whose fraction is zero."""
    counts = None if chunk.counts is None else np.rint(chunk.counts * fractions)
    return chunk._replace(weights=chunk.apply_weights(fractions), counts=counts).take(
        np.flatnonzero(fractions)
    )
