"""The elastic net: a ridge penalty, which is smooth, plus a lasso penalty, which the step solver handles."""

from dataclasses import dataclass

from glmkit.errors import GlmkitError
from glmkit.objectives.penalties import Ridge
from glmkit.validation import check_amount


@dataclass(frozen=True)
class ElasticNet(Ridge):
    """A penalty of ``alpha`` × (``l1_ratio`` ‖β‖₁ + (1 − ``l1_ratio``)/2 ‖β‖²), the intercept excepted.

    It is added to the summed negative log-likelihood, so glmnet's λ is ``alpha``/n. Some coefficients are
    exactly zero. With three or more classes every class is penalized alike, so predictions do not depend on
    the reference class. The fit has no standard errors or p-values.

    Parameters
    ----------
    alpha : float
        The strength. `elastic_net_path` chooses it from the data.
    l1_ratio : float
        From 0, which is ridge, to 1, which is the lasso.
    standardize : bool
        Whether to penalize each coefficient in standard deviations of its column. The reported
        coefficients are in the columns' own units either way.
    """

    l1_ratio: float = 1.0
    standardize: bool = True

    def __post_init__(self) -> None:
        check_amount("ElasticNet's alpha", self.alpha)
        check_amount("l1_ratio", self.l1_ratio)
        if self.l1_ratio > 1:
            raise GlmkitError(f"l1_ratio is {self.l1_ratio!r}, but must lie between 0 (ridge) and 1 (lasso).")

    @property
    def name(self) -> str:
        kind = {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, "elastic net")
        ratio = f", l1_ratio={self.l1_ratio:g}" if 0 < self.l1_ratio < 1 else ""
        return f"{kind} (alpha={self.alpha:.4g}{ratio}{', standardized' if self.standardize else ''})"

    @property
    def ridge_strength(self) -> float:
        return float(self.alpha * (1 - self.l1_ratio))

    @property
    def lasso_strength(self) -> float:
        return float(self.alpha * self.l1_ratio)

    @property
    def scales_columns(self) -> bool:
        return bool(self.standardize)
