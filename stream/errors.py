"""The errors that reach users. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class BetatrailError(Exception):
    """Something that the user can put right. The command prints it without a traceback."""


class InputError(BetatrailError, ValueError):
    """A setting, an argument or a file that cannot be used as it is."""


class NotFoundError(BetatrailError, LookupError):
    """A model, stream or key that does not exist."""


class StoreError(BetatrailError):
    """The database could not be opened, read or written. Nothing was lost."""


class DamagedStateError(BetatrailError):
    def __init__(self) -> None:
        super().__init__("A saved state is damaged. `betatrail verify --repair` rebuilds it.")


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest valid one, or else the choices."""
    choices = list(valid)
    if nearest := get_close_matches(name, choices, n=1) or get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return "There are none yet."
    return f"Choose from: {', '.join(choices[:30])}{', ...' if len(choices) > 30 else '.'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise BetatrailError(
            f'This needs the {extra} extra: run pip install -e ".[{extra}]" in the betatrail folder.'
        ) from None
