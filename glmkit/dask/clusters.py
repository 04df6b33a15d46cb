"""Code clusters and PSUs alike in every partition, without sending their labels to the client.

A small non-negative integer is its own code, so that sorted clusters need no shuffle. Any other label has a
62-bit hash as its code. A shuffle compares an independent hash among the labels that share a code,
which detects a collision, and counts the distinct codes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Ints
from glmkit.covariance.clusters import combine_cluster_codes
from glmkit.dask.partitions import Partitions
from glmkit.design.dataset import sum_tuples
from glmkit.errors import GlmkitError
from glmkit.observations.survey_design import read_strata
from glmkit.tables import Column, Labels, as_labels
from glmkit.tables.columns import Level, normalize_number
from glmkit.tables.row_options import get_option_name

type RowOptions = Mapping[str, Column]
# Returns the options in all of a partition's rows, and the mask of the selected rows.
type RowReader[Value] = Callable[[Value], tuple[RowOptions, Bools | None]]
type Strata = pd.Index[Any]  # the labels, in the order of their codes

_MAX_CLUSTER_INTEGER = 2**30  # two such codes combine without a collision in two-way clustering
_CODE_HASH_KEY, _CHECK_HASH_KEY = "glmkit.code.hash", "glmkit.test.hash"  # SipHash takes 16 bytes
_MAX_PASS_ENTRIES, _MAX_BUCKET_ENTRIES = 2**23, 2**19
_MAX_PASS_COUNT = 32  # more would take quadratic time


class LabelSummary(NamedTuple):
    """The kinds of label that a categorical option has in one partition."""

    number: Level | None  # an example of each kind
    text: Level | None
    is_hashed: bool


def summarize_labels(column: Column) -> LabelSummary:
    levels = as_labels(column).levels
    return LabelSummary(
        next((level for level in levels if not isinstance(level, str)), None),
        next((level for level in levels if isinstance(level, str)), None),
        bool((_convert_small_integers(levels) < 0).any()),
    )


def check_label_types(key: str, summaries: Mapping[int, LabelSummary]) -> None:
    """Reject a column that was read as numbers in one partition and as text in another: 1 is not "1"."""
    numeric = [index for index, s in summaries.items() if s.text is None and s.number is not None]
    textual = [index for index, s in summaries.items() if s.number is None and s.text is not None]
    if numeric and textual:
        raise GlmkitError(
            f"{key} holds numbers in partition {numeric[0]}, but labels such as "
            f"{summaries[textual[0]].text!r} in partition {textual[0]}. Give it one type throughout: for "
            "files, with --na or --as-text."
        )


def is_cluster(key: str) -> bool:
    return get_option_name(key) == "cluster"


def _convert_small_integers(levels: Sequence[Level]) -> Ints:
    """Return each level that is its own code, and -1 for the others."""
    numbers = np.array([-1 if type(level) is str else level for level in levels], float)
    is_small = (numbers >= 0) & (numbers < _MAX_CLUSTER_INTEGER) & (numbers == np.rint(numbers))
    return np.where(is_small, numbers, -1).astype(np.int64)


def _hash_labels(column: Column, hash_key: str) -> Ints:
    """Return a non-negative code for each row, or -1 where its label is missing."""
    codes, levels = as_labels(column)
    values = _convert_small_integers(levels)
    hashed = np.flatnonzero(values < 0)
    # A partition with a missing label stores integers as floats.
    labels = (normalize_number(x) if isinstance(x := levels[i], float) else x for i in hashed.tolist())
    hashes = pd.util.hash_array(
        np.array(list(map(repr, labels)), object), hash_key=hash_key, categorize=False
    )
    values[hashed] = (hashes >> 2).astype(np.int64) | 1 << 62
    return np.append(values, -1)[codes]


def _encode_psus(options: RowOptions, strata: Strata) -> Ints:
    """Return codes that are congruent to the strata's codes, or -1 where either label is missing."""
    codes, levels = read_strata(options)
    stratum_codes = np.append(strata.get_indexer(pd.Index(levels, dtype=object)), -1)[codes]
    psu_codes = _hash_labels(options["psu"], _CODE_HASH_KEY) % (2**62 // len(strata))
    return np.where(stratum_codes < 0, -1, psu_codes * len(strata) + stratum_codes)


def encode_clusters(options: RowOptions, strata: Strata | None) -> dict[str, Column]:
    """Replace the clusters' labels with codes. With ``strata``, the PSUs become the clusters."""
    if strata is not None:
        others = {key: column for key, column in options.items() if key not in ("psu", "survey_strata")}
        return others | {"cluster": Labels(_encode_psus(options, strata), ())}
    return {
        key: Labels(_hash_labels(column, _CODE_HASH_KEY), ()) if is_cluster(key) else column
        for key, column in options.items()
    }


def count_psus[Value](partitions: Partitions[Value], read_rows: RowReader[Value], strata: Strata) -> Ints:
    """Count each stratum's PSUs, and those with selected rows, as (2, strata)."""

    def list_psus(value: Value, _: int) -> Ints:
        options, selected = read_rows(value)
        checks = _hash_labels(options["psu"], _CHECK_HASH_KEY)
        return _list_entries(_encode_psus(options, strata), checks, selected)

    return _count_codes("psu", partitions.transform(list_psus), len(strata))


def check_cluster_codes[Value](
    partitions: Partitions[Value], read_rows: RowReader[Value], keys: Sequence[str]
) -> None:
    """Verify that no two clusters of the options ``keys`` share a code, nor two of their intersections."""

    def list_clusters(key: str, value: Value, _: int) -> Ints:
        column = read_rows(value)[0][key]
        return _list_entries(_hash_labels(column, _CODE_HASH_KEY), _hash_labels(column, _CHECK_HASH_KEY))

    def list_intersections(value: Value, _: int) -> Ints:
        options = read_rows(value)[0]
        first, second = (_hash_labels(options[key], _CODE_HASH_KEY) for key in keys)
        codes = np.where(np.minimum(first, second) < 0, -1, combine_cluster_codes(first, second))
        return _list_entries(codes, first)  # these two determine `second`

    for key in keys:
        _count_codes("cluster", partitions.transform(partial(list_clusters, key)))
    if len(keys) == 2:
        _count_codes("cluster", partitions.transform(list_intersections))


def _list_entries(codes: Ints, checks: Ints, selected: Bools | None = None) -> Ints:
    """Reduce rows to a (3, entries) array of codes, checks and whether any row is selected.

    Each code has one entry, unless its rows have different checks.
    """
    inverse, distinct = pd.factorize(codes)
    entries = np.zeros((3, len(distinct)), np.int64)
    entries[0], entries[1, inverse] = distinct, checks
    entries[2, inverse if selected is None else inverse[selected]] = 1
    collisions = np.flatnonzero(entries[1, inverse] != checks)
    entries = np.hstack([entries, [codes[collisions], checks[collisions], np.zeros_like(collisions)]])
    return entries[:, entries[0] >= 0]


def _count_codes(option: str, entries: Partitions[Ints], modulus: int = 1) -> Ints:
    """Count the distinct codes, and the selected ones, by their remainder. Raise on a collision."""
    [entry_count] = entries.sum(lambda partition, _: (partition.shape[1],))
    pass_count = min(ceil(entry_count / _MAX_PASS_ENTRIES), _MAX_PASS_COUNT) or 1
    bucket_count = ceil(min(entry_count, _MAX_PASS_ENTRIES) / _MAX_BUCKET_ENTRIES) or 1

    def split_entries(pass_index: int, partition: Ints, _: int) -> tuple[list[Ints], ...]:
        buckets = pd.util.hash_array(partition[0]) % (pass_count * bucket_count)
        return tuple([partition[:, buckets == pass_index * bucket_count + i]] for i in range(bucket_count))

    def count_bucket(parts: list[Ints]) -> tuple[Ints, int]:
        codes, checks, selected = np.hstack(parts)
        codes, _, selected = _list_entries(codes, checks, selected > 0)
        counts = [np.bincount(part % modulus, minlength=modulus) for part in (codes, codes[selected > 0])]
        return np.array(counts), len(codes) - len(pd.unique(codes))

    counts, collision_count = sum_tuples(
        entries.shuffle(partial(split_entries, index), count_bucket) for index in range(pass_count)
    )
    if collision_count:
        raise GlmkitError(
            f"Two labels of {option} have the same hash, by which partitions match them. Add a prefix to "
            f"every label, or number them with integers from 0 to {_MAX_CLUSTER_INTEGER - 1:,}."
        )
    return np.asarray(counts)
