"""The seeded data of suite.py, which have unequal groups, rare levels, missing values and many levels."""

import importlib
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


class LazyModule:
    """Imports on first use, so that each interpreter needs only the packages that it times."""

    def __init__(self, module_name: str) -> None:
        self.module_name = module_name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self.module_name), attribute)


dd, pl, pyreadstat = map(LazyModule, ["dask.dataframe", "polars", "pyreadstat"])

NUMBERS = ["x0", "x1", "x2", "x3", "x4"]
TERMS = " + ".join([*NUMBERS, "exposed", "region"])
REPLICATES = [f"replicate{index}" for index in range(16)]
PARTITION_COUNT = 8


class Sample:
    """Seeded data of one size, in the form that each interface takes."""

    def __init__(self, row_count: int, directory: str) -> None:
        self.row_count, self.directory = row_count, Path(directory)

    @cached_property
    def pandas(self) -> pd.DataFrame:
        rng, n = np.random.default_rng(0), self.row_count

        def draw_codes(level_count: int, exponent: float) -> np.ndarray:
            frequencies = np.arange(1.0, level_count + 1) ** -exponent
            return rng.choice(level_count, n, p=frequencies / frequencies.sum())

        X = rng.normal(size=(n, 5)) + 0.6 * rng.normal(size=(n, 1))
        region, site, subject = draw_codes(8, 2), draw_codes(200, 0.7), draw_codes(n // 10, 0.3)
        exposed, matched_set = (rng.random(n) < 0.1).astype(int), rng.integers(n // 5, size=n)
        eta = X @ [0.4, -0.3, 0.2, 0, 0.1] + exposed / 2 + region / 10 + rng.normal(0, 0.5, n // 10)[subject]
        latent, mean = eta + rng.logistic(size=n), np.exp(eta / 2)
        data = pd.DataFrame(X * [1, 10, 0.1, 1, 100] + [0, 50, 0, 0, 0], columns=NUMBERS).assign(
            x3=np.where(rng.random(n) < 0.03, np.nan, X[:, 3]),
            exposed=exposed,
            region=np.char.add("region ", region.astype(str)),
            site=np.char.add("site ", site.astype(str)),
            subject=subject,
            visit=pd.Series(subject).groupby(subject).cumcount(),
            matched_set=matched_set,
            stratum=subject % 20,
            weight=rng.lognormal(0, 0.6, n),
            y=(latent > 1.5).astype(int),
            separated=((latent > 1.5) & (region < 7)).astype(int),
            grade=np.searchsorted([-1, 0.5, 2, 4], latent),
            events=rng.poisson(mean * rng.gamma(2, 1, n)),
            cost=rng.gamma(2, mean),
        )
        return data.assign(claims=rng.gamma(data["events"], 1.0))

    @cached_property
    def polars(self) -> Any:
        return pl.from_pandas(self.pandas)

    @cached_property
    def dask(self) -> Any:
        return dd.from_pandas(self.pandas, npartitions=PARTITION_COUNT)

    @cached_property
    def complete(self) -> pd.DataFrame:
        return self.pandas.dropna().reset_index(drop=True)

    @cached_property
    def X(self) -> np.ndarray:
        """The columns of `TERMS` in the complete rows, with x0 first and the intercept last."""
        columns = pd.get_dummies(self.complete[[*NUMBERS, "exposed", "region"]], drop_first=True)
        return np.ascontiguousarray(columns.assign(intercept=1).to_numpy(float))

    @cached_property
    def replicated(self) -> pd.DataFrame:
        factors = np.random.default_rng(1).choice([0.5, 1.5], (self.row_count, len(REPLICATES)))
        return self.pandas.join(
            pd.DataFrame(factors * self.pandas[["weight"]].to_numpy(), columns=REPLICATES)
        )

    @cached_property
    def exposures(self) -> np.ndarray:
        """Allele counts of 50 variants, whose frequencies are from 0.1% to 30%."""
        frequencies, rng = np.geomspace(0.001, 0.3, 50), np.random.default_rng(2)
        return np.array([rng.binomial(2, each, self.row_count).astype(np.int8) for each in frequencies]).T

    def write_file(self, suffix: str) -> str:
        path = self.directory / f"{self.row_count}.{suffix}"
        if not path.exists():
            WRITERS[suffix](self.pandas, path)
        return str(path)


WRITERS = {
    "csv": lambda data, path: pl.from_pandas(data).write_csv(path, float_precision=5),
    "csv.gz": lambda data, path: pl.from_pandas(data).write_csv(path, float_precision=5, compression="gzip"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": partial(pd.DataFrame.to_stata, write_index=False),
    "sav": lambda data, path: pyreadstat.write_sav(data, path),
    "xpt": lambda data, path: pyreadstat.write_xport(data, path),
    "xlsx": lambda data, path: data.head(len(data) // 10).to_excel(
        path, index=False
    ),  # a sheet's rows are limited
    "partitions": lambda data, path: dd.from_pandas(data, npartitions=PARTITION_COUNT).to_parquet(path),
}
