"""The learners as Python objects: River's verbs for one row, and `trace` for many."""

from betatrail.stream.estimators.regression import RLS
from betatrail.stream.estimators.univariate import Bernoulli, Categorical, Hypotheses, Normal, Poisson

__all__ = ["RLS", "Bernoulli", "Categorical", "Hypotheses", "Normal", "Poisson"]
