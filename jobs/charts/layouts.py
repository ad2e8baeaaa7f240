"""What the charts of a model show."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from betatrail.jobs.charts import marks
from betatrail.jobs.charts.canvas import Canvas
from betatrail.jobs.charts.curves import learning_curves
from betatrail.jobs.charts.marks import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Spec,
    amount,
    layer,
    legend,
    panel,
    table,
)
from betatrail.storage.paths import Detail, Path
from betatrail.stream.inference.posterior import Belief, Beta, Chance, Gamma
from betatrail.stream.kernels import fold as loop
from betatrail.stream.learners.base import Learner
from betatrail.stream.observations import Floats
from betatrail.stream.times import parse_time

Z = 1.959963984540054
MOST_BANDS, MOST_LINES = 4, 20
SCATTERED_ROWS = 3_500


def of_key(canvas: Canvas, path: Path, detail: Detail, earlier: Path | None) -> Iterator[Spec]:
    beliefs = {term.name: term.belief for term in detail.posterior.terms}
    are_categories = path.fold.model.has_labels and len(beliefs) > 3
    alone = [name for name in beliefs if not are_categories and not isinstance(beliefs[name], Chance)]
    for name in alone:
        yield _term(canvas, path, name, beliefs[name], detail, earlier)
    if rivals := sorted(
        (name for name in beliefs if name not in alone), key=lambda name: -beliefs[name].mean
    ):
        lines = {name: (canvas.along(path), path.term(name)[0]) for name in rivals[:MOST_LINES]}
        yield canvas.lines("Probabilities", "As experience grows", lines, [0, 1])
    if not path.fold.model.has_labels:
        yield _series(canvas, path, detail)
    yield from _scatter(path, detail)
    yield from learning_curves(canvas, path, detail.summary)
    for name in alone[-1:]:
        yield from _density(name, {"now": beliefs[name]} | _then(earlier, name))


def across_keys(canvas: Canvas, paths: Sequence[Path]) -> Iterator[Spec]:
    fold, colours = paths[0].fold, legend([path.key for path in paths])
    beliefs = {path.key: {t.name: t.belief for t in fold.describe(path.state).terms} for path in paths}
    for name in fold.terms:
        bands = [_band(path, name, beliefs[path.key].get(name)) for path in paths]
        limits, under = _limits(bands), []
        if isinstance(beliefs[paths[0].key].get(name), Chance):
            limits = [0, 1]
        elif len(paths) <= MOST_BANDS:
            for path, (_, low, high) in zip(paths, bands, strict=True):
                under.append(canvas.band(canvas.along(path), low, high, limits, colours, path.key))
        lines = {path.key: (canvas.along(path), path.term(name)[0]) for path in paths}
        yield canvas.lines(name, "By key" + " · bands: ±1.96 s.e." * bool(under), lines, limits, under=under)
    if fold.terms:
        term = fold.main_term
        yield from _density(term, {key: own[term] for key, own in beliefs.items() if term in own})


def _band(path: Path, name: str, belief: Belief | None) -> tuple[Floats, Floats, Floats]:
    estimate, error = path.term(name)
    least = 0 if isinstance(belief, Beta | Gamma) else -np.inf
    most = 1 if isinstance(belief, Beta) else np.inf
    return estimate, (estimate - Z * error).clip(min=least), (estimate + Z * error).clip(max=most)


def _limits(bands: Sequence[tuple[Floats, Floats, Floats]]) -> list[float] | None:
    ends = list(chain.from_iterable(marks.settled_range(*band) or () for band in bands))
    return [min(ends), max(ends)] if ends else None


def _term(
    canvas: Canvas, path: Path, name: str, belief: Belief, detail: Detail, earlier: Path | None
) -> Spec:
    earlier = earlier if earlier and name in earlier.fold.terms else None
    bands = [_band(each, name, belief) for each in (path, earlier) if each]
    x, (estimate, low, high), limits = canvas.along(path), bands[0], _limits(bands)
    layers = [canvas.band(x, low, high, limits, BLUE), canvas.line(x, estimate, limits, color=BLUE)]
    notes = [f"Now {belief.mean:.6g}"]
    if np.isfinite(belief.deviation):
        notes = [f"Now {marks.with_margin(belief.mean, Z * belief.deviation)}", "band: ±1.96 s.e."]
    if earlier:
        then = earlier.term(name)[0]
        layers.append(canvas.line(canvas.along(earlier), then, limits, color=ORANGE, strokeDash=[5, 3]))
        notes.append(f"dashed: as known then, {then[-1]:.6g}")
    restated = canvas.rules(path, [parse_time(row["from"]) for row in detail.restatements], GREEN)
    notes += ["green: restatements"] * bool(restated["data"]["values"])
    return panel(name, " · ".join(notes), *layers, restated)


def _series(canvas: Canvas, path: Path, detail: Detail) -> Spec:
    actual, forecast, low, high = map(path.column, ("actual", "forecast", "forecast_lo", "forecast_hi"))
    x, notes = canvas.along(path), ["Outcomes and their forecasts"]
    changes = [parse_time(found["time"]) for found in detail.summary.get("changes", {}).get("found", [])]
    under = [canvas.rules(path, changes, RED)]
    if path.fold.model.kind == "binary":  # a line between 0 and 1 would show nothing
        span, sums = max(len(x) // 20, 1), np.append(0, actual.cumsum())
        share = np.append(np.full(span - 1, np.nan), (sums[span:] - sums[:-span]) / span)
        lines = {f"share of the last {span:,}": (x, share)} if path.is_whole else {}
        lines["forecast"] = x, forecast
        limits = marks.padded_range(np.concatenate([y[span - 1 :] for _, y in lines.values()]))
    else:
        settled = np.array([forecast, low, high])[:, min(20, len(x) // 2) :]
        limits = marks.padded_range(np.append(actual, settled))
        lines = {"actual": (x, actual), "forecast": (x, forecast)}
        under.append(canvas.band(x, low, high, limits, BLUE))
        notes.append("band: 95% interval")
    notes += ["red: change points"] * bool(under[0]["data"]["values"])
    colours = [GREY, BLUE][-len(lines) :]
    return canvas.lines(path.fold.model.outcome(), " · ".join(notes), lines, limits, colours, under)


def _then(earlier: Path | None, name: str) -> dict[str, Belief]:
    terms = earlier.fold.describe(earlier.state).terms if earlier else []
    return next(({"as known then": term.belief} for term in terms if term.name == name), {})


def _scatter(path: Path, detail: Detail) -> Iterator[Spec]:
    model, fit = path.fold.model, detail.posterior.linear
    if not isinstance(model, Learner) or fit is None or len(model.inputs()) != 1:
        return
    y, x = detail.recent.rows[loop.TARGET :, -SCATTERED_ROWS:]
    ends, [feature] = np.array([x.min(), x.max()]), model.inputs().values()
    line = ends * fit.coefficients[-1] + (fit.coefficients[0] if fit.has_intercept else 0)
    axes = {
        "x": amount("x", marks.padded_range(x), axis={"title": feature}),
        "y": amount("y", marks.padded_range(y)),
    }
    yield panel(
        f"{model.outcome()} against {feature}",
        f"{'All' if len(x) == detail.summary['n'] else 'The last'} {len(x):,} rows, "
        "and the line as fitted now",
        layer("circle", table({"x": x, "y": y}), {"color": BLUE, "opacity": 0.3, "size": 14}, **axes),
        layer("line", table({"x": ends, "y": line}), {"color": ORANGE}, **axes),
    )


def _density(name: str, beliefs: Mapping[str, Belief]) -> Iterator[Spec]:
    data = []
    with np.errstate(all="ignore"):
        for label, belief in beliefs.items():
            x = np.linspace(belief.quantile(0.001), belief.quantile(0.999), 121)
            if np.isfinite(y := belief.density(x)).all():
                data += table({"x": x, "y": y}, name=label)
    colours = legend(dict(zip(beliefs, [BLUE, ORANGE], strict=False)) if "now" in beliefs else list(beliefs))
    axes = {
        "x": amount("x"),
        "y": amount("y", axis={"labels": False, "grid": False}, stack=None, scale={"zero": True}),
    }
    area = layer(
        "area",
        data,
        {"opacity": 0.12},
        color=colours | ({} if len(beliefs) > 1 else {"legend": None}),
        **axes,
    )
    yield panel(
        f"Posterior of {name}",
        "Density, given all that has been learned",
        area,
        area | {"mark": {"type": "line"}},
    )
