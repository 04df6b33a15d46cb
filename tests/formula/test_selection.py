"""The attribution of incomplete rows to columns, terms and options."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore:.*has no level for")

rng = np.random.default_rng(0)
DATA = pd.DataFrame({name: rng.uniform(1, 2, 40) for name in ("y", "age", "bmi", "w")})
DATA.loc[[3, 4, 30], "bmi"] = DATA.loc[[4, 35], "age"] = DATA.loc[7, "w"] = np.nan
DATA.loc[9, "bmi"] = 5


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.parametrize(
    ("terms", "options", "expected"),
    [
        ("rcs(bmi, 3)", {}, "3 dropped for missing values (bmi: 3)"),
        ("bmi + log(bmi) + I(age / bmi)", {}, "4 dropped for missing values (bmi: 3, age: 2)"),
        ("cut(bmi, c(1, 1.5, 2))", {}, "4 dropped for missing values (bmi: 3, cut(bmi, c(1, 1.5, 2)): 1)"),
        ("ifelse(is.na(bmi), 0, bmi) + log(age)", {}, "2 dropped for missing values (age: 2)"),
        ("offset(log(bmi))", {"weights": "w"}, "4 dropped for missing values (bmi: 3, w: 1)"),
        ("log(bmi)", {"subset": "age > 0"}, "2 dropped for missing values (bmi: 2)"),
    ],
)
def test_dropped_rows_are_attributed_to_missing_columns(terms, options, expected, is_partitioned):
    data = dd.from_pandas(DATA, npartitions=2) if is_partitioned else DATA
    fit = gk.glm(f"y ~ {terms}", data, "gaussian", **options)
    assert expected in " ".join(str(fit).split())


def test_missing_raise_names_the_column():
    with pytest.raises(gk.GlmkitError, match=r"^bmi is missing in 3 of the rows, first in row 3"):
        gk.glm("y ~ rcs(bmi, 3)", DATA, "gaussian", missing="raise")


def test_dropped_rows_of_a_table_of_predictors_are_attributed_to_its_columns():
    fit = gk.glm_arrays(DATA[["age", "bmi"]], DATA.y, "gaussian")
    assert "4 dropped for missing values (bmi: 3, age: 2)" in " ".join(str(fit).split())
