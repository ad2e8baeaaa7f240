"""Commands that read the store."""

from pathlib import Path

import click

from betatrail.jobs.cli import options, reports, text
from betatrail.stream.errors import InputError


@click.command()
@click.argument("model")
@options.keys
@options.start
@options.end
@click.option("--every", type=click.IntRange(1, 2**31), default=1, metavar="N", help="Only every Nth step.")
@options.known_at
@click.option("--revisions", is_flag=True, help="List what was restated, when, and how far estimates moved.")
@options.formats(*options.FILE_FORMATS)
@click.option("--out", type=options.path_type, help="Write to a .csv, .json or .parquet file.")
@options.config
def history(
    model: str,
    keys: tuple[str, ...],
    start: str | None,
    end: str | None,
    every: int,
    known_at: str | None,
    revisions: bool,
    style: str | None,
    out: Path | None,
    config: Path,
) -> None:
    """Print a model's trajectory, a row for each observation learned."""
    from betatrail.storage.history import Selection

    style, selection = (options.format_of(out, style, "table"), Selection(keys or None, start, end, every))
    with (
        options.opened(config, model) as store,
        store.listing(model, selection, known_at, revisions) as listing,
    ):
        options.write(listing, style, out)


@click.command()
@click.argument("model")
@options.key
@options.at
@options.known_at
@options.tests
@options.level
@options.full
@options.formats("json")
@options.config
def summary(
    model: str,
    key: str | None,
    at: str | None,
    known_at: str | None,
    tests: tuple[str, ...],
    level: float,
    full: bool,
    style: str | None,
    config: Path,
) -> None:
    """Print a model's fit, its tests, and how well it has forecast.

    With several keys and no --key, print a row for each.
    """
    with options.opened(config, model) as store:
        told = store.summary(model, key, at=at, known_at=known_at, tests=tests, level=level, full=full)
    options.show(told, style, reports.summary)


@click.command()
@click.argument("model")
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@options.key
@options.level
@options.at
@options.known_at
@options.formats("json")
@options.config
def predict(
    model: str,
    values: tuple[str, ...],
    key: str | None,
    level: float,
    at: str | None,
    known_at: str | None,
    style: str | None,
    config: Path,
) -> None:
    """Print the next forecast and its interval.

    Lags are known already. Give the other features by name, or the columns that they read:

        betatrail predict betas beta=-0.02 --key SAP.DE
    """
    given = options.named_values(values, "predict")
    with options.opened(config, model) as store:
        told = store.predict(model, key, values=given, level=level, at=at, known_at=known_at)
    if any(not text.number(row["forecast"]) for row in told):
        options.log.warning("A forecast is empty where the rows so far do not determine it.")
    options.show(
        told,
        style,
        lambda rows: text.table(rows, {name: name for name in rows[0]} | {"level": ("level", "g")}),
    )


@click.command()
@click.argument("models", nargs=-1, required=True)
@options.keys
@click.option("--term", help="The term by which to rank keys.  [default: the last]")
@click.option("--seed", type=click.IntRange(0), help="Makes the Thompson draw repeatable.")
@options.start
@options.at
@options.known_at
@options.formats("json")
@options.config
def compare(
    models: tuple[str, ...],
    keys: tuple[str, ...],
    term: str | None,
    seed: int | None,
    start: str | None,
    at: str | None,
    known_at: str | None,
    style: str | None,
    config: Path,
) -> None:
    """Rank several models on the same rows, or the keys of one model."""
    with options.opened(config, *models) as store:
        told = store.compare(*models, keys=keys, term=term, start=start, at=at, known_at=known_at, seed=seed)
    options.show(told, style, reports.comparison)


@click.command()
@click.argument("model")
@click.option("--out", type=options.path_type, required=True, help="A .png, .svg or .html file.")
@options.key
@options.start
@options.end
@options.known_at
@click.option("--overlay", metavar="TIME", help="Add what was believed at this time.")
@click.option("--by-step", is_flag=True, help="Draw over steps instead of time.")
@options.config
def plot(
    model: str,
    out: Path,
    key: str | None,
    start: str | None,
    end: str | None,
    known_at: str | None,
    overlay: str | None,
    by_step: bool,
    config: Path,
) -> None:
    """Draw a model's coefficients, forecasts and learning curve."""
    from betatrail.jobs import charts
    from betatrail.storage.history import Selection

    if out.suffix.lower() not in charts.FORMATS:
        raise InputError(f"--out must end in {', '.join(charts.FORMATS)}; not {out}.")
    title = ", ".join(filter(None, [model, key, known_at and f"as known at {known_at}"]))
    with options.opened(config, model) as store, options.replacing(out) as draft:
        span = Selection(start=start, end=end).span
        charts.save(charts.panels(store, model, key, known_at, by_step, overlay, span), title, draft)
    click.echo(f"Wrote {out}.", err=True)


@click.command()
@options.formats("json")
@options.config
def status(style: str | None, config: Path) -> None:
    """Print each stream's health, and each model's progress and rows set aside."""
    with options.opened(config) as store:
        options.show(store.status(), style, reports.status)


COMMANDS = (history, summary, predict, compare, plot, status)
