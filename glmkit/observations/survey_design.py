"""Count the strata and PSUs of all input rows, so that the fitted rows are a domain of the survey."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit._typing import Bools, Floats, Ints
from glmkit.errors import GlmkitError, warn
from glmkit.families.categorical import list_levels
from glmkit.formula.rows import as_numbers
from glmkit.tables import Column, Labels, as_labels, find_missing_mask
from glmkit.tables.columns import get_row_count
from glmkit.tables.row_options import get_option_name
from glmkit.tables.survey import SurveySettings

_MAX_REPLICATE_RATIO = 3.0  # between the mean replicate weight and the mean weight


class SurveyDesign(NamedTuple):
    """What a design-based covariance needs besides the rows. It holds codes, and no identifiers."""

    settings: SurveySettings
    mean_weight: float  # of the fitted rows; `Chunk.weights` are divided by it
    psu_strata: Ints | None  # indexed by `Chunk.clusters` modulo its length; None if each row is a PSU
    psu_counts: Ints  # in each stratum, with or without fitted rows
    domain_psu_counts: Ints  # those with fitted rows
    sampling_fractions: Floats


class _Totals(NamedTuple):
    """What is known of each of some rows or strata."""

    counts: Floats
    selected_counts: Floats
    min_fpc: Floats  # NaN where it is not given
    max_fpc: Floats

    def aggregate(self, codes: Ints) -> _Totals:
        """Combine the entries with equal ``codes``, which number their groups from 0."""
        counts, selected_counts = (np.bincount(codes, values) for values in self[:2])
        min_fpc, max_fpc = np.full((2, len(counts)), np.nan)
        if not np.isnan(self.min_fpc).all():
            np.fmin.at(min_fpc, codes, self.min_fpc)
            np.fmax.at(max_fpc, codes, self.max_fpc)
        return _Totals(counts, selected_counts, min_fpc, max_fpc)


class DesignSummary(NamedTuple):
    """The strata in one partition."""

    labels: NDArray[np.object_]
    totals: _Totals  # they count rows, not PSUs
    weight_sum: float  # this and the next are over the selected rows
    replicate_sum: float  # averaged over the replicates


def summarize_design(options: Mapping[str, Column], selected: Bools | None) -> DesignSummary | None:
    """Summarize the per-row ``options`` of all input rows. Return None if there is no row or option."""
    if not options or not (row_count := get_row_count(next(iter(options.values())))):
        return None
    selected = np.ones(row_count, bool) if selected is None else selected
    strata = read_strata(options)
    codes, indices = pd.factorize(strata.codes)
    labels = _get_levels(strata)[indices[is_labeled := indices >= 0]]
    fpc = as_numbers("fpc", options["fpc"]) if "fpc" in options else np.full(row_count, np.nan)
    totals = _Totals(np.ones(row_count), selected.astype(float), fpc, fpc).aggregate(codes)
    totals = _Totals._make(field[is_labeled] for field in totals)
    weights = as_numbers("weights", options["weights"])[selected] if "weights" in options else selected
    replicate_sums = []
    for key, column in options.items():
        if get_option_name(key) == "replicates":
            values = as_numbers(key, column)
            values = values if selected.all() else values[selected]
            if values.min(initial=0) < 0:
                raise GlmkitError(f"{key} holds {values.min():g}. Set negative replicate weights to zero.")
            replicate_sums.append(values.sum())
    replicate_sum = float(np.mean(replicate_sums)) if replicate_sums else np.nan
    return DesignSummary(labels, totals, float(np.abs(weights).sum()), replicate_sum)


def read_strata(options: Mapping[str, Column]) -> Labels:
    """Return the strata, which are missing where a PSU is. An unstratified survey has one."""
    row_count = get_row_count(next(iter(options.values())))
    codes, levels = as_labels(options.get("survey_strata", Labels(np.zeros(row_count, np.int8), (0,))))
    if "psu" in options and (is_missing := find_missing_mask(options["psu"])) is not None:
        codes = np.where(is_missing, -1, codes)
    return Labels(codes, levels)


def _get_levels(labels: Labels) -> NDArray[np.object_]:
    return np.fromiter(labels.levels, object, len(labels.levels))


class DesignEncoder(NamedTuple):
    """Gives the strata the same codes in every partition. It is discarded after ingestion."""

    design: SurveyDesign
    strata: pd.Index[Any]  # the labels, in the order of their codes

    @classmethod
    def from_summaries(
        cls,
        settings: SurveySettings,
        summaries: Sequence[DesignSummary | None],
        count_psus: Callable[[pd.Index[Any]], Ints] | None = None,
    ) -> DesignEncoder:
        """Merge the partitions' summaries, and validate the design.

        For a survey with PSUs, ``count_psus`` returns the number of PSUs in each of the given
        strata, and the number with selected rows. A PSU's code must then be congruent to its stratum's.
        """
        present = [summary for summary in summaries if summary]
        codes, distinct = pd.factorize(np.concatenate([s.labels for s in present]))
        labels = pd.Index(distinct, dtype=object)
        strata = _Totals._make(map(np.concatenate, zip(*(s.totals for s in present)))).aggregate(codes)
        weight_sum = sum(s.weight_sum for s in present)
        mean_weight = weight_sum / strata.selected_counts.sum()
        ratio = sum(s.replicate_sum for s in present) / weight_sum
        if ratio > _MAX_REPLICATE_RATIO or ratio < 1 / _MAX_REPLICATE_RATIO:
            warn(
                f"The replicates are {ratio:.3g} times the weights on average. They must be weights, and not "
                "factors of the weights: multiply such factors by the weights first."
            )
        if count_psus:
            counts, selected_counts = count_psus(labels)
            strata = strata._replace(counts=counts, selected_counts=selected_counts)
        design = SurveyDesign(
            settings,
            mean_weight,
            np.arange(len(labels)) if count_psus else None,
            strata.counts.astype(np.intp),
            strata.selected_counts.astype(np.intp),
            _compute_sampling_fractions(strata, labels),
        )
        _check_single_psus(design, labels.to_numpy(object))
        return cls(design, labels)

    def encode_options(self, options: Mapping[str, Column]) -> dict[str, Column]:
        """Replace the selected rows' strata with the design's codes, and scale the weights to a mean of 1."""
        encoded = dict(options)
        if "weights" in options:
            encoded["weights"] = as_numbers("weights", options["weights"]) / self.design.mean_weight
        if "survey_strata" in options:
            strata = as_labels(options["survey_strata"])
            encoded["survey_strata"] = Labels(_find_levels(self.strata, strata)[strata.codes], ())
        return encoded


def _find_levels(index: pd.Index[Any], labels: Labels) -> Ints:
    return index.get_indexer(pd.Index(_get_levels(labels), dtype=object))


def encode_design(
    settings: SurveySettings,
    input_options: Mapping[str, Column],
    options: Mapping[str, Column],
    selected: Bools | None,
) -> tuple[DesignEncoder, Mapping[str, Column]]:
    """Return the encoder of rows in memory, and the ``selected`` rows' ``options`` with their PSUs coded."""
    summaries = [summarize_design(input_options, selected)]
    if "psu" not in options:
        return DesignEncoder.from_summaries(settings, summaries), options
    strata, psus = read_strata(input_options), as_labels(input_options["psu"])
    is_labeled = strata.codes >= 0
    # The same label in two strata names two PSUs.
    keys = psus.codes.astype(np.int64) * len(strata.levels) + strata.codes
    codes, pairs = pd.factorize(
        keys[is_labeled], size_hint=len(psus.levels)
    )  # a smaller table stays in cache
    codes = codes if selected is None else codes[selected[is_labeled]]

    def find_psu_strata(labels: pd.Index[Any]) -> Ints:
        return _find_levels(labels, strata)[pairs % len(strata.levels)]

    def count_psus(labels: pd.Index[Any]) -> Ints:
        psu_strata, is_selected = find_psu_strata(labels), np.bincount(codes, minlength=len(pairs)) > 0
        return np.array([np.bincount(psu_strata, mask) for mask in (None, is_selected)], np.intp)

    design, labels = DesignEncoder.from_summaries(settings, summaries, count_psus)
    encoded = {key: column for key, column in options.items() if key != "survey_strata"}
    encoder = DesignEncoder(design._replace(psu_strata=find_psu_strata(labels)), labels)
    return encoder, encoded | {"psu": Labels(codes, ())}


