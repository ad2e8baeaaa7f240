"""Config, the advance step, replay, the daemon and alerts, with the commands and HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betatrail.jobs.replays import replay, replay_summary

__all__ = ["replay", "replay_summary"]


def __getattr__(name: str) -> Any:
    # The learners load only when they are asked for, so that queries start fast.
    if name in __all__:
        return getattr(import_module("betatrail.jobs.replays"), name)
    raise AttributeError(name)
