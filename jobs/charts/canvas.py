"""Lines, bands and rules over time or over steps."""

from collections.abc import Mapping, Sequence
from typing import Any

from betatrail.jobs.charts.marks import BUCKETS, Spec, amount, extremes, layer, legend, panel, table
from betatrail.storage.paths import Path
from betatrail.stream.observations import Floats
from betatrail.stream.times import Precision

Limits = list[float] | None
Line = tuple[Floats, Floats]


class Canvas:
    def __init__(self, by_step: bool, precision: Precision) -> None:
        self.by_step = by_step
        self.x: Spec = {"field": "x", "type": "temporal", "title": None, "scale": {"type": "utc"}}
        clock = "" if precision == Precision.DATE else " %H:%M:%S"
        at = {"field": "x", "type": "temporal", "format": f"%Y-%m-%d{clock}", "formatType": "utc"}
        if by_step:
            self.x, at = amount("x", axis={"title": "step"}), amount("x")
        self.tip = [at | {"title": "at"}, amount("y", title="value", format=".6~g")]

    def across(self, times: Floats, steps: Floats) -> Floats:
        return steps if self.by_step else times / 1000

    def along(self, path: Path) -> Floats:
        return self.across(path.column("time"), path.column("step"))

    def line(self, x: Floats, y: Floats, limits: Limits, **style: Any) -> Spec:
        data = table({"x": x, "y": y}, extremes([y]))
        return layer("line", data, style, x=self.x, y=amount("y", limits), tooltip=self.tip)

    def band(
        self, x: Floats, low: Floats, high: Floats, limits: Limits, colour: str | Spec, name: str = ""
    ) -> Spec:
        """`colour` is one, or a legend in which to look `name` up."""
        data = table({"x": x, "lo": low, "hi": high}, extremes([low, high], BUCKETS // 2), name=name)
        paint = {"value": colour} if isinstance(colour, str) else colour
        axes = {"x": self.x, "y": amount("lo", limits), "y2": {"field": "hi"}}
        return layer("area", data, {"opacity": 0.17}, color=paint, **axes)

    def rules(self, path: Path, times: Sequence[int], colour: str) -> Spec:
        """At the path's first row from each of these times on, if they lie within it."""
        moments = path.column("time")
        rows = moments.searchsorted([time for time in times if moments[0] <= time <= moments[-1]])
        return layer(
            "rule", table({"x": self.along(path)}, rows), {"color": colour, "opacity": 0.45}, x=self.x
        )

    def lines(
        self,
        title: str,
        subtitle: str,
        lines: Mapping[str, Line],
        limits: Limits,
        colours: Sequence[str] = (),
        under: Sequence[Spec] = (),
        **axis: Any,
    ) -> Spec:
        """A panel of named lines, with a legend."""
        buckets, data = max(BUCKETS * 2 // max(len(lines), 2), 120), []
        for name, (x, y) in lines.items():
            data += table({"x": x, "y": y}, extremes([y], buckets), name=name)
        colour = legend(dict(zip(lines, colours, strict=True)) if colours else list(lines))
        encoding = {
            "y": amount("y", limits, axis=axis),
            "color": colour,
            "tooltip": [{"field": "name"}, *self.tip],
        }
        return panel(title, subtitle, *under, layer("line", data, {}, x=self.x, **encoding))
