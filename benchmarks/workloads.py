"""The workloads of suite.py: every model, analysis, reader and command of glmkit."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sample import NUMBERS, PARTITION_COUNT, REPLICATES, TERMS, WRITERS, LazyModule, Sample

gk, estimators, files = map(LazyModule, ["glmkit", "glmkit.sklearn", "glmkit.files.read"])
da, plt = map(LazyModule, ["dask.array", "matplotlib.pyplot"])


class Model(NamedTuple):
    formula: str = f"y ~ {TERMS}"
    family: str = "bernoulli"
    get_options: Callable[[], dict[str, Any]] = dict
    interfaces: tuple[str, ...] = ("pandas", "polars", "dask", "arrays")

    def fit(self, interface: str, sample: Sample) -> Any:
        options = self.get_options()
        if not interface.endswith("arrays"):
            return gk.glm(self.formula, getattr(sample, interface), self.family, **options)
        X, y = (
            sample.X[:, :-1] if self.family == "ordinal" else sample.X,
            sample.complete[self.formula.split()[0]],
        )
        options |= {
            key: sample.complete[options[key]].to_numpy() for key in options.keys() & {"cluster", "time"}
        }
        if interface == "dask-arrays":
            X = da.from_array(X, (len(X) // PARTITION_COUNT + 1, -1), name=False)
        return gk.glm_arrays(X, y.to_numpy(), self.family, **options)


def define_model(
    response: str, family: str, interfaces: tuple[str, ...] = Model().interfaces, **options: Any
) -> Model:
    return Model(f"{response} ~ {TERMS}", family, options.copy, interfaces)


IN_MEMORY, TABLES = ("pandas", "polars", "arrays"), ("pandas", "polars", "dask")
MODELS = {
    "logit": Model(interfaces=(*Model().interfaces, "dask-arrays")),
    "probit": define_model("y", "bernoulli", link="probit"),
    "gaussian": define_model("cost", "gaussian"),
    "poisson": define_model("events", "poisson"),
    "gamma": define_model("cost", "gamma", link="log"),
    "negative-binomial": define_model("events", "negative_binomial"),
    "tweedie": define_model("claims", "tweedie"),
    "categorical": define_model("grade", "categorical"),
    "ordinal": define_model("grade", "ordinal"),
    "ordinal-firth": define_model("grade", "ordinal", penalty="firth"),
    "separated": define_model("separated", "bernoulli"),
    "firth": define_model("separated", "bernoulli", penalty="firth"),
    "median": define_model("separated", "bernoulli", penalty="median"),
    "log-f": Model(get_options=lambda: {"penalty": gk.LogF(2)}),
    "lasso": Model(get_options=lambda: {"penalty": gk.ElasticNet(10)}),
    "sgd": Model(get_options=lambda: {"solver": gk.SGD()}, interfaces=("arrays",)),
    "hc3": define_model("y", "bernoulli", cov="HC3"),
    "cr1": define_model("y", "bernoulli", cluster="subject", cov="CR1"),
    "cr3": define_model("y", "bernoulli", cluster="subject"),
    "two-way": define_model("y", "bernoulli", TABLES, cluster=["subject", "site"]),
    "gee": define_model("y", "bernoulli", IN_MEMORY, cluster="subject", correlation="exchangeable"),
    "gee-ar1": define_model("y", "bernoulli", IN_MEMORY, cluster="subject", correlation="ar1", time="visit"),
    "survey": Model(
        get_options=lambda: {"survey": gk.Survey(weights="weight", strata="stratum", psu="subject")},
        interfaces=TABLES,
    ),
    "replicates": Model(
        get_options=lambda: {
            "survey": gk.Survey(weights="weight", replicates=REPLICATES, scale=4 / len(REPLICATES))
        },
        interfaces=("replicated",),
    ),
    "conditional": Model(f"y ~ {TERMS} + strata(matched_set)", interfaces=TABLES[:2]),
    "mixed": Model(f"y ~ {TERMS} + (1 | subject)", interfaces=TABLES[:2]),
    "mixed-gaussian": Model(f"cost ~ {TERMS} + (1 | subject)", "gaussian", interfaces=TABLES[:2]),
    "many-levels": Model(f"events ~ {TERMS} + site", "poisson", interfaces=TABLES),
    "splines": Model("y ~ x0 + ns(x1, 4) * exposed + poly(x2, 2) + x3 * region", interfaces=TABLES),
}


def render_plot(axes: Any) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def save_and_load(fit: Any, sample: Sample) -> Any:
    fit.save(path := sample.directory / "model.json")
    return gk.load(path)


# Functions of a new fit and its sample. The first group runs on each of `ANALYZED_MODELS`.
COMMON_ANALYSES = {
    "summary": lambda fit, _: str(fit),
    "anova": lambda fit, _: fit.anova(),
    "table": lambda fit, _: fit.table().to_html(),
    "margins": lambda fit, _: fit.marginal_effects(),
    "predict": lambda fit, sample: fit.predict(sample.pandas),
    "plot-effect": lambda fit, _: render_plot(fit.plot_effect("x0")),
}
LOGIT_ANALYSES = {
    "profile": lambda fit, _: fit.conf_int(method="profile"),
    "odds-ratios": lambda fit, _: fit.odds_ratios(),
    "pairwise": lambda fit, _: fit.pairwise("region"),
    "subgroups": lambda fit, _: fit.subgroups("exposed", by=["region"]),
    "risks": lambda fit, _: fit.standardized_risks("exposed", by="region"),
    "risk-table": lambda fit, _: fit.risk_table("exposed").to_html(),
    "methods": lambda fit, _: fit.methods(),
    "compare": lambda fit, _: gk.compare(fit.update(". ~ . - region"), fit),
    "sensitivity": lambda fit, _: fit.sensitivity_table(variables="exposed"),
    "intervals": lambda fit, sample: fit.predict(sample.polars, interval="confidence"),
    "residuals": lambda fit, _: fit.residuals(),
    "influence": lambda fit, _: fit.influence(),
    "evaluate": lambda fit, _: fit.evaluate(),
    "validate": lambda fit, _: fit.validate(),
    "save-load": save_and_load,
    "plot-forest": lambda fit, _: render_plot(fit.plot_forest()),
    "plot-profile": lambda fit, _: render_plot(fit.plot_profile("x0")),
    "plot-diagnostics": lambda fit, _: render_plot(fit.plot_diagnostics()),
}
ANALYZED_MODELS = """logit separated firth tweedie categorical ordinal ordinal-firth cr3 gee survey
    mixed many-levels"""
ANALYSES = [
    *((model, "pandas", COMMON_ANALYSES) for model in ANALYZED_MODELS.split()),
    ("logit", "pandas", LOGIT_ANALYSES),
    (
        "conditional",
        "pandas",
        {name: COMMON_ANALYSES[name] for name in ("summary", "anova", "table", "predict")},
    ),
    ("ordinal", "pandas", {"proportional-odds": lambda fit, _: fit.test_proportional_odds()}),
    ("mixed", "pandas", {"group-effects": lambda fit, _: fit.group_effects()}),
    ("mixed", "pandas", {"group-variation": lambda fit, _: fit.group_variation()}),
    *(
        ("splines", interface, COMMON_ANALYSES | {"risks": LOGIT_ANALYSES["risks"]})
        for interface in ("pandas", "dask")
    ),
]
FUNCTIONS = {
    "sklearn/classifier": lambda s: float(
        estimators.LogisticRegression().fit(s.X[:, :-1], s.complete["y"]).coef_[0, 0]
    ),
    "sklearn/regressor": lambda s: float(
        estimators.GLMRegressor("poisson").fit(s.X[:, :-1], s.complete["events"]).coef_[0]
    ),
    "path/ridge": lambda s: gk.ridge_path(s.X, s.complete["y"], "bernoulli"),
    "path/lasso": lambda s: gk.elastic_net_path(s.X, s.complete["y"], "bernoulli", cv=None),
    "scan/wald": lambda s: gk.scan(Model().formula, s.pandas, "bernoulli", exposures=s.exposures),
    "scan/firth": lambda s: gk.scan(
        Model().formula, s.pandas, "bernoulli", exposures=s.exposures, penalty="firth"
    ),
    "pool": lambda s: gk.pool(
        [gk.glm(Model().formula, s.pandas.fillna(x), "bernoulli") for x in (-0.1, 0, 0.1)]
    ).table(),
    "exact": lambda s: gk.glm(
        "y ~ exposed + region", s.pandas.head(s.row_count // 100), "bernoulli"
    ).odds_ratios(variables="exposed", method="exact"),
    "table-one": lambda s: gk.table_one(s.pandas, [*NUMBERS, "exposed", "region", "site"], by="y").to_html(),
}
FIT_COMMAND = ["fit", "{data}", Model().formula, "--family", "bernoulli"]
COMMANDS = {  # the input's format, and the arguments
    "fit": ("csv", FIT_COMMAND),
    "fit-partitions": ("partitions", FIT_COMMAND),
    "report": ("parquet", [*FIT_COMMAND, "--report", "{output}.html"]),
    "predict": ("csv", ["predict", "{model}", "{data}", "--output", "{output}.csv"]),
    "scan": (
        "parquet",
        ["scan", "{data}", "y ~ exposed + region", "--family", "bernoulli", "--columns", "x*"],
    ),
}


class Workload(NamedTuple):
    """``run`` is timed on the result of ``prepare``. A float result is compared with the peer's."""

    run: Callable[[Any], Any]
    prepare: Callable[[Sample], Any] = lambda sample: sample


