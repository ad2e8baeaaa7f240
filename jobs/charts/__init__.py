"""Charts as Vega-Lite specs. `betatrail plot` and the dashboard draw the same ones."""

from functools import cache
from html import escape
from pathlib import Path

from betatrail.jobs.charts.canvas import Canvas
from betatrail.jobs.charts.layouts import across_keys, of_key
from betatrail.jobs.charts.marks import THEME, Spec
from betatrail.storage import Store
from betatrail.storage.paths import detail_of, path_of
from betatrail.storage.recall import Recall
from betatrail.stream.errors import InputError, NotFoundError
from betatrail.stream.times import EARLIEST, LATEST, Moment
from betatrail.stream.writers import to_json

MOST_KEYS = 20
FORMATS = (".png", ".svg", ".html")


def panels(
    store: Store,
    model: str,
    key: str | None = None,
    known_at: Moment | None = None,
    by_step: bool = False,
    overlay: Moment | None = None,
    span: tuple[int, int] = (EARLIEST, LATEST),
) -> list[Spec]:
    """One key in full, or several side by side. `overlay` adds what was believed at that time."""
    with store.scope(model, known_at) as scope:
        recall, keys = Recall(scope), scope.keys(key)
        if len(keys) > MOST_KEYS:
            raise InputError(f"{model} has {len(keys):,} keys, and a chart can show {MOST_KEYS}. Name one.")
        found = (path_of(recall, name, number, span, len(keys)) for name, number in keys.items())
        if not (paths := list(filter(None, found))):
            when = "yet" if span == (EARLIEST, LATEST) else "in that span"
            raise NotFoundError(f"{model} has learned nothing {when}. `betatrail status` shows its stream.")
        canvas, [path, *others] = Canvas(by_step, scope.precision), paths
        detail = None if others else detail_of(recall, path)
    earlier = None
    if detail and overlay is not None:
        with store.scope(model, overlay) as scope:
            earlier = path_of(Recall(scope), path.key, scope.keys(path.key)[path.key], span)
    charts = of_key(canvas, path, detail, earlier) if detail else across_keys(canvas, paths)
    return [chart for chart in charts if chart["layer"]]


def save(specs: list[Spec], title: str, target: Path) -> None:
    import vl_convert

    sheet = {
        "title": {"text": title, "fontSize": 20, "offset": 18},
        "concat": [{**spec, "width": 520, "height": 190} for spec in specs],
        "columns": 2,
        "spacing": 34,
        "padding": 22,
        "resolve": {"scale": {"color": "independent"}, "legend": {"color": "independent"}},
        "config": THEME,
    }
    text = to_json(sheet).decode()
    match target.suffix.lower():
        case ".png":
            target.write_bytes(vl_convert.vegalite_to_png(text, scale=1.5))
        case ".svg":
            target.write_text(vl_convert.vegalite_to_svg(text), "utf-8")
        case _:
            inert = text.replace("<", "\\u003c")  # so that no key can close the script
            head = f'<!doctype html><meta charset="utf-8"><title>{escape(title)}</title>'
            draw = f'vegaEmbed("main", {inert}, {{actions: false}})'
            target.write_text(
                f"{head}<main></main><script>{vega_script()}</script><script>{draw}</script>", "utf-8"
            )


@cache
def vega_script() -> str:
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
