"""Label smoothing: a fraction of each label is distributed evenly over all classes."""

from glmkit._typing import Floats
from glmkit.design.dataset import Dataset
from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli, Categorical, Family


class _SmoothedCategorical(Categorical):
    """Class indicators that are mixed with the uniform distribution."""

    can_separate = False

    def __init__(self, n_classes: int, fraction: float) -> None:
        super().__init__(n_classes=n_classes)
        self.fraction = fraction

    def build_indicators(self, y: Floats) -> Floats:
        return (1 - self.fraction) * super().build_indicators(y) + self.fraction / self.n_classes


def smooth_labels(dataset: Dataset, family: Family, fraction: float) -> tuple[Dataset, Family]:
    """Return the dataset and the family whose likelihood is that of the smoothed labels."""
    if not fraction:
        return dataset, family
    if isinstance(family, Categorical):
        return dataset, _SmoothedCategorical(family.n_classes, fraction)
    if not isinstance(family, Bernoulli):
        raise GlmkitError(
            f"label_smoothing needs labels, and the {family.name} family has none. Leave it out, or use "
            "penalty=gk.Ridge(alpha)."
        )
    return dataset.transform_chunks(
        lambda chunk: chunk._replace(y=chunk.y + fraction * (0.5 - chunk.y))
    ), family
