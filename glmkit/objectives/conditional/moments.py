"""The distribution of the outcomes in matched sets, given each set's number of cases.

Arrays end in the axes (members, sets). ``x`` has the columns first, and ``eta`` a batch of parameter vectors.
T is a set's sufficient statistic, the sum of x over its cases: its covariance is the set's information, and
its third cumulant is the derivative of that.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from glmkit._typing import Floats
from glmkit.tolerances import MAX_TILT_ITERATIONS, NEGLIGIBLE_LOG_PROBABILITY

type Complexes = NDArray[np.complex128]


class SetInformation(NamedTuple):
    """A set's information: its members' xx' times `weights`, plus its `vectors`' outer products."""

    weights: Floats  # (batch, members, sets)
    vectors: Floats  # (batch, terms, columns, sets)
    signs: Floats  # (terms,): that of each outer product


class SetMoments(Protocol):
    """A batch of sets at a batch of parameter vectors."""

    loss: Floats  # (batch, sets): minus the log of the conditional probability
    score: Floats  # each member's observed minus expected cases

    def compute_information(self, x: Floats) -> SetInformation: ...

    def contract_third_cumulant(self, x: Floats, transformed: Floats) -> Floats:
        """Return member weights whose sum with x is the gradient of tr(V Cov T). ``transformed`` is Vx."""


class SingleCaseMoments(SetMoments):
    """Sets whose one case is the first member, where x and η are 0. The probabilities are a softmax."""

    def __init__(self, eta: Floats, counts: Floats) -> None:
        eta = np.where(counts > 0, eta, -np.inf)
        eta[:, 0] = 0.0  # also in a set that a limiting model has emptied, which then has no loss
        largest = eta.max(axis=1, keepdims=True)
        expected = np.exp(eta - largest, out=eta)
        expected[:, 1:] *= counts[1:]
        # The controls are summed apart, so that their total keeps its digits where it is tiny.
        controls = expected[:, 1:].sum(axis=1)
        total = controls + expected[:, 0]
        self.loss = largest[:, 0] + np.log1p(controls + (expected[:, 0] - 1))
        self.expected = np.divide(expected, total[:, None], out=expected)
        self.score = -self.expected
        self.score[:, 0] = controls / total

    def compute_information(self, x: Floats) -> SetInformation:
        return SetInformation(self.expected, _sum_members(self.expected[:, None], x), -np.ones(1))

    def contract_third_cumulant(self, x: Floats, transformed: Floats) -> Floats:
        mean = _sum_members(self.expected[:, None], x)
        distance = np.einsum("bpms,pms->bms", transformed, x) - 2 * _project(mean, transformed)[:, 0]
        return self.expected * (distance - (self.expected * distance).sum(axis=1, keepdims=True))


class FourierMoments(SetMoments):
    """Sets with any number of cases, by discrete Fourier inversion of that number's distribution.

    Conditioning removes a set's intercept, so it is chosen to make the observed number of cases the mean of
    independent outcomes, where its probability is far from underflow. The indicator of that number is an
    average of complex exponentials, so the conditional distribution is a mixture, with complex weights, of
    distributions with independent outcomes: one for each frequency. At most about 30 frequencies have a
    weight above rounding error. The result is thus exact, in time linear in the number of members.
    """

    def __init__(self, eta: Floats, counts: Floats, y: Floats) -> None:
        self.counts, signs = counts, 2 * y - 1
        log_odds, opposite = _tilt_sets(eta, counts, y)
        self.variance, self.skew = opposite * (1 - opposite), signs * (1 - 2 * opposite)  # p(1 − p), 2p − 1
        angles, weights = _select_frequencies(counts, y, (counts * self.variance).sum(axis=1))
        self.versine, self.sine = 2 * np.sin(angles / 2)[:, :, None] ** 2, np.sin(angles)[:, :, None]

        # The characteristic function of each member's difference from its observed outcome.
        factors = np.empty((len(eta), angles.shape[1] - 1, *counts.shape), complex)  # 1 at frequency 0
        np.subtract(1.0, opposite[:, None] * self.versine[:, 1:], out=factors.real)
        np.multiply((-signs * opposite)[:, None], self.sine[:, 1:], out=factors.imag)
        if counts.max() > 1:
            factors **= counts
        mixture = weights.astype(complex)
        mixture[:, 1:] *= factors.prod(axis=2)
        probability = mixture.real.sum(axis=1)
        self.mixture: Complexes = mixture / probability[:, None]  # (batch, frequencies, sets)
        losses = np.maximum(-log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
        self.loss = np.log(probability) + (counts * losses).sum(axis=1)

        # A frequency shifts a member's mean from p by δ = gain × (skew × versine + i × sine).
        variance = self.variance[:, None]
        denominator = variance * (-2 * self.versine)
        denominator += 1
        self.gain = np.divide(variance, denominator, out=denominator)
        self.mean_shift = self._average(self.gain, [self.versine, 1j * self.sine])
        self.score = counts * (signs * opposite - self.mean_shift)

    def _average(self, values: Floats, coefficients: list[Floats | Complexes]) -> Floats:
        """Average over frequencies ``values`` times a polynomial in `skew`, given highest power first."""
        result = np.zeros(self.skew.shape)
        for coefficient in coefficients:
            weights = np.ascontiguousarray((self.mixture * coefficient[:, :, 0]).real)
            result = result * self.skew + np.einsum("bjs,bjms->bms", weights, values)
        return result

    def _compute_centered_means(self, x: Floats) -> Complexes:
        """Compute each frequency's mean of T minus the mixture's, as (batch, frequencies, columns, sets)."""
        gain = self.gain[:, 1:] * self.counts  # the first frequency is 0, and shifts nothing
        means = np.zeros((*self.mixture.shape[:2], len(x), x.shape[2]), complex)
        means.imag[:, 1:] = _sum_members(gain, x) * self.sine[:, 1:]
        gain *= self.skew[:, None]
        means.real[:, 1:] = _sum_members(gain, x) * self.versine[:, 1:]
        means.real -= _sum_members((self.counts * self.mean_shift)[:, None], x)
        return means

    def compute_information(self, x: Floats) -> SetInformation:
        square: list[Floats | Complexes] = [self.versine**2, 2j * self.versine * self.sine, -(self.sine**2)]
        variance = self.variance - self.skew * self.mean_shift - self._average(self.gain**2, square)
        roots = self._compute_centered_means(x)
        roots *= np.sqrt(self.mixture)[:, :, None]
        vectors = np.concatenate([roots.real, roots.imag[:, 1:]], axis=1)  # Re(rr') = Re r Re r' − Im r Im r'
        signs = np.where(np.arange(vectors.shape[1]) < roots.shape[1], 1.0, -1.0)
        return SetInformation(self.counts * variance, vectors, signs)

    def contract_third_cumulant(self, x: Floats, transformed: Floats) -> Floats:
        skew, leverage = self.skew[:, None], np.einsum("bpms,pms->bms", transformed, x)[:, None]
        shift = self.gain * (skew * self.versine + 1j * self.sine)
        variance = self.variance[:, None] - shift * (skew + shift)
        means = self._compute_centered_means(x)
        projection = _project(means.real, transformed) + 1j * _project(means.imag, transformed)
        # Each frequency's expectation of (T − μ)'V(T − μ), minus the mixture's.
        distance = variance * leverage + (shift - self.mean_shift[:, None]) * projection
        distance = (self.counts * distance).sum(axis=2)
        distance -= (self.mixture * distance).real.sum(axis=1, keepdims=True)
        terms = variance * (2 * projection - (skew + 2 * shift) * leverage) + shift * distance[:, :, None]
        return self.counts * np.einsum("bjs,bjms->bms", self.mixture, terms).real


def _sum_members(weights: Floats, x: Floats) -> Floats:
    """Sum x within sets under (batch, terms, members, sets) ``weights``: (batch, terms, columns, sets)."""
    if x.shape[2] == 1:
        return (weights[..., 0] @ x[..., 0].T)[..., None]
    return np.einsum("bjms,pms->bjps", weights, x)


def _project(vectors: Floats, transformed: Floats) -> Floats:
    """Multiply each member's Vx by its set's ``vectors``: (batch, terms, members, sets)."""
    return np.einsum("bjps,bpms->bjms", np.ascontiguousarray(vectors), transformed)


def _tilt_sets(eta: Floats, counts: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Add an intercept to each set with which the expected number of cases is near the observed one.

    Return each member's log odds of its observed outcome, and its probability of the opposite one. The
    intercept affects only rounding errors, so its tolerance is loose.
    """
    is_member, cases = counts > 0, (counts * y).sum(axis=0)
    totals = np.maximum([cases, counts.sum(axis=0) - cases], 1)  # a limiting model can empty a set
    base = np.log(totals[0] / totals[1])
    eta = np.where(is_member, eta, 0.0)
    intercepts = base - (counts * eta).sum(axis=1) / totals.sum(axis=0)
    # Each pair of a parameter vector and a set is a column, until its intercept is accepted.
    batch_size, member_count, set_count = eta.shape
    pending, intercept = np.arange(batch_size * set_count), intercepts.ravel().copy()
    pending_eta = eta.swapaxes(0, 1).reshape(member_count, -1)
    counts, cases, base = (np.tile(values, batch_size) for values in (counts, cases, base))
    lower, upper = base - pending_eta.max(axis=0), base - pending_eta.min(axis=0)
    for _ in range(MAX_TILT_ITERATIONS):
        excess, variance, step = _compute_tilt_step(pending_eta + intercept, counts, cases)
        indices = np.flatnonzero(np.abs(excess) > np.minimum(variance, np.sqrt(variance)) / 2)
        if not len(indices):
            break
        lower, upper = np.where(excess < 0, intercept, lower), np.where(excess > 0, intercept, upper)
        trial = intercept + step
        trial = np.where((trial > lower) & (trial < upper), trial, (lower + upper) / 2)
        pending, pending_eta, counts, cases, lower, upper, intercept = (
            values.take(indices, axis=-1)
            for values in (pending, pending_eta, counts, cases, lower, upper, trial)
        )
        intercepts.put(pending, intercept)
    log_odds = (2 * y - 1) * (eta + intercepts[:, None])
    return log_odds, is_member / (1 + np.exp(log_odds))


