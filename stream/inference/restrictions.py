"""Tests of linear restrictions on a regression's terms, such as `slope = 1`."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.inference.linear import LinearFit
from betatrail.stream.observations import Floats

# MacKinnon (1994), for one series without and with an intercept. The normal quantile of p is a
# polynomial in the statistic: the first up to the switch, the second above it.
# (lowest, switch, highest, first polynomial, second polynomial)
MACKINNON = {
    False: (-19.04, -1.04, math.inf, (0.6344, 1.2378, 0.032496), (0.4797, 0.93557, -0.06999, 0.033066)),
    True: (-18.83, -1.61, 2.74, (2.1659, 1.4412, 0.038269), (1.7339, 0.93202, -0.12745, -0.010368)),
}


def dickey_fuller_p(statistic: float, has_intercept: bool) -> float:
    lowest, switch, highest, left, right = MACKINNON[has_intercept]
    if statistic < lowest or statistic > highest:
        return float(statistic > highest)
    return float(special.ndtr(np.polyval((left if statistic <= switch else right)[::-1], statistic)))


def parse_restrictions(text: str, terms: Sequence[str]) -> Floats:
    """A row for each equation between commas: its weight on each term, then its constant."""
    spelled = text
    if terms:
        names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
        spelled = re.sub(rf"(?<![\w.])({names})(?![\w(])", lambda m: f"_{terms.index(m[0])}", text)
    try:
        tree = ast.parse(re.sub("==?", "==", spelled[:1000]).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _not_linear(text) from None

    def linear(node: ast.expr) -> Floats:
        basis = np.eye(len(terms) + 1)
        match node:
            case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e100:
                return basis[-1] * number  # type: ignore[no-any-return]
            case ast.Name(id=name) if re.fullmatch(r"_\d+", name) and int(name[1:]) < len(terms):
                return basis[int(name[1:])]  # type: ignore[no-any-return]
            case ast.Name(id=name):
                raise InputError(f"In {text!r}: there is no term {name!r}. {suggest(name, terms)}")
            case ast.UnaryOp(ast.USub(), operand):
                return -linear(operand)
            case ast.BinOp(left, op, right):
                a, b = linear(left), linear(right)
                match op, a[:-1].any(), b[:-1].any():
                    case ast.Add(), _, _:
                        return a + b
                    case ast.Sub(), _, _:
                        return a - b
                    case ast.Mult(), a_varies, b_varies if not (a_varies and b_varies):
                        return a * b[-1] if a_varies else b * a[-1]  # type: ignore[no-any-return]
                    case ast.Div(), _, b_varies if not b_varies and b[-1]:
                        return a / b[-1]  # type: ignore[no-any-return]
        raise _not_linear(text)

    rows = []
    for equation in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
        if not isinstance(equation, ast.Compare) or not all(isinstance(o, ast.Eq) for o in equation.ops):
            raise _not_linear(text)
        rows += list(-np.diff([linear(side) for side in (equation.left, *equation.comparators)], axis=0))
    if np.linalg.matrix_rank(np.array(rows)[:, :-1]) < len(rows):
        raise InputError(f"In {text!r}: each equation must restrict the terms in a new way.")
    return np.array(rows)


def _not_linear(text: str) -> InputError:
    return InputError(f"{text!r} is not a linear restriction, such as 'slope = 1' or 'a = 2*b, c = 0'.")


def judge_restrictions(
    text: str, terms: Sequence[str], fit: LinearFit, robust: Mapping[str, Floats], own_lag: int | None
) -> dict[str, Any]:
    """Wald's test under each covariance. `own_lag` is the term that is the target's lag."""
    equations = parse_restrictions(text, terms)
    weights, constants = equations[:, :-1], equations[:, -1]
    if weights[:, fit.information == 0].any() or not fit.noise_variance > 0:
        return {"restriction": text, "method": "not possible: the data do not yet settle it"}
    distance = weights @ np.nan_to_num(fit.coefficients) + constants

    def wald(covariance: Floats) -> tuple[float, float]:
        spread = weights @ covariance @ weights.T
        f = float(distance @ np.linalg.lstsq(spread, distance)[0]) / len(distance)
        statistic = math.copysign(math.sqrt(abs(f)), distance[0]) if len(distance) == 1 else f
        return statistic, float(special.fdtrc(len(distance), fit.dof, f))

    statistic, p = wald(fit.covariance)
    result = {
        "restriction": text,
        "method": "t" if len(distance) == 1 else "F",
        "statistic": statistic,
        "p": p,
    }
    if own_lag is not None and len(distance) == 1 and (scale := weights[0, own_lag]):
        is_unit_root = np.count_nonzero(weights) == 1 and constants[0] == -scale
        if is_unit_root:
            statistic *= math.copysign(1, scale)
            p = dickey_fuller_p(statistic, fit.has_intercept)
            return result | {"method": "Dickey-Fuller", "statistic": statistic, "p": p}
    return result | {f"p_{name}": wald(covariance)[1] for name, covariance in robust.items()}
