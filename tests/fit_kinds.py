"""One small fit of every kind, each of the model ``y ~ x + g``."""

import pickle
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import special

import glmkit as gk

ROW_COUNT, GROUP_COUNT = 72, 12
RESIDUAL_DF, CLUSTER_DF, SURVEY_DF = ROW_COUNT - 4, GROUP_COUNT - 1, GROUP_COUNT - 2
REPLICATES = [f"r{index}" for index in range(GROUP_COUNT)]


@cache
def simulate_table(response):
    rng, row = np.random.default_rng(5), np.arange(ROW_COUNT)
    data = pd.DataFrame(
        {
            "x": rng.integers(0, 4, ROW_COUNT) - 1.5,
            "g": rng.permutation(np.array(list("abc"))[row % 3]),
            "sex": rng.permutation(np.array(["f", "m"])[row % 2]),
            "group": row // 6,
            "visit": row % 6,
            "rater": rng.permutation(row % 18),
            "stratum": row // 36,
            "w": rng.uniform(0.5, 3, ROW_COUNT),
            "count": rng.integers(1, 4, ROW_COUNT),
        }
    )
    data[REPLICATES] = data.w.to_numpy()[:, None] * (data.group.to_numpy()[:, None] != range(GROUP_COUNT))
    eta = (0.5 * data.x + 0.6 * (data.g == "b") + rng.normal(0, 0.9, GROUP_COUNT)[data.group]).to_numpy()
    binary, mean = 1 * (rng.random(ROW_COUNT) < special.expit(eta - 0.5)), np.exp(0.6 * eta + 0.5)
    responses = {
        "binary": binary,
        "separated": binary * (data.g != "c"),
        "proportion": rng.beta(4 * special.expit(eta), 4 * special.expit(-eta)),
        "real": eta + rng.standard_normal(ROW_COUNT),
        "positive": rng.gamma(5, mean / 5),
        "count": rng.poisson(mean),
        "overdispersed": rng.poisson(rng.gamma(2, mean)),
        "semicontinuous": rng.gamma(2 * rng.poisson(mean), 0.5),
        "levels": np.digitize(eta + rng.logistic(size=ROW_COUNT), [-0.6, 0.9]),
    }
    return data.assign(y=responses[response])


def build_matrix(data, terms="x + g"):
    columns = {"Intercept": np.ones(len(data))}
    if "x" in terms:
        columns["x"] = data.x
    if "g" in terms:
        columns |= {f"g[T.{level}]": 1.0 * (data.g == level) for level in "bc"}
    return pd.DataFrame(columns, data.index)


def save_and_load(fit):
    with TemporaryDirectory() as directory:
        fit.save(Path(directory, "model.json"))
        return gk.load(Path(directory, "model.json"))


@dataclass(eq=False)
class FitKind:
    """How to fit a kind of model, with its cached fits."""

    family: str
    response: str
    options: dict = field(default_factory=dict)
    df: float | None = np.inf  # of Wald tests; None where each contrast has its own
    grouping: str = ""
    correction: str | None = None
    interface: str = "pandas"
    _fits: dict = field(default_factory=dict)

    @property
    def data(self):
        return simulate_table(self.response)

    @cached_property
    def tables(self):
        """The table of each imputation, or else the one table."""
        if self.interface != "pooled":
            return [self.data]
        rng, is_missing = np.random.default_rng(0), self.data.index % 8 == 0
        draws = rng.integers(0, 4, (3, ROW_COUNT)) - 1.5
        return [self.data.assign(x=self.data.x.mask(is_missing, values)) for values in draws]

    @property
    def new_data(self):
        return self.convert_table(self.data)

    def convert_table(self, table):
        return build_matrix(table) if self.interface == "arrays" else table

    @property
    def weights(self):
        """Each row's weight in an average over the sample."""
        column = "w" if "survey" in self.options else self.options.get("weights")
        column = column or self.options.get("freq_weights")
        return self.data[column] if column else None

    @cached_property
    def fit(self):
        return self.fit_terms("x + g")

    @cached_property
    def loaded_fit(self):
        return save_and_load(self.fit)

    @cached_property
    def unpickled_fit(self):
        return pickle.loads(pickle.dumps(self.fit))

    def fit_terms(self, terms):
        if terms not in self._fits:
            fits = [self._fit_table(terms, table) for table in self.tables]
            self._fits[terms] = gk.pool(fits) if self.interface == "pooled" else fits[0]
        return self._fits[terms]

    def refit_like(self, fit, terms):
        """Fit other terms, and save and load the result if ``fit`` was loaded."""
        return self.fit_terms(terms) if fit.has_rows else save_and_load(self.fit_terms(terms))

    def _fit_table(self, terms, table):
        if self.interface == "arrays":
            return gk.glm_arrays(build_matrix(table, terms), table.y, self.family, **self.options)
        if self.interface == "dask":
            table = dd.from_pandas(table, npartitions=2)
        fit = gk.glm(f"y ~ {terms}{self.grouping}", table, self.family, **self.options)
        return getattr(fit, self.correction)() if self.correction else fit


