"""Write docs/agreement.md: how far glmkit's numbers are from statsmodels', for every family and link."""

import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels

ROOT = Path(__file__).parent.parent
HEADER = """# Agreement with statsmodels

The largest relative difference from statsmodels {version}, on about 375 simulated rows with two numeric
predictors and a factor, under the [conventions](coming-from.md#from-statsmodels) that the two differ on. The
tests require 1e-8. `python benchmarks/agreement.py` writes this page.

| Family | Link | Estimates | Standard errors | Log-likelihood |
|---|---|---|---|---|
"""


def format_difference(actual, expected):
    largest = np.max(np.abs(np.asarray(actual) / expected - 1))
    return "none defined" if np.isnan(largest) else f"{largest:.0e}" if largest > 1e-15 else "< 1e-15"


def main():
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests" / "reference")]
    from simulated import MODELS
    from test_statsmodels import both_fits

    warnings.simplefilter("ignore")
    page = HEADER.format(version=statsmodels.__version__)
    for family, link in MODELS:
        fit, *expected = both_fits(family, link)
        cells = map(format_difference, (fit.params, fit.bse, fit.llf), expected)
        page += f"| {family} | {link} | {' | '.join(cells)} |\n"
    (ROOT / "docs" / "agreement.md").write_text(page)


if __name__ == "__main__":
    main()