def estimate_slope(model: Model, interface: str, sample: Sample) -> float:
    fit = model.fit(interface, sample)
    np.asarray(fit.bse)
    return float(np.ravel(fit.params if interface.endswith("arrays") else fit.params.loc["x0"])[0])


def prepare_analysis(model: Model, interface: str, sample: Sample) -> tuple[Any, Sample]:
    return model.fit(interface, sample), sample


def prepare_command(suffix: str, arguments: list[str], sample: Sample) -> list[str]:
    directory = Path(tempfile.mkdtemp(dir=sample.directory))
    Model().fit("pandas", sample).save(directory / "model.json")
    paths = {
        "data": sample.write_file(suffix),
        "model": directory / "model.json",
        "output": directory / "output",
    }
    return [argument.format_map(paths) for argument in arguments]


# A child's peak resident size starts at its parent's, so a small process stands between.
LAUNCHER = """import os, subprocess, sys
process = subprocess.Popen([sys.executable, "-m", "glmkit", *sys.argv[1:]], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))"""


def run_command(arguments: list[str]) -> int:
    """Run glmkit's command line, and return its peak resident size in bytes."""
    return int(
        subprocess.run([sys.executable, "-c", LAUNCHER, *arguments], check=True, capture_output=True).stdout
    )


def generate_workloads() -> Iterator[tuple[str, Workload]]:
    for name, model in MODELS.items():
        for interface in model.interfaces:
            yield f"fit/{name}/{interface}", Workload(partial(estimate_slope, model, interface))
    for model_name, interface, analyses in ANALYSES:
        prepare = partial(prepare_analysis, MODELS[model_name], interface)
        for name, analyze in analyses.items():
            yield (
                f"analysis/{model_name}/{interface}/{name}",
                Workload(lambda pair, analyze=analyze: analyze(*pair), prepare),
            )
    yield from ((name, Workload(function)) for name, function in FUNCTIONS.items())
    for suffix in [suffix for suffix in WRITERS if suffix != "partitions"]:
        yield (
            f"read/{suffix}",
            Workload(lambda path: files.read_table(path), partial(Sample.write_file, suffix=suffix)),
        )
    for name, (suffix, arguments) in COMMANDS.items():
        yield f"command/{name}", Workload(run_command, partial(prepare_command, suffix, arguments))
