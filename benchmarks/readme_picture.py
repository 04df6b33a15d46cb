"""Draw the forest plot of the README's example."""

import warnings
from pathlib import Path

import glmkit as gk

warnings.simplefilter("ignore", gk.SeparationWarning)
fit = gk.glm("low ~ smoke + factor(ptl)", gk.datasets.birthwt(), family="bernoulli")
ax = fit.plot_forest(
    labels={"smoke": "Smoking", "ptl": "Premature labours"}, levels={"smoke": {0: "No", 1: "Yes"}}
)
ax.figure.savefig(Path(__file__).parent.parent / "docs/images/forest.png", dpi=130)
