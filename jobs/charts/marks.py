"""The look that all charts share, and the choice of what to draw of a long series."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betatrail.stream.observations import Floats, Ints

Spec = dict[str, Any]

BLUE, ORANGE, GREEN, RED, GREY, INK = ("#1f5fa8", "#d9730d", "#2a8a63", "#b83b4b", "#8a939e", "#1c2430")
BUCKETS = 400
THEME: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "aria": False,
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "color": INK,
        "fontSize": 14,
        "subtitleColor": "#5b6572",
        "subtitlePadding": 5,
        "offset": 10,
    },
    "axis": {
        **{"gridColor": "#eceff3", "domainColor": "#c9cfd6", "tickColor": "#c9cfd6"},
        **{
            "labelColor": "#5b6572",
            "labelFontSize": 11,
            "titleColor": "#5b6572",
            "titleFontWeight": "normal",
        },
    },
    "axisX": {"grid": False, "tickCount": 7},
    "axisY": {"domain": False, "ticks": False, "tickCount": 5, "labelPadding": 6, "minExtent": 44},
    "legend": {
        "orient": "bottom",
        "title": None,
        "labelFontSize": 11,
        "symbolType": "stroke",
        "symbolOpacity": 1,
        "symbolStrokeWidth": 3,
        "offset": 8,
        "columns": 5,
    },
    "line": {"strokeWidth": 1.5, "strokeJoin": "round"},
}


def extremes(series: Sequence[Floats], buckets: int = BUCKETS) -> Ints:
    """The rows to draw: the first, the last, and in each bucket each series' least and greatest."""
    count = len(series[0])
    if count <= 2 * buckets:
        return np.arange(count)
    size = -(-count // buckets)
    chosen = [np.array([0, count - 1])]
    for values in series:
        table = np.append(values, np.full(-count % size, np.nan)).reshape(-1, size)
        for signed in (table, -table):
            chosen.append(np.nan_to_num(signed, nan=np.inf).argmin(axis=1) + size * np.arange(len(table)))
    return np.unique(np.concatenate(chosen))


def settled_range(estimate: Floats, low: Floats, high: Floats) -> list[float] | None:
    """Limits that hold every estimate from when the band first narrows to four times its usual
    width, so that the wild first ones leave the picture and do not flatten it."""
    widths, shown = high - low, estimate
    if np.isfinite(widths).any() and (usual := np.nanmedian(widths)) > 0:
        is_narrow = widths <= 2 * usual
        shown = np.concatenate([estimate[np.argmax(widths <= 4 * usual) :], low[is_narrow], high[is_narrow]])
    return padded_range(shown)


def padded_range(values: Floats) -> list[float] | None:
    if not len(finite := values[np.isfinite(values)]):
        return None
    margin = float(np.ptp(finite)) * 0.05 or abs(float(finite[0])) * 0.05 or 1.0
    return [float(finite.min()) - margin, float(finite.max()) + margin]


def with_margin(value: float, margin: float) -> str:
    """With as many digits as the margin leaves meaningful."""
    digits = 2 + int(np.floor(np.log10(abs(value))) - np.floor(np.log10(margin))) if value and margin else 6
    return f"{value:,.{min(max(digits, 2), 9)}g} ± {margin:.2g}"


def table(columns: Mapping[str, Any], rows: Any = slice(None), **constants: Any) -> list[dict[str, Any]]:
    lists = [np.asarray(values)[rows].tolist() for values in columns.values()]
    return [dict(zip(columns, row, strict=True), **constants) for row in zip(*lists, strict=True)]


def amount(field: str, limits: list[float] | None = None, **more: Any) -> Spec:
    scale = {"domain": limits, "nice": False} if limits else {}
    return {"field": field, "type": "quantitative", "title": None, "scale": {"zero": False, **scale}, **more}


def layer(mark: str, data: list[dict[str, Any]], style: Spec, **encoding: Any) -> Spec:
    return {"data": {"values": data}, "mark": {"type": mark, "clip": True, **style}, "encoding": encoding}


def legend(colours: Mapping[str, str] | Sequence[str]) -> Spec:
    if isinstance(colours, Mapping):
        scale: Spec = {"range": list(colours.values())}
    else:
        scale = {"scheme": "tableau20" if len(colours) > 10 else "tableau10"}
    return {"field": "name", "type": "nominal", "scale": {"domain": list(colours), **scale}}


def panel(title: str, subtitle: str, *layers: Spec) -> Spec:
    return {
        "title": {"text": title, "subtitle": subtitle},
        "layer": [each for each in layers if each["data"]["values"]],
    }
