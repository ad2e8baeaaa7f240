"""The learning curves: how well the model has forecast, as its experience grew."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from betatrail.jobs.charts.canvas import Canvas
from betatrail.jobs.charts.marks import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    Spec,
    amount,
    layer,
    padded_range,
    table,
)
from betatrail.storage.paths import Path
from betatrail.stream.kernels import fold as loop
from betatrail.stream.observations import Floats

COVERAGE_LIMITS = [0.3, 1.01]


def learning_curves(canvas: Canvas, path: Path, summary: Mapping[str, Any]) -> Iterator[Spec]:
    cards, model, naive = path.scorecards, path.fold.model, f"naive: {summary['naive']}"
    x = canvas.across(path.curve_times, cards[:, loop.STEP])

    def mean(total: int, count: int = loop.FORECASTS) -> Floats:
        return cards[:, total] / np.where(cards[:, count] > 0, cards[:, count], np.nan)

    def told(style: str, *names: str) -> str:
        spans = (span for span in summary["forecasts"] if span["span"] in ("overall", "lately"))
        return ", ".join(
            f"{' / '.join(format(span[name], style) for name in names)} {span['span']}"
            for span in spans
            if np.isfinite(span[names[0]])
        )

    def chart(title: str, subtitle: str, curves: Mapping[str, Floats]) -> Iterator[Spec]:
        if limits := padded_range(np.concatenate([y[len(y) // 20 :] for y in curves.values()])):
            lines = {name: (x, y) for name, y in curves.items()}
            yield canvas.lines(title, subtitle, lines, limits, [ORANGE, BLUE][-len(lines) :])

    if model.has_labels:
        hits = {naive: mean(loop.HITS_LAST), "model": mean(loop.HITS)}
        yield from chart("Right forecasts so far", told(".1%", "accuracy"), hits)
    else:
        rival = loop.SQUARED_ERROR_LAST if summary["naive"] == "last value" else loop.SQUARED_ERROR_MEAN
        errors = {naive: np.sqrt(mean(rival)), "model": np.sqrt(mean(loop.SQUARED_ERROR))}
        yield from chart("Forecast error so far", f"Root mean square · skill {told('+.2%', 'skill')}", errors)
    scores = {"model": mean(loop.SCORE_SUM, loop.SCORES)}
    yield from chart("Mean log score so far", f"Higher is better · {told('.4g', 'log_score')}", scores)

    if model.kind != "binary" and len(cards) and cards[-1, loop.INTERVALS]:
        levels = sorted((level, loop.COVERED + place) for place, level in enumerate(loop.LEVELS))
        covered = {f"{level:.0%} interval": (x, mean(total, loop.INTERVALS)) for level, total in levels}
        dotted = {"color": GREY, "strokeDash": [2, 3]}
        aims = layer("rule", table({"y": loop.LEVELS}), dotted, y=amount("y", COVERAGE_LIMITS))
        held = told(".1%", "cover_50", "cover_95", "cover_99").replace(", ", " · ")
        yield canvas.lines(
            "Coverage so far", held, covered, COVERAGE_LIMITS, [GREEN, BLUE, INK], [aims], format=".0%"
        )