def _describe_strata(labels: Sequence[object], stratum_count: int) -> str:
    if stratum_count == 1:
        return "the sample"
    return f"{'stratum' if len(labels) == 1 else 'strata'} {list_levels(labels)}"


def _compute_sampling_fractions(strata: _Totals, labels: pd.Index[Any]) -> Floats:
    """Convert ``fpc`` to each stratum's sampled fraction of PSUs, which is 0 without it."""
    fpc, counts = strata.max_fpc, strata.counts
    with np.errstate(divide="ignore"):
        fractions = counts / fpc if (fpc > 1).any() else fpc
    for is_invalid, problem in [
        (strata.min_fpc < fpc * (1 - 1e-9 * np.sign(fpc)), "varies within"),
        (fractions < 0, "is negative in"),
        (fractions > 1 + 1e-9, "is less than the number of sampled PSUs in"),
    ]:
        if is_invalid.any():
            raise GlmkitError(
                f"fpc {problem} {_describe_strata(labels[is_invalid].tolist(), len(labels))}. Give "
                "every row its stratum's number of PSUs in the population, or every row its stratum's "
                "sampling fraction."
            )
    return np.nan_to_num(fractions).clip(max=1.0)


def find_single_psu_strata(design: SurveyDesign) -> Bools:
    """Return which strata have fitted rows but no estimate of their variance."""
    return (design.psu_counts == 1) & (design.domain_psu_counts > 0) & (design.sampling_fractions < 1)


def _check_single_psus(design: SurveyDesign, labels: np.ndarray[tuple[int]]) -> None:
    if design.settings.single_psu == "error" and (is_single := find_single_psu_strata(design)).any():
        raise GlmkitError(
            f"There is only one PSU in {_describe_strata(labels[is_single].tolist(), len(labels))}, so its "
            "variance cannot be estimated. If rows were removed from the data, pass all rows and use "
            "subset=. Otherwise merge strata, or give the survey single_psu='adjust' (deviation from the "
            "overall mean), single_psu='average' (the other strata's mean variance) or "
            "single_psu='certainty' (no variance)."
        )
