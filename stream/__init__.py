"""Learners, expressions, sources and file reading."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betatrail.stream.estimators import RLS, Bernoulli, Categorical, Hypotheses, Normal, Poisson

__all__ = ["RLS", "Bernoulli", "Categorical", "Hypotheses", "Normal", "Poisson"]


def __getattr__(name: str) -> Any:
    # numba and pandas load only when a learner is asked for, so that queries start fast.
    if name in __all__:
        return getattr(import_module("betatrail.stream.estimators"), name)
    raise AttributeError(name)
