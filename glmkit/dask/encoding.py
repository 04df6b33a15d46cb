"""Encode the response and the per-row options consistently across partitions."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.dask.clusters import (
    LabelSummary,
    RowReader,
    Strata,
    check_cluster_codes,
    check_label_types,
    count_psus,
    encode_clusters,
    is_cluster,
    summarize_labels,
)
from glmkit.dask.dataset import DesignPartition
from glmkit.dask.levels import (
    MAX_PARTITION_LEVELS,
    ColumnEncoder,
    ColumnSummary,
    check_level_count,
    merge_summaries,
    summarize_column,
)
from glmkit.dask.partitions import Partitions
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.observations.encoding import RowEncoder, SelectedRows
from glmkit.observations.survey_design import DesignEncoder, DesignSummary, summarize_design
from glmkit.tables import Column, Labels
from glmkit.tables.row_options import is_categorical_option
from glmkit.tables.survey import SurveySettings

_MAX_RESPONSE_EXAMPLES = 32  # enough distinct values to distinguish classes from counts and proportions


class PartitionSummary(NamedTuple):
    """The properties of a partition's rows on which the encoding depends."""

    response: ColumnSummary | None
    response_examples: Floats
    labels: dict[str, LabelSummary]  # of each categorical option
    design: DesignSummary | None


def summarize_partition(
    family: Family,
    is_survey: bool,
    name: str,
    response: Column,
    row_options: Mapping[str, Column],
    selected: Bools | None,
    partition_count: int,
) -> PartitionSummary:
    """Summarize the response ``name`` in the ``selected`` rows, and ``row_options`` in all rows."""
    return PartitionSummary(
        check_level_count(name, summarize_column(response), partition_count),
        _sample_distinct_responses(family, name, response),
        {key: summarize_labels(column) for key, column in row_options.items() if is_categorical_option(key)},
        summarize_design(row_options, selected) if is_survey else None,
    )


def _sample_distinct_responses(family: Family, name: str, response: Column) -> Floats:
    """Return enough values of a numeric response for ``family`` to infer the encoding of all of it."""
    has_classes = family.outcome_count > 1
    if isinstance(response, Labels):
        return np.zeros(0)
    if response.ndim == 2:  # the column maxima of a count matrix show which classes occur
        return response.max(axis=0, initial=0, keepdims=True) if has_classes else response[:0].copy()
    binary_counts = [np.count_nonzero(response == 0), np.count_nonzero(response == 1)]
    if sum(binary_counts) == len(response):  # avoids a sort
        return np.flatnonzero(binary_counts).astype(float)
    values = np.unique(response[np.isfinite(response)])
    if has_classes and len(values) > MAX_PARTITION_LEVELS:
        raise GlmkitError(
            f"The response {name!r} has over {MAX_PARTITION_LEVELS:,} values, which are not classes. "
            "Choose another response or family."
        )
    if has_classes or len(values) <= _MAX_RESPONSE_EXAMPLES:
        return values
    return np.append(values[: _MAX_RESPONSE_EXAMPLES - 1], values[-1])


class PartitionEncoder(NamedTuple):
    """Encodes each partition as `RowEncoder` would encode its rows within the whole table."""

    row_encoder: RowEncoder
    response_encoder: ColumnEncoder
    psu_strata: Strata | None  # None unless the survey has PSUs

    @classmethod
    def from_summaries[Value](
        cls,
        encoder: RowEncoder,
        survey: SurveySettings | None,
        summaries: Sequence[PartitionSummary | None],
        partitions: Partitions[Value],
        read_rows: RowReader[Value],
    ) -> PartitionEncoder:
        """Merge the summaries of ``partitions``; None stands for a partition without rows."""
        family, name, present = encoder.family, encoder.response_name, [s for s in summaries if s]
        response_encoder = merge_summaries(name, [s.response if s else None for s in summaries])
        examples = response_encoder.example_column
        if not isinstance(examples, Labels):
            values = np.concatenate([s.response_examples for s in present if s.response])
            examples = _sample_distinct_responses(family, name, values)
        encoder, keys, strata = encoder._replace(response_examples=examples), present[0].labels, None
        for key in keys:
            check_label_types(key, {index: s.labels[key] for index, s in enumerate(summaries) if s})
        cluster_keys = list(filter(is_cluster, keys))
        if any(s.labels[key].is_hashed for s in present for key in cluster_keys):
            check_cluster_codes(partitions, read_rows, cluster_keys)
        if survey:
            count = partial(count_psus, partitions, read_rows) if "psu" in keys else None
            design_encoder = DesignEncoder.from_summaries(survey, [s.design for s in present], count)
            encoder = encoder._replace(survey=design_encoder)
            strata = design_encoder.strata if count else None
        return cls(encoder, response_encoder, strata)

    def encode_partition(self, rows: SelectedRows, labels: pd.Index[Any]) -> DesignPartition:
        response = self.response_encoder.encode_column(rows.response)
        options = encode_clusters(rows.options, self.psu_strata)
        if (
            encoded := self.row_encoder.encode_rows(rows._replace(response=response, options=options))
        ) is None:
            return DesignPartition()
        chunk, input_indices, summary = encoded
        return DesignPartition(chunk, summary.family.predictor_count, summary, labels, input_indices)
