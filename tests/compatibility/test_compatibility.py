"""Every kind of fit against every analysis: a result that satisfies an identity, or a listed refusal."""

import inspect
import re

import dask
import pytest
from compatibility import coefficients, diagnostics, effects, hypotheses, reports  # noqa: F401 (they register)
from compatibility.refusals import (
    find_refusal,
)
from compatibility.registry import (
    ANALYSES,
    assert_same_result,
)
from fit_kinds import KINDS
from matplotlib import pyplot as plt

import glmkit as gk
from glmkit.errors import collect_warnings

# These work on every loaded fit. The others give the original's result, or say that they need its rows.
SAVED_ANALYSES = {"summary", "tidy", "conf_int", "cov_params", "predict", "attributes", "save"}
# Public for the package's own modules, and absent from the manual.
INTERNAL_NAMES = """attach_pooled_rows build_coefficient_index call compute_bounds compute_contrast_bounds
    compute_contrast_statistics compute_test_statistics estimate from_observations
    from_training get_training label_coefficients observations profiled_estimate
    reported_totals resolve_interval_method saturated_loss specification totals
    training"""


@pytest.fixture(autouse=True)
def isolate_analysis():
    """Collect the warnings of small, separated data, and keep Dask in this thread."""
    with collect_warnings(), dask.config.set(scheduler="synchronous"):
        yield
    plt.close("all")


def test_every_public_name_has_an_analysis():
    public = {name for name, _ in inspect.getmembers(gk.Fit) if not name.startswith("_")}
    assert public - {name for analysis in ANALYSES.values() for name in analysis.names} == set(
        INTERNAL_NAMES.split()
    )


@pytest.mark.parametrize("analysis_name", ANALYSES)
@pytest.mark.parametrize("kind_name", KINDS)
def test_analysis_is_right_or_refused(kind_name, analysis_name):
    kind, (run, verify, _) = KINDS[kind_name], ANALYSES[analysis_name]
    if pattern := find_refusal(kind_name, analysis_name):
        with pytest.raises(gk.GlmkitError, match=pattern):
            run(kind.fit, kind)
        with pytest.raises(gk.GlmkitError):
            run(kind.loaded_fit, kind)
        return
    result = run(kind.fit, kind)
    verify(kind, kind.fit, result)
    if kind.interface == "dask" and analysis_name != "cross_validation":  # folds depend on the partitions
        assert_same_result(result, run(KINDS["logistic"].fit, KINDS["logistic"]))
    if analysis_name in SAVED_ANALYSES and (kind.interface != "dask" or analysis_name == "predict"):
        assert_same_result(run(kind.unpickled_fit, kind), result)
    try:
        loaded_result = run(kind.loaded_fit, kind)
    except gk.GlmkitError as error:
        assert analysis_name not in SAVED_ANALYSES and re.search("saved|saving|loaded", str(error))
    else:
        assert_same_result(loaded_result, result)
