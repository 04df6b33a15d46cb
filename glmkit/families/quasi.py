"""Quasi families: a mean and a variance with a free factor, and no likelihood."""

from glmkit.families.bernoulli import Bernoulli
from glmkit.families.poisson import Poisson


class QuasiPoisson(Poisson):
    """Counts or amounts whose variance is proportional to their mean."""

    name = "quasipoisson"
    estimates_dispersion, has_likelihood = True, False


class QuasiBinomial(Bernoulli):
    """Proportions whose variance is proportional to the binomial's."""

    name = "quasibinomial"
    estimates_dispersion, has_likelihood = True, False
