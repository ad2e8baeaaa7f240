"""How functions become machine code."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import getfile
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import add_symbol
from numba.extending import get_cython_function_address, register_jitable
from scipy.special import cython_special

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: double-double depends on each rounding happening as written. No reference
# counting: callers own every array, and counting would cost more than the arithmetic.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

_SHARED_FILES = sorted(Path(__file__).parent.glob("*.py"))


def inline(function: Function) -> Function:
    """A small piece of a kernel."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """A piece of a kernel that is too large to repeat at each call."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


@cache
def _checksum(*files: Path) -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, files)))


def kernel(function: Function, built_from: Callable[..., Any] | None = None) -> Function:
    """An entry point, compiled at its first call and cached on disk.

    numba sees edits only to the function's own file. So the cache's name has a checksum of the
    shared files, and of the file of the learner that it is `built_from`.
    """
    learner = [Path(getfile(built_from))] if built_from else []
    function.__qualname__ = f"{function.__name__}_{_checksum(*_SHARED_FILES, *learner):x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return cast(Function, compiled)


def special_function(name: str, arguments: int) -> Callable[..., float]:
    """One of SciPy's special functions, linked by name so that its callers can be cached.

    Cython adds a last argument, for which callers pass 0.
    """
    signature = f'"double ({"double, " * arguments}int '
    exported = next(
        export
        for export, capsule in cython_special.__pyx_capi__.items()
        if export.lstrip("_").removeprefix("pyx_fuse_").lstrip("0123456789_") == name
        and signature in repr(capsule)
    )
    symbol = f"betatrail_{name}"
    add_symbol(symbol, get_cython_function_address(cython_special.__name__, exported))
    types = numba.float64(*[numba.float64] * arguments, numba.intc)
    return cast(Callable[..., float], numba.types.ExternalFunction(symbol, types))
