"""Which model, or which key, is best? And is the evidence valid however often one has looked?

The probability of being best is a posterior's, and peeking at it misleads. The e-value does not:
if the leader is no better, the chance that it ever passes 1/α is at most α (Ville's inequality).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from betatrail.stream.inference.posterior import Belief
from betatrail.stream.observations import Floats, Ints

ALPHA = 0.05
# The alternative mixes effects that would take about this many differences to show.
HORIZONS = 10.0 ** np.arange(5)
MOST_CONTENDERS = 200


def log_evidence(lead: Any, information: Any, unit: float) -> Any:
    """Robbins' normal mixture, for a sum `lead` of differences whose squares add to `information`.

    It is an e-process whenever the differences are symmetric about zero, whatever their tails
    (de la Peña 1999). `unit` is the size of one squared difference.
    """
    prior = unit * HORIZONS.reshape(-1, *[1] * np.ndim(lead))
    total = information + prior
    each = np.maximum(lead, 0) ** 2 / (2 * total) + np.log(prior / total) / 2
    return special.logsumexp(each, axis=0) - math.log(len(HORIZONS))


def paired_log_evidence(leader: Floats, rival: Floats) -> Floats:
    """After each pair of outcomes, matched by their position in the two sequences."""
    pairs = min(len(leader), len(rival))
    differences = leader[:pairs] - rival[:pairs]
    if not differences.any():
        return np.zeros(max(pairs, 1))
    unit = float(differences[differences != 0][0]) ** 2
    return np.asarray(log_evidence(differences.cumsum(), (differences**2).cumsum(), unit))


def estimate_log_evidence(leader: Belief, rival: Belief, rows: int) -> float:
    """The same from two estimates and their errors, which is valid as far as they are normal."""
    variance = leader.deviation**2 + rival.deviation**2
    if not variance > 0:
        return 0.0
    return float(log_evidence((leader.mean - rival.mean) / variance, 1 / variance, 1 / (variance * rows)))


def chances_of_highest(beliefs: Sequence[Belief]) -> Floats:
    """For independent beliefs: ∫ Π F_j(x) dF_k(x) over the others j, on each k's own quantiles."""
    reach = np.array([belief.quantile(np.array([1e-9, 1 - 1e-9])) for belief in beliefs])
    contenders = np.argsort(-reach[:, 1], kind="stable")[:MOST_CONTENDERS]
    contenders = contenders[reach[contenders, 1] >= reach[:, 0].max()]
    scores = np.linspace(-7, 7, 281 if len(contenders) > 20 else 2801)
    masses = special.softmax(-(scores**2) / 2)
    points = np.array([beliefs[k].quantile(special.ndtr(scores)) for k in contenders])
    beats = np.ones_like(points)
    with np.errstate(all="ignore"):
        for place, j in enumerate(contenders):
            others = np.arange(len(contenders)) != place
            beats[others] *= np.nan_to_num(beliefs[j].below(points[others]), nan=0.5)
    chances = np.zeros(len(beliefs))
    chances[contenders] = beats @ masses
    shares: Floats = chances / chances.sum()
    return shares


def verdict(names: Sequence[str], log_evidences: Sequence[float]) -> dict[str, Any]:
    """On the leader `names[0]`, from its evidence against each of the others."""
    e_value = math.exp(min(*log_evidences, 700))
    needed = (len(names) - 1) / ALPHA  # any of the others might have been leading by chance
    return {"leader": names[0], "e_value": e_value, "e_needed": needed, "decided": e_value >= needed}


def compare_keys(
    beliefs: Mapping[str, Belief],
    steps: Mapping[str, int],
    outcomes: Mapping[str, Floats] | None,
    random: np.random.Generator,
) -> dict[str, Any]:
    """Rank keys by a term. `outcomes` are each key's rows, where the term is their mean."""
    names = sorted(beliefs, key=lambda key: -beliefs[key].mean)
    ranked = [beliefs[name] for name in names]
    draws = [float(belief.quantile(random.uniform())) for belief in ranked]
    evidence = [
        estimate_log_evidence(ranked[0], beliefs[rival], min(steps[names[0]], steps[rival]))
        if outcomes is None
        else float(paired_log_evidence(outcomes[names[0]], outcomes[rival])[-1])
        for rival in names[1:]
    ]
    ranking = [
        {
            "name": name,
            "n": steps[name],
            "estimate": b.mean,
            "se": b.deviation,
            "p_best": chance,
            "draw": draw,
        }
        for name, b, chance, draw in zip(
            names, ranked, chances_of_highest(ranked).tolist(), draws, strict=True
        )
    ]
    thompson = names[int(np.argmax(draws))]
    return {
        "ranking": ranking,
        "thompson": thompson,
        "lead": (lead := ranked[0].mean - ranked[1].mean),
        "lead_lo": lead - (margin := 1.96 * math.hypot(ranked[0].deviation, ranked[1].deviation)),
        "lead_hi": lead + margin,
        "exact": outcomes is not None,
        **verdict(names, evidence),
    }


def compare_models(
    scores: Mapping[str, Floats],
    errors: Mapping[str, Floats],
    times: Ints | None,
    random: np.random.Generator,
) -> dict[str, Any]:
    """Rank models by their scores on the same rows. Rows of equal `times` count as one."""
    names = sorted(scores, key=lambda name: -scores[name].mean())
    table = np.array([scores[name] for name in names])
    means, rows = table.mean(axis=1), table.shape[1]
    if times is not None:
        groups = np.unique(times, return_inverse=True)[1]
        table = np.array([np.bincount(groups, row) for row in table])
    # The scores rise and fall together, so their means are drawn jointly.
    covariance = np.cov(table - table[0], ddof=0) * table.shape[1] / rows**2
    draws = np.random.default_rng(0).multivariate_normal(means, covariance, 100_000, method="eigh")
    is_best = draws == draws.max(axis=1, keepdims=True)
    chances = (is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0)
    ranking = [
        {
            "name": name,
            "n": rows,
            "score": mean,
            "rmse": math.sqrt(np.mean(errors[name] ** 2)),
            "p_best": chance,
        }
        for name, mean, chance in zip(names, means.tolist(), chances.tolist(), strict=True)
    ]
    evidence = [float(paired_log_evidence(table[0], rival)[-1]) for rival in table[1:]]
    thompson = names[random.choice(len(names), p=chances)]
    return {"ranking": ranking, "thompson": thompson, "exact": False, **verdict(names, evidence)}