def define_logistic(
    df=np.inf, response="binary", *, grouping="", correction=None, interface="pandas", **options
):
    return FitKind("bernoulli", response, options, df, grouping, correction, interface)


STRATA, RANDOM_INTERCEPT = " + strata(group)", " + (1 | group)"
SURVEY = gk.Survey(weights="w", strata="stratum", psu="group")
REPLICATE_SURVEY = gk.Survey(weights="w", replicates=REPLICATES, scale=CLUSTER_DF / GROUP_COUNT)
GEE = {"cluster": "group", "correlation": "exchangeable"}

KINDS = {
    "logistic": define_logistic(),
    "probit": define_logistic(link="probit"),
    "gaussian": FitKind("gaussian", "real", df=RESIDUAL_DF),
    "poisson": FitKind("poisson", "count"),
    "gamma": FitKind("gamma", "positive", {"link": "log"}, RESIDUAL_DF),
    "inverse_gaussian": FitKind("inverse_gaussian", "positive", {"link": "log"}, RESIDUAL_DF),
    "tweedie": FitKind("tweedie", "semicontinuous", df=RESIDUAL_DF),
    "negative_binomial": FitKind("negative_binomial", "overdispersed"),
    "quasipoisson": FitKind("quasipoisson", "overdispersed", df=RESIDUAL_DF),
    "quasibinomial": FitKind("quasibinomial", "proportion", df=RESIDUAL_DF),
    "categorical": FitKind("categorical", "levels"),
    "ordinal": FitKind("ordinal", "levels"),
    "ordinal_cluster": FitKind("ordinal", "levels", {"cluster": "group"}, CLUSTER_DF),
    "separated": define_logistic(response="separated"),
    "firth": define_logistic(response="separated", penalty="firth"),
    "flic": define_logistic(response="separated", penalty="firth", correction="flic"),
    "flac": define_logistic(response="separated", penalty="firth", correction="flac"),
    "median": define_logistic(response="separated", penalty="median"),
    "log_f": define_logistic(response="separated", penalty=gk.LogF(2)),
    "ridge": define_logistic(penalty=gk.Ridge(2)),
    "elastic_net": define_logistic(penalty=gk.ElasticNet(2, l1_ratio=0.8)),
    "counts": define_logistic(freq_weights="count"),
    "cluster": define_logistic(CLUSTER_DF, cluster="group"),
    "firth_cluster": define_logistic(CLUSTER_DF, cluster="group", penalty="firth"),
    "two_way": define_logistic(CLUSTER_DF, cluster=["group", "rater"]),
    "sampling_weights": define_logistic(weights="w"),
    "robust_poisson": FitKind("poisson", "binary", {"cov": "HC0"}),
    "strata": define_logistic(grouping=STRATA),
    "strata_firth": define_logistic(response="separated", grouping=STRATA, penalty="firth"),
    "strata_lasso": define_logistic(grouping=STRATA, penalty=gk.ElasticNet(1)),
    "mixed": define_logistic(None, grouping=RANDOM_INTERCEPT),
    "mixed_gaussian": FitKind("gaussian", "real", df=None, grouping=RANDOM_INTERCEPT),
    "gee": define_logistic(CLUSTER_DF, **GEE),
    "gee_ar1": FitKind("poisson", "count", GEE | {"correlation": "ar1", "time": "visit"}, CLUSTER_DF),
    "gee_gaussian": FitKind("gaussian", "real", GEE, CLUSTER_DF),
    "survey_ridge": define_logistic(survey=SURVEY, penalty=gk.Ridge(2)),
    "survey": define_logistic(SURVEY_DF, survey=SURVEY),
    "survey_replicates": define_logistic(CLUSTER_DF, survey=REPLICATE_SURVEY),
    "pooled": define_logistic(None, interface="pooled"),
    "pooled_firth": define_logistic(None, "separated", penalty="firth", interface="pooled"),
    "pooled_ordinal": FitKind("ordinal", "levels", df=None, interface="pooled"),
    "pooled_categorical": FitKind("categorical", "levels", df=None, interface="pooled"),
    "pooled_strata": define_logistic(None, grouping=STRATA, interface="pooled"),
    "pooled_mixed": FitKind("gaussian", "real", df=None, grouping=RANDOM_INTERCEPT, interface="pooled"),
    "pooled_gee": define_logistic(None, interface="pooled", **GEE),
    "pooled_survey": define_logistic(None, interface="pooled", survey=SURVEY),
    "arrays": define_logistic(interface="arrays"),
    "dask": define_logistic(interface="dask"),
}
