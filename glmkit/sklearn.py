"""Estimators for scikit-learn's pipelines and searches."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from glmkit._extras import require
from glmkit._typing import Floats, Sparse
from glmkit.classification.decisions import select_classes
from glmkit.design.blocks import Block, DenseBlock, StackedBlock
from glmkit.design.matrix import ModelMatrix
from glmkit.design.sparse import SparseBlock
from glmkit.effects.row_predictions import predict_rows
from glmkit.errors import GlmkitError
from glmkit.estimation import fit_observations
from glmkit.families import Bernoulli, Categorical, Family, get_family
from glmkit.objectives.elastic_net import ElasticNet
from glmkit.observations.ingestion import ingest_estimator_arrays
from glmkit.options import Options
from glmkit.results import Fit
from glmkit.saving.redaction import redact_model
from glmkit.saving.results import decode_results, encode_results
from glmkit.saving.values import to_strict_json
from glmkit.solver.first_order import GradientDescent
from glmkit.solver.sgd import SGD
from glmkit.tables import Column, Labels
from glmkit.validation import check_amount

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["GLMRegressor", "LogisticRegression"]

type Features = ArrayLike | Sparse
type Solver = str | GradientDescent | SGD

_VALIDATION_OPTIONS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of both estimators. A large X is never copied to add the intercept."""

    penalty: str | None
    alpha: float | None
    C: float
    l1_ratio: float
    fit_intercept: bool
    solver: Solver
    include_separation_faces: bool

    def _fit(
        self, X: Floats | Sparse, y: Column, family: Family, weights: Floats | None, smoothing: float = 0.0
    ) -> None:
        options = Options(
            family,
            penalty=self._build_penalty(),
            cov="model",  # `sample_weight` is for prediction, and must not select a sandwich
            solver=self.solver,
            label_smoothing=smoothing,
            per_row={} if weights is None else {"weights": weights},
        )
        names = getattr(self, "feature_names_in_", None)
        observations = ingest_estimator_arrays(X, y, options, names, fit_intercept=bool(self.fit_intercept))
        self.fit_ = fit_observations(observations, options)
        self.n_iter_ = self.fit_.n_iter

    def _build_penalty(self) -> ElasticNet | str | None:
        if self.penalty not in ("l2", "firth", None):
            raise GlmkitError(f"penalty is 'l2', 'firth' or None, not {self.penalty!r}.")
        if self.alpha is not None and self.C != 1:
            raise GlmkitError(f"Set alpha={self.alpha!r} or C={self.C!r}, but not both: alpha is 1 / C.")
        if self.penalty != "l2" or float("inf") == self.C:
            return "firth" if self.penalty == "firth" else None
        if self.alpha is None:
            check_amount("C", self.C, positive=True)
        check_amount("alpha", alpha := 1 / self.C if self.alpha is None else self.alpha)
        return ElasticNet(alpha, self.l1_ratio, standardize=False) if alpha else None

    def _build_block(self, X: Floats | Sparse) -> Block:
        block = (
            SparseBlock(sparse.csr_array(X, dtype=float, copy=True)) if sparse.issparse(X) else DenseBlock(X)
        )
        return StackedBlock(DenseBlock(np.ones((X.shape[0], 1))), block) if self.fit_intercept else block

    def _get_coefficients(self) -> Floats:
        """Return one row for each linear predictor, with the intercept first. Aliased columns get zero."""
        model = self.fit_.model
        coef = np.where(model.aliased, 0.0, model.coefficients[0]).reshape(model.shape)
        return coef if self.fit_intercept else np.column_stack([np.zeros(len(coef)), coef])

    def _predict(self, X: Features, scale: str) -> Floats:
        check_is_fitted(self)
        matrix = ModelMatrix.from_block(
            self._build_block(validate_data(self, X, reset=False, **_VALIDATION_OPTIONS))
        )
        with np.errstate(all="ignore"):
            return predict_rows(self.fit_.model, matrix, None, scale, errors=False).values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Replace ``fit_`` with what `Fit.save` would store, so that a pickle holds no training rows."""
        state = dict(super().__getstate__())
        if (fit := state.pop("fit_", None)) is not None:
            model = fit.model if self.include_separation_faces else redact_model(fit.model)
            # Without standard errors the covariance is a broadcast NaN, which pickle would expand.
            is_undefined = np.isnan(model.covariance.diagonal()).all()
            covariance = model.covariance[:1, :1] if is_undefined else model.covariance
            state["_saved_fit"] = replace(model, covariance=covariance), to_strict_json(encode_results(fit))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if saved_fit := self.__dict__.pop("_saved_fit", None):
            model, results = saved_fit
            covariance = np.broadcast_to(model.covariance, (len(model.coef),) * 2)
            self.fit_ = Fit(replace(model, covariance=covariance), results=decode_results(results, model))

    def __copy__(self) -> Self:
        """Copy without `__getstate__`, so that the copy predicts the same rows."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Copy the attributes, but share ``fit_``, which is immutable."""
        duplicate = copy.copy(self)
        duplicate.__dict__.update(
            {name: copy.deepcopy(value, memo) for name, value in vars(self).items() if name != "fit_"}
        )
        return duplicate