def _compute_tilt_step(log_odds: Floats, counts: Floats, cases: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the expected less the observed cases, their variance, and Newton's step in the intercept.

    The difference is ``gained`` − ``lost``, and each member adds its smaller probability to one of them. The
    step is on log(gained / lost), which is linear where all probabilities are near 0 or 1.
    """
    tails = 1 / (1 + np.exp(np.abs(log_odds)))
    likely_counts = counts * (log_odds > 0)
    sides, surplus = (likely_counts, counts - likely_counts), likely_counts.sum(axis=0) - cases
    lost, gained = (np.einsum("ms,ms->s", side, tails) for side in sides)
    lost, gained = lost + np.maximum(-surplus, 0), gained + np.maximum(surplus, 0)
    tails *= 1 - tails
    lost_variance, gained_variance = (np.einsum("ms,ms->s", side, tails) for side in sides)
    step = np.log(lost / gained) / (lost_variance / lost + gained_variance / gained)
    return gained - lost, lost_variance + gained_variance, step


def _select_frequencies(counts: Floats, y: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the angles in [0, π) of each set's transform and their weights: (batch, frequencies, sets).

    A transform of length N confuses numbers of cases that differ by N. That is impossible if N exceeds
    both the cases and the controls, and negligible past Bernstein's bound. An odd N avoids the pole at π.
    """
    cases, bound = (counts * y).sum(axis=0), NEGLIGIBLE_LOG_PROBABILITY
    variance = np.nan_to_num(variance)
    tail = bound / 3 + np.sqrt(bound**2 / 9 + 2 * bound * variance) + np.sqrt(variance) / 2
    majority = np.maximum(cases, counts.sum(axis=0) - cases)
    max_deviation = np.minimum(majority, tail)
    last = np.ceil(max_deviation / 2)
    length = 2 * last + 1
    # The characteristic function's modulus is at most exp(−2 variance sin²(angle / 2)).
    cutoff = np.arcsin(np.sqrt(np.minimum(bound / (2 * variance), 1))) * length / np.pi
    indices = np.arange(int(np.minimum(last, cutoff).max()) + 1)[:, None]
    length, last = length[:, None], last[:, None]
    weights = np.where(indices > 0, 2.0, 1.0) * (indices <= last) / length  # conjugates count twice
    return 2 * np.pi * np.minimum(indices, last) / length, weights
