"""`validate`: the bootstrap estimate of a binary model's optimism (Efron 1983; Harrell et al. 1996)."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Floats, Ints
from glmkit.classification.base_evaluation import CALIBRATION_LABELS, format_score
from glmkit.classification.bootstrap_metrics import METRIC_NAMES, compute_metrics
from glmkit.classification.folds import find_components, get_cluster_codes
from glmkit.classification.sampling import Sample
from glmkit.classification.scoring import count_repeats
from glmkit.design.blocks import TILE_CELLS, split_row_range
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset
from glmkit.design.matrix import ModelMatrix
from glmkit.design.threads import configure_numerics, map_in_threads
from glmkit.effects.row_predictions import predict_rows
from glmkit.errors import GlmkitError, SeparationWarning, warn
from glmkit.families import Bernoulli
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.progress import Progress
from glmkit.report.publication_table import PublicationTable
from glmkit.report.render import Row
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate
from glmkit.solver.resampling import refit_with_weights
from glmkit.tolerances import BOOTSTRAP_PREDICTOR_TOLERANCE, PREDICTOR_TOLERANCE
from glmkit.validation import check_count

_MAX_BATCH_CELLS = 2**21  # resamples × rows that are held at once
_METRIC_LABELS = {"auc": "AUC", "brier": "Brier score", **CALIBRATION_LABELS}
_VALUE_COLUMNS = ["apparent", "training", "test", "optimism", "corrected"]


@dataclass(frozen=True, repr=False)
class Validation(PublicationTable):
    """The result of `validate`: a table that prints, and saves in every format.

    Attributes
    ----------
    metrics : Series
        The corrected ``auc``, ``brier``, ``calibration_intercept`` and ``calibration_slope``.
    shrinkage : float
        The uniform shrinkage factor of the slopes: the corrected calibration slope.
    by_resample : DataFrame
        Each resample's ``status`` (``"finite"``, ``"aliased"``, ``"separated"`` or ``"failed"``), and its
        model's scores in the resample and in the original rows, such as ``training_auc`` and ``test_auc``.
    """

    by_resample: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    @property
    def metrics(self) -> pd.Series[float]:
        return self.to_frame()["corrected"]

    @property
    def shrinkage(self) -> float:
        return float(self.metrics["calibration_slope"])


def validate(fit: BaseFit, resamples: int = 200, *, seed: int = 0, title: str = "") -> Validation:
    """Correct a binary model's in-sample scores for overfitting, by the bootstrap.

    The model is refitted to each resample with all its options, and scored both there and in the original
    rows. The mean difference is the optimism. Clusters and a survey's PSUs are resampled whole.

    Parameters
    ----------
    resamples : int
        The number of bootstrap resamples.
    seed : int
        The seed of the resampling.
    title : str
        The table's title.

    Returns
    -------
    Validation
        ``to_frame()`` has a row for each score, with its ``apparent``, mean ``training`` and mean ``test``
        values, the ``optimism``, the ``corrected`` value, and the number of ``resamples`` that defined it.
    """
    if fit.model.random_intercept:
        raise GlmkitError(
            "validate() is not available with a random intercept. Use evaluate(cv=10), which holds out whole "
            "groups."
        )
    check_count("resamples", resamples)
    check_count("seed", seed, least=0)
    bootstrap, rng = _Bootstrap.from_fit(fit), np.random.default_rng(seed)
    weights, scores, statuses = bootstrap.weights, [], []
    with configure_numerics(), Progress("Bootstrap", resamples) as progress:
        predicted = bootstrap.predict_estimate(bootstrap.estimate)[None]
        [[apparent]] = compute_metrics(
            bootstrap.observed, predicted, weights[None, None], PREDICTOR_TOLERANCE
        )
        for batch in split_row_range(resamples, _MAX_BATCH_CELLS // len(weights)):
            resample_weights = np.array(
                [bootstrap.draw_weights(rng) for _ in range(batch.stop - batch.start)]
            )
            predicted, batch_statuses = bootstrap.refit_resamples(resample_weights, progress)
            scores.append(bootstrap.score_resamples(predicted, resample_weights))
            statuses += batch_statuses
    training, test = np.concatenate(scores, axis=1)
    by_resample = pd.DataFrame(
        np.hstack([training, test]),
        columns=[f"{part}_{name}" for part in ("training", "test") for name in METRIC_NAMES],
    ).rename_axis("resample")
    by_resample.insert(0, "status", statuses)

    is_defined = np.isfinite(training + test)
    means = [pd.DataFrame(np.where(is_defined, part, np.nan)).mean().to_numpy() for part in (training, test)]
    values = [apparent, *means, optimism := means[0] - means[1], apparent - optimism]
    frame = pd.DataFrame(dict(zip(_VALUE_COLUMNS, values)), list(METRIC_NAMES))
    frame["resamples"] = is_defined.sum(axis=0)
    rows = [
        Row(
            [
                label,
                *map(format_score, (column[index] for column in values)),
                f"{is_defined[:, index].sum():,}",
            ]
        )
        for index, label in enumerate(_METRIC_LABELS.values())
    ]
    footnotes = [
        f"Uniform shrinkage factor: {format_score(values[-1][-1])}, the corrected calibration slope.",
        f"{resamples:,} bootstrap resamples of {bootstrap.description} (seed {seed}). Each resample's "
        "model is scored in that resample (training) and in the original rows (test); optimism is the "
        "difference.",
        *_report_statuses(Counter(statuses)),
    ]
    header = ["Measure", *map(str.capitalize, frame.columns)]
    return Validation(header, rows, title, (), (), footnotes, frame, by_resample)


def _report_statuses(counts: Counter[str]) -> list[str]:
    """Return the footnotes on irregular resamples, and warn of those that bias the optimism."""
    notes = []
    if counts["aliased"]:
        notes.append(
            f"Resamples in which a level or column is not estimable: {counts['aliased']:,}. They are scored "
            "by the model without that column."
        )
    if counts["separated"]:
        notes.append(
            f"Separated resamples: {counts['separated']:,}. They are scored by their limiting risks, and are "
            "omitted from the scores that these leave undefined, which understates the optimism. "
            "penalty='firth' gives every resample a finite estimate."
        )
        warn(notes[-1], SeparationWarning)
    if counts["failed"]:
        notes.append(
            f"Resamples without a converged fit: {counts['failed']:,}. They are omitted, which can "
            "understate the optimism."
        )
        warn(notes[-1])
    return notes or ["Every resample had a finite estimate."]


class _Bootstrap(NamedTuple):
    """A fit to rows whose outcomes are 0 or 1, and the units that are resampled."""

    fit: BaseFit
    estimate: Estimate
    observed: Floats
    weights: Floats
    row_units: Ints  # each row's cluster, or its own index
    unit_counts: Floats  # the number of observations that each unit stands for
    description: str

    @classmethod
    def from_fit(cls, fit: BaseFit) -> _Bootstrap:
        dataset, estimate = _check_fit(fit), fit.estimate
        rows = dataset.concatenate_rows(dataset.get_probe_chunk().X)  # X is not read
        sample = Sample.from_rows(
            rows.get_weights(), count_repeats(rows), get_cluster_codes(rows), fit.model.metadata.is_survey
        )
        observed = rows.y
        if (observed % 1).any():  # the trials of a binomial row are observations
            outcomes, indices = np.nonzero(fractions := np.array([1 - observed, observed]))
            sample, observed = sample.take(indices, fractions[outcomes, indices]), outcomes.astype(float)
            rows = dataset.concatenate_rows().take(indices)
            dataset = InMemoryDataset.split(
                Chunk(rows.X, observed, sample.weights, rows.offset), dataset.coding
            )
            estimate = fit_model(fit.specification, dataset, fit.model.metadata.intercept)
        if len(sample.groupings):
            row_units = np.unique(find_components(sample.groupings[:2]), return_inverse=True)[1]
            counts, unit_name = (
                np.ones(row_units.max() + 1),
                "PSUs" if fit.model.metadata.is_survey else "clusters",
            )
            if len(counts) < 2:
                raise GlmkitError(
                    "validate resamples whole clusters, but all rows are linked by shared clusters. Fit with "
                    "one cluster= column: the unit that is new at prediction time."
                )
        else:
            row_units, counts, unit_name = (
                np.arange(len(observed)),
                np.rint(sample.repeat_counts),
                "observations",
            )
            if not np.allclose(counts, sample.repeat_counts):
                raise GlmkitError(
                    "validate resamples trials, so it needs whole numbers of successes and failures."
                )
        return cls(
            fit, estimate, observed, sample.weights, row_units, counts, f"{counts.sum():,.0f} {unit_name}"
        )

    def draw_weights(self, rng: np.random.Generator) -> Floats:
        counts, total = self.unit_counts, int(self.unit_counts.sum())
        if total == len(counts):  # several times faster than the multinomial distribution's own sampler
            draws = np.bincount(rng.integers(total, size=total), minlength=total)
        else:
            draws = rng.multinomial(total, counts / total)
        return self.weights * (draws / counts)[self.row_units]

    def predict_estimate(self, estimate: Estimate) -> Floats:
        """Predict the original rows. Aliased coefficients count as zero, as in cross-validation."""
        model, dataset = Model.from_estimate(estimate, self.fit.model.metadata), self.estimate.source

        def predict_chunk(chunk: Chunk) -> Floats:
            matrix = ModelMatrix(chunk.X, dataset.coding)
            return predict_rows(model, matrix, chunk.offset, "response", False, mask_aliased=False).values[0]

        return np.concatenate(dataset.map_chunks(predict_chunk))

    def refit_resamples(self, weights: Floats, progress: Progress) -> tuple[Floats, list[str]]:
        """Return each resample's predictions of the original rows, and its status."""
        estimate, family = self.estimate, self.estimate.family
        read_weights = partial(_slice_weights, weights)
        refits = refit_with_weights(
            self.fit.specification, estimate, read_weights, len(weights), BOOTSTRAP_PREDICTOR_TOLERANCE
        )
        stored_coef, statuses = (
            estimate.likelihood.expand_coefficients(refits.coef),
            ["finite"] * len(weights),
        )
        [predicted] = estimate.dataset.gather_chunks(
            lambda chunk: [family.predict(chunk.compute_predictor(stored_coef)[:, 0])]
        )
        progress.advance(int(refits.is_solved.sum()))
        for index, refit in refits.single_fits:
            if refit is None or not refit.converged:
                predicted[index], statuses[index] = np.nan, "failed"
            else:
                predicted[index] = self.predict_estimate(refit)
                if refit.limiting_model or refit.basis.rank < estimate.basis.rank:
                    statuses[index] = "separated" if refit.limiting_model else "aliased"
            progress.advance()
        return predicted, statuses

    def score_resamples(self, predicted: Floats, weights: Floats) -> Floats:
        """Return the scores as (training and test, resamples, metrics)."""

        def score_tile(tile: slice) -> Floats:
            both_weights = np.array(np.broadcast_arrays(weights[tile], self.weights))
            with configure_numerics():
                return compute_metrics(
                    self.observed, predicted[tile], both_weights, BOOTSTRAP_PREDICTOR_TOLERANCE
                )

        tiles = list(split_row_range(len(weights), TILE_CELLS // (2 * len(self.weights))))
        return np.concatenate(map_in_threads(score_tile, tiles), axis=1)


def _slice_weights(weights: Floats, chunk: Chunk, indices: Ints) -> Floats:
    return weights[indices, chunk.start : chunk.start + len(chunk.y)]


def _check_fit(fit: BaseFit) -> Dataset:
    """Refuse a fit that cannot be validated, and return its rows."""
    if not isinstance(fit.family, Bernoulli):
        raise GlmkitError(
            f"validate needs a binary response, not family={fit.family.name!r}. For classes and counts, use "
            "evaluate(cv=5, repeats=10)."
        )
    dataset, design = fit.observations.dataset, fit.observations.survey_design
    if not fit.estimate.likelihood.has_independent_rows:
        raise GlmkitError(
            "validate does not support strata(), random intercepts or a working correlation. Validate the "
            "model without them, with the groups as cluster=."
        )
    if design and design.settings.replicate_scales:
        raise GlmkitError(
            "validate resamples PSUs, which replicate weights do not identify. Fit with gk.Survey(weights=, "
            "psu=), or with gk.Survey(weights=) to resample rows."
        )
    if not dataset.is_in_memory:
        raise GlmkitError(
            "validate needs its rows in memory, not on Dask. Fit to data.compute(), or use evaluate(cv=5)."
        )
    if fit.model.recession or not fit.converged:
        raise GlmkitError(
            "validate needs a converged fit with finite estimates. On separated data, use penalty='firth'."
        )
    return dataset
