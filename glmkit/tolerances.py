"""Every tolerance and iteration limit of the solver. docs/algorithms.md gives the methods that use them.

A *Newton decrement* tolerance bounds a step's length in standard errors. A *relative pivot* is the fraction
of a column's squared norm that is left after regressing it on the columns before it.
"""

# Convergence of an estimate.
PREDICTOR_TOLERANCE = 2e-8  # the largest change in any row's η; standard errors then have 8 correct digits
STALLED_PREDICTOR_TOLERANCE = 1e-5  # the same where rounding prevents progress...
STALLED_DECREMENT = 1e-12  # ...which a squared decrement below this shows
FLAT_DECREMENT = 1e-16  # a squared decrement below which steps follow a direction of constant likelihood
MAX_INNER_ITERATIONS = 10  # Hessian evaluations between checks of the termination status
MAX_OUTER_ITERATIONS = 30

# The trust region.
SUFFICIENT_DECREASE = 1e-4  # Armijo's fraction of the predicted decrease
VALUE_ROUNDING = 1e-11  # a relative change in the objective that rounding can hide
MAX_STEP_REDUCTIONS = 60
MIN_BOUNDARY_PROGRESS = 1e-4  # of the predicted decrease, after a step that left the domain

# Conditioning.
RESIDUALIZE_PIVOT = 1e-4  # a column with a smaller relative pivot is replaced by its residual
ALIASED_RESIDUAL = 1e-13  # a residual this small, relative to the terms that cancelled in it, is zero
MIN_RELATIVE_PIVOT = 1e-9  # an information matrix with a smaller pivot gets a new basis
SINGULAR_PIVOT = 1e-14  # one that still has a smaller pivot gives no estimate
MAX_ERROR_AMPLIFICATION = 1e4  # beyond it, pivoting may choose which columns are aliased
MAX_RECONDITIONINGS = 3
MAX_DENSE_COEFFICIENTS = 2000  # a ridge fit with more coefficients forms no Hessian

# Sandwich covariances.
UNIT_LEVERAGE_TOLERANCE = 1e-6  # a row's or a cluster's leverage this near to 1 is 1

# The cluster jackknife.
MAX_SERIES_LEVERAGE = 0.1  # a cluster whose rows' leverages add up to less is solved by a power series...
JACKKNIFE_SERIES_ERROR = 1e-9  # ...which ends with a term of this relative size

# GEE. A moment estimate of the working correlation is limited, so that the matrix stays positive definite.
MAX_WORKING_CORRELATION = 0.9999
MIN_WORKING_EIGENVALUE = 0.05  # of the largest cluster's matrix, under a negative exchangeable correlation
MAX_GEE_OUTER_ITERATIONS = 8  # fewer than for a likelihood, since the equations may have no root
MIN_GEE_RELATIVE_SCALE = 1e-6  # of a Gaussian step's unit to the response's size; less would measure rounding
MAX_CORRELATION_REDUCTIONS = 6  # each halves the working correlation's Fisher z, where they have none

# Separation.
SEPARATION_CANDIDATE_DISTANCE = 1e-3  # a mean this near the observed outcome may be converging to it
MAX_EARLY_CHECKS = 3  # outer iterations that end as soon as the coefficients appear to diverge
DIVERGENCE_STEP_COUNT = 16  # the candidates are then those after this many more steps

# The barrier. All are relative to the null model: to one row's loss, and to its distance from the boundary.
WARM_BARRIER_WEIGHT = 1e-4  # the first weight of a refit from an estimate on the boundary
FINAL_BARRIER_WEIGHT = 1e-11
SUFFICIENT_BARRIER_WEIGHT = 1e-8  # where rounding stops the path short of the final weight
ACTIVE_BOUNDARY_DISTANCE = 1e-6

# Profile likelihood, in standard errors. They leave an error of second order in a bound: about 1e-8.
PROFILE_DECREMENT = 2e-4
PROFILE_TARGET_TOLERANCE = 1e-4
SINGLE_PRECISION_PENALTY_ERROR = 2e-7  # a bound for Firth's penalty; its actual error is a hundredth of that
TEST_DECREMENT = 1e-6  # of the refit under a joint hypothesis
CONSTRAINT_TOLERANCE = 1e-8  # a constrained refit that ends further from its constraint is discarded
POOLED_PROFILE_TOLERANCE = 1e-6  # of the signed root at a bound that combines several imputations

