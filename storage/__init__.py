"""The store: a versioned log of observations, and the states and trajectories folded from it."""

from betatrail.storage.store import Store

__all__ = ["Store"]
