"""Posterior probabilities of rival explanations, from their summed log likelihoods."""

import math

from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.doubledouble import add, negate
from betatrail.stream.kernels.lanes import Address


@inline
def weigh(rivals: int, sums: Address, log_priors: Address, posterior: Address, log_weights: Address) -> None:
    """Write each rival's probability and the deviation of its indicator, and its log probability.

    Rivals whose log prior is -inf are ruled out. If all are, the probabilities are NaN.
    """
    best = 0
    for k in range(rivals):
        if log_priors[k] + sums[2 * k] > log_priors[best] + sums[2 * best]:
            best = k
    # The sums grow without bound, but their differences are taken in double-double.
    minus_best = negate((sums[2 * best], sums[2 * best + 1]))
    best_prior, others = log_priors[best], 0.0
    for k in range(rivals):
        lead = add((sums[2 * k], sums[2 * k + 1]), minus_best)[0]
        log_weights[k] = lead + (log_priors[k] - best_prior)
        posterior[2 * k] = math.exp(log_weights[k])
        others += posterior[2 * k] if k != best else 0.0
    log_total = math.log1p(others)
    for k in range(rivals):
        rest = others if k == best else 1 + others - posterior[2 * k]
        posterior[2 * k + 1] = math.sqrt(posterior[2 * k] * rest) / (1 + others)
        posterior[2 * k] /= 1 + others
        log_weights[k] -= log_total