# Profiles of nonlinear functions.
PROFILE_CONSTRAINT_WEIGHT = 30.0  # the augmented Lagrangian's first weight, over the function's information
PROFILE_CONSTRAINT_ERROR = 1e-6  # in the likelihood-ratio statistic, from the constraint's residual
PROFILE_STALLED_RESIDUAL = 1e-3  # in standard errors: a function this near t that resists it is at a limit
PROFILE_START_CONTRACTION = 0.3  # a start is refined while each step is at most this fraction of the last
PROFILE_LOCAL_PREDICTOR_CHANGE = 0.5  # a step that changes no η by more leaves separated rows separated
PROFILE_LINEAR_STEP = 1e-2  # the norm over rows of a change in η along which a function counts as linear
PROFILE_WALD_MARGIN = 5.0  # a zero whose Wald root exceeds another's likelihood root by more is not tested
MAX_MULTIPLIER_UPDATES = 20
PROFILE_PROXIMAL_WEIGHTS = (1.0, 1e-1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12, 1e-14)  # of the mean squared η

# Multistart.
SEARCH_DECREMENT = 1e-5
HIGH_PREDICTOR_VARIANCE = 1.0  # a row whose η has a larger variance is poorly determined
CORESET_ROW_COUNT = 2000  # up to this many rows, a search uses all of them and many starts
CORESET_ROWS_PER_COEFFICIENT = 50

# Refits under other weights. The last Newton step leaves an error in η of about its square.
RESAMPLE_DECREMENT = 0.1  # where a refit changes from the full estimate's Hessian to its own
REPLICATE_PREDICTOR_TOLERANCE = 2e-4  # of a survey replicate
BOOTSTRAP_PREDICTOR_TOLERANCE = 1e-2  # of a bootstrap resample, whose Monte Carlo error is far larger
REPLICATE_RANK_TOLERANCE = 1e-11  # a smaller relative eigenvalue of the replicates' Gram matrix is rounding

# Nuisance parameters.
LOG_NUISANCE_TOLERANCE = 1e-9
MIN_POWER_DISTANCE = 0.01  # of an estimated Tweedie power from 1 and 2, where its density degenerates
LOG_DISPERSION_STEP = 1e-5  # the last Newton step of a Tweedie dispersion, which leaves about its square
MIN_RELATIVE_DISPERSION = 4e-10  # Pearson's χ² over Σ μ^(2 − power), below which a Tweedie fit is exact
MAX_THETA = 1e6  # beyond it rounding hides the score of θ, and the fit is the Poisson fit

# The conditional likelihood of a set with several cases.
NEGLIGIBLE_LOG_PROBABILITY = 42.0  # the Fourier inversion omits terms below exp(−42), which rounding hides
MAX_TILT_ITERATIONS = 80  # of the search for a set's intercept; bisection alone would need fewer

# Gradient solvers: the distance from the optimum, in standard errors, within which a run has...
FIRST_ORDER_DISTANCE = 0.1  # ...standard errors
FIRST_ORDER_TEST_DISTANCE = 1e-4  # ...likelihood-ratio tests, which measure from the minimum

# The lasso.
LASSO_DECREMENT = 1e-7
KKT_TOLERANCE = 1e-9  # a zero coefficient's score may exceed its threshold by this fraction
ACTIVE_SET_DAMPING = 1e-10  # of the Hessian's diagonal

# Regularization paths, whose fits only have to be scored.
PATH_DECREMENT = 0.02
PATH_RELATIVE_ERROR = 3e-3

# Scans. The first two bound the change in any row's η; the step that meets them is still taken.
SCAN_PREDICTOR_TOLERANCE = 1e-6  # in double precision; standard errors then err by less than half of it
SCAN_START_TOLERANCE = 3e-4  # of the approximations that only supply a start
SCAN_MAX_ITERATIONS = 16  # a problem that needs more is fitted singly...
SCAN_MAX_VARIANCE_INFLATION = 1e6  # ...as is one whose columns are this collinear
# The shift, in standard errors, that single-precision leverages may cause in...
SCAN_LEVERAGE_ERROR = 1e-7  # ...an estimate
SCAN_PROFILE_LEVERAGE_ERROR = 3e-6  # ...a profile's refit, whose value then errs by its square

# Random intercepts.
QUADRATURE_ERROR = 1e-6  # the mean error in two standardized moments of the groups' posteriors
PILOT_QUADRATURE_ERROR = 1e-2
MAX_NODE_COUNT = 3000
NEGLIGIBLE_LOG_DENSITY = 24.0  # the trapezoidal rule ends where the log posterior has fallen by this much
MODE_DECREMENT = 0.05  # of the posterior mode on which a group's nodes are centered
GROUP_EFFECT_DECREMENT = 1e-7  # of a mode that is reported
MAX_MODE_ITERATIONS = 100
VARIANCE_DECREMENT = 1e-7  # of the Gaussian variances
MIN_SHIFTED_PIVOT = 1e-6  # the Hessian's last pivot, relative to its typical size
ZERO_GROUP_SD = 1e-7  # a smaller standard deviation is zero
MAX_GROUP_SD = 30.0  # on the link scale; a larger one is diverging

# Singular values of a unit-norm spline basis, less its linear part, below which a direction counts as linear.
SPLINE_RANK_TOLERANCE = 1e-10