class LogisticRegression(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two or more classes.

    Parameters
    ----------
    penalty : {"l2", "firth", None}
        Either penalty keeps predictions finite on separated data.
    alpha : float, optional
        The strength of ``"l2"``, as in scikit-learn's ``LogisticRegression``. Zero means no penalty.
    C : float
        ``1 / alpha``. Set only one of the two.
    l1_ratio : float
        The part of the ``"l2"`` penalty that is a lasso, from 0 to 1. Columns are not standardized.
    fit_intercept : bool
    class_weight : dict or "balanced", optional
    threshold : float, optional
        With two classes, `predict` gives the second from this probability. By default, the most probable.
    label_smoothing : float
    solver : "irls", GradientDescent or SGD
    include_separation_faces : bool
        As in `Fit.save`, for pickles of an unpenalized fit to separated data. It reveals training rows.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_
        As in scikit-learn. With three or more classes, finite coefficients sum to zero over them.
    fit_ : Fit
        The full fit. Its model matrix is X after a column of ones.
    """

    def __init__(
        self,
        penalty: str | None = "l2",
        *,
        alpha: float | None = None,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        threshold: float | None = None,
        label_smoothing: float = 0.0,
        solver: Solver = "irls",
        include_separation_faces: bool = False,
    ) -> None:
        self.penalty, self.C, self.fit_intercept, self.solver = penalty, C, fit_intercept, solver
        self.alpha, self.l1_ratio, self.include_separation_faces = alpha, l1_ratio, include_separation_faces
        self.class_weight, self.threshold, self.label_smoothing = class_weight, threshold, label_smoothing

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to an array, a table or a sparse matrix. Classes that have no weight are left out."""
        X, target = validate_data(self, X, y, ensure_all_finite=False, **_VALIDATION_OPTIONS)
        labels, weights = _encode_classes(target), _validate_sample_weights(sample_weight, len(target))
        classes = np.array(labels.levels, target.dtype)
        if self.class_weight is not None:
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=target, sample_weight=weights
            )
            factors = np.nan_to_num(factors, posinf=0.0)[labels.codes]
            weights = factors if weights is None else factors * weights
        is_present = np.bincount(labels.codes, None if weights is None else weights != 0) > 0
        if is_present.sum() < 2:
            raise GlmkitError(
                "y holds only one class that has any weight, but a classifier needs two classes."
            )
        self.classes_ = classes[is_present]
        labels = Labels((is_present.cumsum() - 1)[labels.codes], tuple(self.classes_.tolist()))
        family = Bernoulli() if len(self.classes_) == 2 else Categorical()
        self._fit(X, labels, family, weights, self.label_smoothing)
        coef = _center_class_scores(self._get_coefficients())
        self.intercept_, self.coef_ = coef[:, 0], coef[:, 1:]
        return self

    def decision_function(self, X: Features) -> Floats:
        """Return the log-odds of the second class, or scores whose softmax is `predict_proba`."""
        scores = _center_class_scores(self._predict(X, "link"))
        if len(scores) == 1:
            return scores[0]
        # Infinite log-odds against the reference class do not order the other classes.
        if not (is_finite := np.isfinite(scores).all(axis=0)).all():
            return np.where(is_finite[:, None], scores.T, self.predict_log_proba(X))
        return scores.T

    def predict_proba(self, X: Features) -> Floats:
        """Return the probabilities, with one column for each of ``classes_``."""
        values = self._predict(X, "response")
        return np.column_stack([1 - values[0], values[0]]) if len(values) == 1 else values.T

    def predict_log_proba(self, X: Features) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Features) -> NDArray[Any]:
        """Return each row's class."""
        predicted = self.predict_proba(X).T
        if np.isnan(predicted).any():
            raise GlmkitError(
                "Some rows have no class: the training data were separated, or had aliased columns. Use "
                "penalty='l2', which predicts every row. After pickling, a separated estimator predicts "
                "fewer rows, unless it has include_separation_faces=True."
            )
        return self.classes_[select_classes(predicted, tuple(self.classes_), self.threshold, None)]


class GLMRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A generalized linear model of a numeric response.

    Parameters
    ----------
    family : str or Family
    link : str, optional
    penalty : {"l2", "firth", None}
    alpha : float, optional
        The strength of ``"l2"`` relative to the summed loss, as in scikit-learn's ``Ridge``. Its
        ``PoissonRegressor`` averages the loss: multiply that estimator's ``alpha`` by the row count.
    C : float
        ``1 / alpha``. Set only one of the two.
    l1_ratio : float
        The part of the ``"l2"`` penalty that is a lasso, from 0 to 1. Columns are not standardized.
    fit_intercept : bool
    solver : "irls", GradientDescent or SGD
    include_separation_faces : bool
        As in `Fit.save`, for pickles of an unpenalized fit to separated data. It reveals training rows.

    Attributes
    ----------
    coef_, intercept_, n_iter_
        As in scikit-learn.
    fit_ : Fit
        The full fit. Its model matrix is X after a column of ones.
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        *,
        link: str | None = None,
        penalty: str | None = "l2",
        alpha: float | None = None,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: Solver = "irls",
        include_separation_faces: bool = False,
    ) -> None:
        self.family, self.link = family, link
        self.penalty, self.C, self.fit_intercept, self.solver = penalty, C, fit_intercept, solver
        self.alpha, self.l1_ratio, self.include_separation_faces = alpha, l1_ratio, include_separation_faces

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to an array, a table or a sparse matrix."""
        X, target = validate_data(self, X, y, ensure_all_finite=False, y_numeric=True, **_VALIDATION_OPTIONS)
        if (family := get_family(self.family, self.link)).outcome_count > 1:
            raise GlmkitError("GLMRegressor predicts a number. For classes, use LogisticRegression.")
        self._fit(X, target.astype(float), family, _validate_sample_weights(sample_weight, len(target)))
        [coef] = self._get_coefficients()
        self.intercept_, self.coef_ = float(coef[0]), coef[1:]
        return self

    def predict(self, X: Features) -> Floats:
        """Return each row's mean."""
        return self._predict(X, "response")[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = get_family(self.family, self.link).support[0] >= 0
        return tags


def _encode_classes(y: NDArray[Any]) -> Labels:
    """Encode ``y`` as indices into its sorted classes, by hashing rather than by sorting all rows."""
    try:
        codes, classes = pd.factorize(y, sort=True)
    except TypeError:
        raise GlmkitError("Unknown label type: y must hold text or whole numbers.") from None
    if classes.dtype.kind not in "biuU":  # always valid, and unique values alone would cause a warning
        check_classification_targets(classes)
    return Labels(codes, tuple(classes.tolist()))


def _validate_sample_weights(values: ArrayLike | None, row_count: int) -> Floats | None:
    if values is None:
        return None
    values = np.full(row_count, values) if np.isscalar(values) else values
    weights = check_array(values, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise GlmkitError(
            f"sample_weight has shape {weights.shape}, but needs one value for each of {row_count} rows."
        )
    if weights.min() < 0 or not weights.any():
        raise GlmkitError("sample_weight must not be negative, and not every weight can be zero.")
    return weights


def _center_class_scores(values: Floats) -> Floats:
    """Add the reference class's row, and center each finite column. A single row is returned unchanged."""
    if len(values) == 1:
        return values
    values = np.concatenate([np.zeros_like(values[:1]), values])
    return values - np.where(np.isfinite(values).all(axis=0), values, 0.0).mean(axis=0)
