"""What each chart shows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from betatrail.jobs.charts import marks
from betatrail.jobs.charts.marks import (
    BLUE,
    GREEN,
    GREY,
    INK,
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
from betatrail.stream.times import Precision, parse_time

Z = 1.959963984540054
MOST_BANDS = 4
SCATTERED_ROWS = 3_500


class Canvas:
    """Charts over time, or over steps."""

    def __init__(self, by_step: bool, precision: Precision) -> None:
        self.by_step = by_step
        self.x: Spec = (
            amount("x", axis={"title": "step"})
            if by_step
            else {"field": "x", "type": "temporal", "title": None, "scale": {"type": "utc"}}
        )
        when = {
            "format": "%Y-%m-%d" if precision == Precision.DATE else "%Y-%m-%d %H:%M:%S",
            "formatType": "utc",
        }
        self.x_tip = {"field": "x", "type": self.x["type"], "title": "at", **({} if by_step else when)}

    def of_key(self, path: Path, detail: Detail, earlier: Path | None) -> list[Spec]:
        beliefs = {term.name: term.belief for term in detail.posterior.terms}
        is_grouped = path.fold.model.has_labels and len(beliefs) > 3
        rivals = [name for name, belief in beliefs.items() if is_grouped or isinstance(belief, Chance)]
        alone = [name for name in beliefs if name not in rivals]
        charts = [self._term(path, name, beliefs[name], detail, earlier) for name in alone]
        if rivals:
            lines = {
                name: self._line_of(path, name)
                for name in sorted(rivals, key=lambda n: -beliefs[n].mean)[:20]
            }
            charts.append(self._lines("Probabilities", "As experience grows", lines, [0, 1]))
        if not path.fold.model.has_labels:
            charts.append(self._series(path, detail))
        charts += [*_scatter(path, detail), *self._learning(path, detail.summary)]
        charts += [
            chart
            for name in alone[-1:]
            for chart in _density(name, {"now": beliefs[name]} | _then(earlier, name))
        ]
        return [chart for chart in charts if chart["layer"]]

    def across_keys(self, paths: Sequence[Path]) -> list[Spec]:
        fold, charts = paths[0].fold, []
        beliefs = {p.key: {t.name: t.belief for t in fold.describe(p.state).terms} for p in paths}
        for place, name in enumerate(fold.terms):
            bands = {path.key: _band(*path.term(place)) for path in paths}
            ranges = filter(None, (marks.settled_range(*band) for band in bands.values()))
            limits, under = marks.padded_range(np.array([*chain(*ranges)])), []
            if isinstance(beliefs[paths[0].key].get(name), Chance):
                limits = [0, 1]
            elif len(paths) <= MOST_BANDS:
                under = [self._key_band(path, bands[path.key], limits, list(bands)) for path in paths]
            lines = {path.key: self._line_of(path, name) for path in paths}
            subtitle = "By key" + " · bands: ±1.96 s.e." * bool(under)
            charts.append(self._lines(name, subtitle, lines, limits, (), *under))
        if fold.terms:
            term = fold.main_term
            charts += _density(term, {key: own[term] for key, own in beliefs.items() if term in own})
        return [chart for chart in charts if chart["layer"]]

    def _key_band(self, path: Path, band: Sequence[Floats], limits: Any, keys: list[str]) -> Spec:
        columns = {"x": self._across(path), "lo": band[1], "hi": band[2]}
        data = table(columns, marks.extremes(band[:1]), name=path.key)
        axes = {"x": self.x, "y": amount("lo", limits), "y2": {"field": "hi"}}
        return layer("area", data, {"opacity": 0.14}, color=legend(keys), **axes)

    def _across(self, path: Path) -> Floats:
        return path.column("step") if self.by_step else path.column("time") / 1000

    def _line_of(self, path: Path, term: str) -> tuple[Floats, Floats]:
        return self._across(path), path.term(path.fold.terms.index(term))[0]

    def _lines(
        self,
        title: str,
        subtitle: str,
        lines: Mapping[str, tuple[Floats, Floats]],
        limits: list[float] | None,
        colours: Sequence[str] = (),
        *more: Spec,
        **axis: Any,
    ) -> Spec:
        buckets = max(marks.BUCKETS * 2 // max(len(lines), 2), 120)
        data = [
            row
            for name, (x, y) in lines.items()
            for row in table({"x": x, "y": y}, marks.extremes([y], buckets), name=name)
        ]
        colour = legend(dict(zip(lines, colours, strict=True)) if colours else list(lines))
        tip = [{"field": "name"}, self.x_tip, amount("y", title="value", format=".6~g")]
        drawn = layer("line", data, {}, x=self.x, y=amount("y", limits, axis=axis), color=colour, tooltip=tip)
        return panel(title, subtitle, *more, drawn)

    def _term(self, path: Path, name: str, belief: Belief, detail: Detail, earlier: Path | None) -> Spec:
        estimate, low, high = _band(*path.term(path.fold.terms.index(name)))
        if isinstance(belief, Beta | Gamma):
            low, high = low.clip(0), high.clip(max=1 if isinstance(belief, Beta) else np.inf)
        limits = marks.settled_range(estimate, low, high)
        columns = {"x": self._across(path), "y": estimate, "lo": low, "hi": high}
        data, notes = table(columns, marks.extremes([estimate])), [f"Now {belief.mean:.6g}"]
        if np.isfinite(belief.deviation):
            notes = [f"Now {marks.with_margin(belief.mean, Z * belief.deviation)}", "band: ±1.96 s.e."]
        tip = [self.x_tip, amount("y", title="estimate", format=".6~g")]
        layers = [
            layer(
                "area",
                data,
                {"color": BLUE, "opacity": 0.16},
                x=self.x,
                y=amount("lo", limits),
                y2={"field": "hi"},
            ),
            layer("line", data, {"color": BLUE}, x=self.x, y=amount("y", limits), tooltip=tip),
        ]
        if earlier and name in earlier.fold.terms:
            x, y = self._line_of(earlier, name)
            style = {"color": ORANGE, "strokeDash": [5, 3]}
            layers.append(
                layer(
                    "line",
                    table({"x": x, "y": y}, marks.extremes([y])),
                    style,
                    x=self.x,
                    y=amount("y", limits),
                )
            )
            notes.append(f"dashed: as known then, {y[-1]:.6g}")
        if detail.restatements:
            times = np.array([parse_time(row["from"]) for row in detail.restatements])
            rows = path.column("time").searchsorted(times).clip(max=len(estimate) - 1)
            layers.append(
                layer(
                    "rule", table({"x": self._across(path)}, rows), {"color": GREEN, "opacity": 0.7}, x=self.x
                )
            )
            notes.append("green: where restatements began")
        return panel(name, " · ".join(notes), *layers)

    def _series(self, path: Path, detail: Detail) -> Spec:
        actual, forecast, low, high = map(path.column, ("actual", "forecast", "forecast_lo", "forecast_hi"))
        x, is_binary = self._across(path), path.fold.model.kind == "binary"
        settled = slice(min(20, len(x) // 2), None)
        limits = marks.padded_range(np.concatenate([actual, forecast[settled], low[settled], high[settled]]))
        changes = detail.summary.get("changes", {}).get("found", [])
        places = [found["step"] if self.by_step else parse_time(found["time"]) / 1000 for found in changes]
        under = [layer("rule", table({"x": places}), {"color": RED, "opacity": 0.35}, x=self.x)]
        notes = ["Outcomes and their forecasts", *["red: change points"] * bool(changes)]
        if is_binary:  # a line between 0 and 1 would show nothing
            span = max(len(x) // 20, 1)
            share = np.append(
                np.full(span - 1, np.nan), np.convolve(actual, np.full(span, 1 / span), "valid")
            )
            lines = {f"share of the last {span:,}": (x, share)} if path.is_whole else {}
            lines["forecast"] = x, forecast
            limits = marks.padded_range(np.concatenate([y[len(x) // 20 :] for _, y in lines.values()]))
        else:
            band = table({"x": x, "lo": low, "hi": high}, marks.extremes([high - low]))
            under.append(
                layer(
                    "area",
                    band,
                    {"color": BLUE, "opacity": 0.2},
                    x=self.x,
                    y=amount("lo", limits),
                    y2={"field": "hi"},
                )
            )
            lines = {"actual": (x, actual), "forecast": (x, forecast)}
            notes.insert(1, "band: 95% interval")
        return self._lines(
            path.fold.model.outcome(), " · ".join(notes), lines, limits, [GREY, BLUE][-len(lines) :], *under
        )

    def _learning(self, path: Path, summary: Mapping[str, Any]) -> Iterator[Spec]:
        cards, spans = path.scorecards, {row["span"]: row for row in summary["forecasts"]}
        x = cards[:, loop.STEP] if self.by_step else path.curve_times / 1000

        def mean(total: int, count: int) -> Floats:
            return cards[:, total] / np.where(cards[:, count] > 0, cards[:, count], np.nan)

        def told(name: str, style: str) -> str:
            known = [
                span for span in ("overall", "lately") if np.isfinite(spans.get(span, {}).get(name, np.nan))
            ]
            return ", ".join(f"{spans[span][name]:{style}} {span}" for span in known)

        def chart(
            title: str, subtitle: str, curves: Mapping[str, Floats], colours: Sequence[str]
        ) -> Iterator[Spec]:
            if limits := marks.padded_range(np.concatenate([y[len(y) // 20 :] for y in curves.values()])):
                yield self._lines(
                    title, subtitle, {name: (x, y) for name, y in curves.items()}, limits, colours
                )

        naive = f"naive: {summary['naive']}"
        if path.fold.model.has_labels:
            hits = {naive: mean(loop.HITS_LAST, loop.FORECASTS), "model": mean(loop.HITS, loop.FORECASTS)}
            yield from chart("Right forecasts so far", told("accuracy", ".1%"), hits, [ORANGE, BLUE])
        else:
            rival = loop.SQUARED_ERROR_LAST if summary["naive"] == "last value" else loop.SQUARED_ERROR_MEAN
            errors = {
                name: np.sqrt(mean(total, loop.FORECASTS))
                for name, total in [(naive, rival), ("model", loop.SQUARED_ERROR)]
            }
            yield from chart(
                "Forecast error so far",
                f"Root mean square · skill {told('skill', '+.2%')}",
                errors,
                [ORANGE, BLUE],
            )
        scores = {"model": mean(loop.SCORE_SUM, loop.SCORES)}
        yield from chart(
            "Mean log score so far", f"Higher is better · {told('log_score', '.4g')}", scores, [BLUE]
        )
        if path.fold.model.kind != "binary" and cards[-1, loop.INTERVALS]:
            levels = sorted((level, loop.COVERED + place) for place, level in enumerate(loop.LEVELS))
            covered = {f"{level:.0%} interval": (x, mean(total, loop.INTERVALS)) for level, total in levels}
            aims = layer(
                "rule",
                table({"y": loop.LEVELS}),
                {"color": GREY, "strokeDash": [2, 3]},
                y=amount("y", [0.3, 1.01]),
            )
            subtitle = f"The 95% interval held {told('cover_95', '.1%')}"
            yield self._lines(
                "Coverage so far", subtitle, covered, [0.3, 1.01], [GREEN, BLUE, INK], aims, format=".0%"
            )


def _band(estimate: Floats, error: Floats) -> tuple[Floats, Floats, Floats]:
    return estimate, estimate - Z * error, estimate + Z * error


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
