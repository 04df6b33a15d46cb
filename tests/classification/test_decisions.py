"""Classes and thresholds, against brute force."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics


def test_classify_returns_response_labels(fit, data):
    assert fit.classify(threshold=0.3).tolist() == np.where(fit.predict() >= 0.3, "low", "normal").tolist()
    new = data.head(3).assign(age=[20, np.nan, 30]).set_axis(list("abc"))
    assert fit.classify(new).isna().to_dict() == {"a": False, "b": True, "c": False}


def test_costs_give_the_threshold_and_the_same_classes(fit):
    assert fit.choose_threshold(false_positive_cost=1, false_negative_cost=10) == pytest.approx(1 / 11)
    costs = pd.DataFrame([[0, 2], [1, 0]], ["low", "normal"], ["low", "normal"])
    assert fit.classify(costs=costs).equals(
        fit.classify(threshold=fit.choose_threshold(false_negative_cost=2))
    )


@pytest.mark.parametrize(("criterion", "target", "select"), [("recall", 0.8, min), ("precision", 0.45, max)])
def test_threshold_is_the_extreme_one_that_meets_the_target(fit, data, criterion, target, select):
    measure, p = getattr(metrics, f"{criterion}_score"), fit.predict()
    flagged = [(p >= t).sum() for t in p.unique() if measure(data.low, p >= t) >= target]
    assert (p >= fit.choose_threshold(**{criterion: target})).sum() == select(flagged)
