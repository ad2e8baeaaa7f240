"""What a model believes about each of its terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from betatrail.stream.kernels.distributions import log_rising, student_log_peak
from betatrail.stream.observations import Floats

if TYPE_CHECKING:
    from betatrail.stream.inference.linear import LinearFit


class Belief:
    """A distribution. Its functions take numbers or arrays, and give NaN where it has none."""

    mean: float
    deviation: float
    mode: float = math.nan

    def quantile(self, probability: Any) -> Any:
        return probability * math.nan

    def below(self, value: Any) -> Any:
        return value * math.nan

    def density(self, value: Any) -> Any:
        return value * math.nan


@dataclass
class Chance(Belief):
    """The probability that a hypothesis is the true one."""

    mean: float
    deviation: float


class Beta(Belief):
    def __init__(self, alpha: float, beta: float) -> None:
        self.alpha, self.beta = alpha, beta
        total = alpha + beta
        self.mean = alpha / total
        self.deviation = math.sqrt(alpha * beta / (total + 1)) / total
        if min(alpha, beta) >= 1 and total > 2:
            self.mode = (alpha - 1) / (total - 2)
        elif min(alpha, beta) < 1 <= max(alpha, beta):
            self.mode = float(alpha > beta)

    def quantile(self, probability: Any) -> Any:
        return special.betaincinv(self.alpha, self.beta, probability)

    def below(self, value: Any) -> Any:
        return special.betainc(self.alpha, self.beta, np.clip(value, 0, 1))

    def density(self, value: Any) -> Any:
        kernel = special.xlogy(self.alpha - 1, value) + special.xlog1py(self.beta - 1, -value)
        return np.exp(kernel - special.betaln(self.alpha, self.beta))


class Gamma(Belief):
    def __init__(self, shape: float, rate: float) -> None:
        self.shape, self.rate = shape, rate
        self.mean, self.deviation = shape / rate, math.sqrt(shape) / rate
        self.mode = max(shape - 1, 0) / rate

    def quantile(self, probability: Any) -> Any:
        return special.gammaincinv(self.shape, probability) / self.rate

    def below(self, value: Any) -> Any:
        return special.gammainc(self.shape, np.maximum(value, 0) * self.rate)

    def density(self, value: Any) -> Any:
        kernel = special.xlogy(self.shape - 1, value * self.rate) - value * self.rate
        return self.rate * np.exp(kernel - special.gammaln(self.shape))


class Student(Belief):
    def __init__(self, centre: float, scale: float, dof: float, deviation: float) -> None:
        self.mean = self.mode = centre
        self.scale, self.deviation = np.float64(scale), deviation
        self.dof = dof if dof > 0 else math.nan

    def quantile(self, probability: Any) -> Any:
        return self.mean + self.scale * special.stdtrit(self.dof, probability)

    def below(self, value: Any) -> Any:
        return special.stdtr(self.dof, (value - self.mean) / self.scale)

    def density(self, value: Any) -> Any:
        falloff = (self.dof + 1) / 2 * np.log1p(((value - self.mean) / self.scale) ** 2 / self.dof)
        return np.exp(student_log_peak(self.dof) - falloff) / self.scale


class Normal(Student):
    """For a term of which only a mean and a deviation are known."""

    def __init__(self, mean: float, deviation: float) -> None:
        super().__init__(mean, deviation, 1e15, deviation)
        self.mode = math.nan


class Term(NamedTuple):
    name: str
    belief: Belief
    mle: float = math.nan
    joint_mode: float | None = None  # where the most probable point is not the belief's own mode


class Posterior(NamedTuple):
    terms: list[Term]
    log_evidence: float | None = None  # under a proper prior only
    facts: Mapping[str, Any] = MappingProxyType({})
    linear: "LinearFit | None" = None


def dirichlet_evidence(prior: Floats, counts: Floats) -> float:
    """The log probability of one sequence of outcomes with these counts."""
    each = map(log_rising, prior.tolist(), counts.tolist())
    return math.fsum(each) - log_rising(math.fsum(prior), math.fsum(counts))


def describe_rivals(
    names: Sequence[str], estimates: Floats, log_priors: Floats, log_likelihoods: Floats
) -> Posterior:
    """`estimates` has each rival's probability and its deviation."""
    terms = [Term(name, Chance(*estimates[2 * k : 2 * k + 2].tolist())) for k, name in enumerate(names)]
    joint = log_priors + log_likelihoods
    if not np.isfinite(joint).any():
        return Posterior(terms)
    facts = {"mle": names[int(log_likelihoods.argmax())], "map": names[int(joint.argmax())]}
    return Posterior(terms, float(special.logsumexp(joint)), facts)
