"""The identities that diagnostics and classification satisfy in every kind of fit."""

import numpy as np
import pandas as pd
from compatibility.registry import (
    assert_close,
    register_analysis,
    select_term,
)


@register_analysis(lambda fit, kind: [fit.residuals(), fit.residuals("response"), fit.residuals("pearson")])
def verify_residuals(kind, fit, result):
    default, response, pearson = result
    assert np.isfinite(default).all() and np.isfinite(pearson).all(axis=None)
    observed = pd.get_dummies(kind.data.y) if response.ndim == 2 else kind.data.y
    options = {"random_effects": "conditional"} if fit.group_sd else {}
    assert_close(response, observed - fit.predict(kind.new_data, **options))


@register_analysis(lambda fit, kind: fit.residuals("quantile"), ["residuals"])
def verify_quantile_residuals(kind, fit, result):
    assert abs(result.mean()) < 0.4 and 0.5 < result.std() < 1.6


@register_analysis(lambda fit, kind: fit.influence())
def verify_influence(kind, fit, result):
    assert result.hat.between(-1e-9, 2).all() and (result.cooks_distance.dropna() >= 0).all()


@register_analysis(lambda fit, kind: fit.dfbetas())
def verify_dfbetas(kind, fit, result):
    assert result.shape[1] == fit.params.size and np.isfinite(select_term(result.T)).all(axis=None)


@register_analysis(lambda fit, kind: fit.vif())
def verify_vif(kind, fit, result):
    assert 1 - 1e-9 <= result.vif["x"] < 3


@register_analysis(lambda fit, kind: fit.r_squared())
def verify_r_squared(kind, fit, result):
    assert result.between(-0.1, 1).all()
    if "deviance" in result:
        assert_close(result["deviance"], 1 - fit.deviance / fit.null_deviance)


@register_analysis(lambda fit, kind: fit.classify(kind.new_data))
def verify_classify(kind, fit, result):
    predicted = fit.predict(kind.new_data)
    assert_close(result, predicted.idxmax(axis=1) if predicted.ndim == 2 else predicted >= 0.5)


@register_analysis(lambda fit, kind: fit.choose_threshold(kind.new_data, kind.data.y, recall=0.8))
def verify_choose_threshold(kind, fit, result):
    events = kind.data.y * (1 if kind.weights is None else kind.weights)
    predicted = fit.predict(kind.new_data)
    assert events[predicted >= result - 1e-9].sum() >= 0.8 * events.sum() - 1e-9


@register_analysis(lambda fit, kind: fit.evaluate().metrics)
def verify_evaluate(kind, fit, result):
    if "brier" in result and kind.response != "levels":
        y, predicted = kind.data.y, fit.predict(kind.new_data)
        errors = y * (1 - predicted) ** 2 + (1 - y) * predicted**2
        assert_close(result["brier"], np.average(errors, weights=kind.weights))
    assert np.isfinite(result.iloc[0])


@register_analysis(lambda fit, kind: fit.evaluate(kind.new_data, kind.data.y).metrics, ["evaluate"])
def verify_new_row_evaluation(kind, fit, result):
    if not fit.imputations:
        assert_close(result[:7], fit.evaluate().metrics[:7])
    elif "brier" in result and kind.response != "levels":
        errors = (kind.data.y - fit.predict(kind.new_data)) ** 2
        assert_close(result["brier"], np.average(errors, weights=kind.weights))


@register_analysis(lambda fit, kind: fit.evaluate(cv=2).metrics, ["evaluate"])
def verify_cross_validation(kind, fit, result):
    assert list(result.index) == list(fit.evaluate().metrics.index) and np.isfinite(result.iloc[0])


@register_analysis(lambda fit, kind: fit.validate(3).to_frame())
def verify_validate(kind, fit, result):
    assert_close(result.corrected, result.apparent - result.optimism)
    metrics = fit.evaluate().metrics
    shared = result.index.intersection(metrics.index).intersection(["auc", "brier"])
    assert_close(result.apparent[shared], metrics[shared])
