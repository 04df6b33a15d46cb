"""What a row contributes to a likelihood: exponential families and links. Knows no matrices."""

from difflib import get_close_matches
from functools import cache

from glmkit.errors import GlmkitError
from glmkit.families.base import Family, Hessian, Response, RowDerivatives
from glmkit.families.bernoulli import Bernoulli
from glmkit.families.categorical import Categorical
from glmkit.families.gaussian import Gaussian
from glmkit.families.negative_binomial import NegativeBinomial
from glmkit.families.ordinal import Ordinal
from glmkit.families.poisson import Poisson
from glmkit.families.positive import Gamma, InverseGaussian
from glmkit.families.quasi import QuasiBinomial, QuasiPoisson
from glmkit.families.tweedie import Tweedie

__all__ = [
    "Bernoulli",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "Hessian",
    "InverseGaussian",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Response",
    "RowDerivatives",
    "Tweedie",
]

FAMILIES: dict[str, type[Family]] = {
    "bernoulli": Bernoulli,
    "binomial": Bernoulli,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "categorical": Categorical,
    "multinomial": Categorical,
    "ordinal": Ordinal,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "quasipoisson": QuasiPoisson,
    "quasibinomial": QuasiBinomial,
    "tweedie": Tweedie,
}


def get_family(family: str | Family | type[Family], link: str | None = None) -> Family:
    """Return the family that a user named, with its link."""
    if isinstance(family, Family):
        if link not in (None, family.link_name):
            raise GlmkitError(f"{family!r} has its own link. Give link={link!r} to the family itself.")
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family(link)
    name = str(family).lower()
    if name not in FAMILIES:
        suggestions = get_close_matches(name, FAMILIES, n=1)
        advice = (
            f"Did you mean {suggestions[0]!r}?" if suggestions else f"Choose one of {', '.join(FAMILIES)}."
        )
        raise GlmkitError(f"There is no family {family!r}. {advice}")
    return _build_family(name, link if link is None else str(link))


@cache
def _build_family(name: str, link: str | None) -> Family:
    return FAMILIES[name](link)
