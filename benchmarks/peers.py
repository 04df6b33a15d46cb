"""The other packages that do the same jobs as the workloads of suite.py."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sample import TERMS, LazyModule, Sample
from workloads import MODELS, Workload

sm, smf, lm = map(LazyModule, ["statsmodels.api", "statsmodels.formula.api", "sklearn.linear_model"])
firthmodels, glmm, glum, pl, svy = map(LazyModule, ["firthmodels", "glmm", "glum", "polars", "svy"])


def fit_statsmodels(function_name: str, response: str, sample: Sample, **options: Any) -> Any:
    return getattr(smf, function_name)(f"{response} ~ {TERMS}", sample.complete).fit(
        disp=0, maxiter=200, **options
    )


def fit_glum(name: str, family: str, sample: Sample) -> float:
    model = glum.GeneralizedLinearRegressor(family=family, formula=MODELS[name].formula, drop_first=True)
    model.fit(sample.complete, store_covariance_matrix=True)
    return model.coef_[model.feature_names_.index("x0")]


def fit_survey_peer(sample: Sample) -> float:
    data = pl.DataFrame(sample.X[:, :-1]).hstack(
        pl.from_pandas(sample.complete[["y", "weight", "stratum", "subject"]])
    )
    design = svy.Design(wgt="weight", stratum="stratum", psu="subject")
    return svy.Sample(data, design).glm.fit("y", x=data.columns[:-4], family="binomial").coefs[1].est


def define_analysis_peer(analyze: Callable[[Any], Any]) -> tuple[str, Workload]:
    return "statsmodels", Workload(analyze, partial(fit_statsmodels, "logit", "y"))


NEWTON = {"solver": "newton-cholesky", "tol": 1e-6}
FIT_PEERS = {  # each returns the slope of x0; a peer is compared with every interface
    "logit": ("glum", partial(fit_glum, "logit", "binomial")),
    "probit": ("statsmodels", lambda s: sm.Probit(s.complete["y"].to_numpy(), s.X).fit(disp=0).params[0]),
    "gaussian": ("glum", partial(fit_glum, "gaussian", "gaussian")),
    "poisson": ("glum", partial(fit_glum, "poisson", "poisson")),
    "gamma": ("glum", partial(fit_glum, "gamma", "gamma")),
    "many-levels": ("glum", partial(fit_glum, "many-levels", "poisson")),
    "negative-binomial": (
        "statsmodels",
        lambda s: fit_statsmodels("negativebinomial", "events", s, method="newton").params["x0"],
    ),
    "categorical": (
        "statsmodels",
        lambda s: sm.MNLogit(s.complete["grade"].to_numpy(), s.X).fit(disp=0).params[0, 0],
    ),
    "firth": (
        "firthmodels",
        lambda s: firthmodels.FirthLogisticRegression().fit(s.X[:, :-1], s.complete["separated"]).coef_[0],
    ),
    "cr1": (
        "statsmodels",
        lambda s: (
            sm.Logit(s.complete["y"].to_numpy(), s.X)
            .fit(disp=0, cov_type="cluster", cov_kwds={"groups": s.complete["subject"]})
            .params[0]
        ),
    ),
    "gee": (
        "statsmodels",
        lambda s: (
            sm.GEE(
                s.complete["y"].to_numpy(),
                s.X,
                s.complete["subject"],
                family=sm.families.Binomial(),
                cov_struct=sm.cov_struct.Exchangeable(),
            )
            .fit()
            .params[0]
        ),
    ),
    "survey": ("svy", fit_survey_peer),
    "mixed": (
        "glmm",
        lambda s: np.asarray(
            glmm.fit(
                s.complete.astype({"subject": str}), MODELS["mixed"].formula, family="binomial", nagq=9
            ).beta
        )[1],
    ),
}
PEER_READERS = {
    "csv": partial(pd.read_csv, engine="pyarrow"),
    "parquet": pd.read_parquet,
    "feather": pd.read_feather,
    "dta": pd.read_stata,
}
PEERS = {  # by the pattern of the workloads that do the same job
    **{f"fit/{name}/*": (peer, Workload(run)) for name, (peer, run) in FIT_PEERS.items()},
    **{
        f"read/{suffix}": ("pandas", Workload(read, partial(Sample.write_file, suffix=suffix)))
        for suffix, read in PEER_READERS.items()
    },
    "analysis/logit/*/summary": define_analysis_peer(lambda fit: str(fit.summary())),
    "analysis/logit/*/margins": define_analysis_peer(lambda fit: fit.get_margeff(dummy=True).summary_frame()),
    "analysis/logit/*/predict": define_analysis_peer(lambda fit: fit.predict(fit.model.data.frame)),
    "analysis/logit/*/influence": define_analysis_peer(lambda fit: fit.get_influence().cooks_distance),
    "sklearn/classifier": (
        "scikit-learn",
        Workload(lambda s: lm.LogisticRegression(**NEWTON).fit(s.X[:, :-1], s.complete["y"]).coef_[0, 0]),
    ),
    "sklearn/regressor": (
        "scikit-learn",
        Workload(
            lambda s: (
                lm.PoissonRegressor(alpha=1 / len(s.X), **NEWTON)
                .fit(s.X[:, :-1], s.complete["events"])
                .coef_[0]
            )
        ),
    ),
}
