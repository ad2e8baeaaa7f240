"""Commands that learn from files, and one that takes rows back."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from betatrail.jobs.cli import options, reports
from betatrail.stream.errors import InputError

if TYPE_CHECKING:
    from betatrail.jobs.report import Report


@click.command()
@click.argument("stream")
@click.argument("file")
@click.option(
    "--replace", is_flag=True, help="Also retract the stored rows that the file lacks, within its span."
)
@click.option(
    "--speed", metavar="PACE", help="Play it: rows a second (50), or data time a second (30d, 60x)."
)
@click.option("--as-key", metavar="KEY", help="The key of all rows, for a file without that column.")
@options.config
def ingest(
    stream: str, file: str, replace: bool, speed: str | None, as_key: str | None, config: Path
) -> None:
    """Store a file's rows and learn them. FILE may be - for standard input.

    Rows that came before add nothing; with `id` on the stream, changed ones are corrections.
    """
    from betatrail.jobs import ingest as job
    from betatrail.jobs.sync import synced

    options.start_logging()
    with synced(config) as advancer:
        _tell(stream, job.ingest(advancer, stream, file, replace, speed, as_key))


@click.command()
@click.argument("stream")
@options.keys
@options.start
@options.end
@click.option("--id", "ids", multiple=True, help="Only the row with this id; may be repeated.")
@options.config
def retract(
    stream: str, keys: tuple[str, ...], start: str | None, end: str | None, ids: tuple[str, ...], config: Path
) -> None:
    """Take stored rows out of every model. --known-at still sees them.

    \b
    betatrail retract clicks --key A --from 2026-03-03T09:00 --to 2026-03-03T09:15
    """
    from betatrail.jobs.sync import synced
    from betatrail.storage.history import Selection
    from betatrail.stream.sources.base import Delivery, Retraction

    options.start_logging()
    if not (keys or start or end or ids):
        raise InputError("Choose the rows with --from, --to, --key or --id.")
    chosen = Retraction(*Selection(start=start, end=end).span, keys, ids)
    with synced(config) as advancer:
        advancer.config.stream(stream)
        _tell(stream, advancer.advance(stream, Delivery(retraction=chosen)))


def _tell(stream: str, report: "Report") -> None:
    click.echo(f"{stream}: {report}.")
    report.log_warnings(stream)
    if report.problems:
        raise SystemExit(1)


SETTINGS = {
    "--target": ("EXPR", "What to forecast."),
    "--learner": ("NAME", "rls (the default), normal, bernoulli, categorical, poisson, hypotheses or river."),
    "--half-life": ("LENGTH", "Forget: steps, or a span such as 30d. With 20,120,1000 the data choose."),
    "--window": ("LENGTH", "Remember only this much; likewise."),
    "--noise": ("KIND", "adaptive (the default), constant or none."),
    "--weight": ("EXPR", "Each row's weight."),
    "--exposure": ("EXPR", 'For poisson, such as elapsed("1d").'),
    "--record-every": ("N", "Write only every Nth step."),
    "--prior": ("YAML", "Such as '{alpha: 1, beta: 99}'."),
    "--hypotheses": ("YAML", "The table, as in the config."),
    "--pipeline": ("YAML", "River's steps, as in the config."),
    "--members": ("YAML", "For average: a mapping from names to models' settings."),
    "--time": ("COLUMN", "The time column, if it is not found by itself."),
    "--key": ("COLUMN", "Learn separately for each value of this column."),
    "--id": ("COLUMN", "Of the rows that share an id, the last counts."),
    "--timezone": ("ZONE", "Of times that name none.  [default: UTC]"),
    "--date-format": ("FORMAT", "Such as %d/%m/%Y."),
    "--decimal": ("MARK", "The decimal mark: . or ,"),
    "--separator": ("MARK", "Between fields."),
    "--encoding": ("NAME", "Such as cp1252."),
    "--sheet": ("NAME", "Of a workbook."),
}


def _settings(command: Callable[..., None]) -> Callable[..., None]:
    for flag, (metavar, purpose) in reversed(SETTINGS.items()):
        command = click.option(flag, metavar=metavar, help=purpose)(command)
    return command


def _as_config(flags: dict[str, Any], features: tuple[str, ...], has_intercept: bool) -> dict[str, Any]:
    from betatrail.jobs.config_file import parse_yaml

    settings = {name: value for name, value in flags.items() if value is not None}
    for name in settings.keys() & {"prior", "hypotheses", "pipeline", "members"}:
        settings[name] = parse_yaml(settings[name], f"--{name}")
    for name in settings.keys() & {"half_life", "window"}:
        settings[name] = [length.strip() for length in settings[name].strip("[]").split(",")]
    matches = (re.fullmatch(r"\s*(?:(\w+)\s*=(?!=))?(.*)", feature, re.DOTALL) for feature in features)
    named = {found[1] or found[2].strip(): found[2] for found in matches if found}
    if len(named) < len(features):
        raise InputError("Two features have one name.")
    return settings | ({"features": named} if named else {}) | ({} if has_intercept else {"intercept": False})


@click.command()
@click.argument("file", required=False)
@click.option("--stream", metavar="NAME", help="Read this stream's stored rows in place of FILE.")
@click.option(
    "--feature", "features", multiple=True, metavar="[NAME=]EXPR", help="A feature; may be repeated."
)
@click.option(
    "--intercept/--no-intercept", default=True, help="Whether rls fits an intercept.  [default: it does]"
)
@_settings
@click.option(
    "--join",
    "joins",
    multiple=True,
    metavar="PREFIX=FILE",
    help="Add PREFIX_column from another file, by time.",
)
@click.option(
    "--out",
    type=click.Path(),
    help="Write the trajectory to a .csv, .json or .parquet file; - prints only the CSV.",
)
@click.option("--only", metavar="KEY", help="Summarise this key in full.")
@options.tests
@options.level
@options.full
@options.formats("json")
@click.option(
    "--workers", type=click.IntRange(1, 1024), metavar="N", help="Spread the work over a local Dask cluster."
)
@click.option("--scheduler", metavar="ADDRESS", help="Spread it over an existing Dask cluster.")
@options.config
def replay(
    file: str | None,
    stream: str | None,
    features: tuple[str, ...],
    intercept: bool,
    joins: tuple[str, ...],
    out: str | None,
    only: str | None,
    tests: tuple[str, ...],
    level: float,
    full: bool,
    style: str | None,
    workers: int | None,
    scheduler: str | None,
    config: Path,
    **flags: Any,
) -> None:
    """Learn from a file with no store, and print the summary.

    \b
    betatrail replay prices.csv --target close --feature 'slope=lag(close)'
    betatrail replay clicks.csv --learner bernoulli --target click --key variant
    """
    from betatrail.jobs import cluster, replays
    from betatrail.jobs.replay_inputs import file_rows, stored_rows

    options.start_logging()
    if (file is None) == (stream is None):
        raise InputError("Give a FILE, or --stream NAME.")
    fold, layout = replays.split_settings(_as_config(flags, features, intercept))
    partners = options.named_values(joins, "--join")
    if stream and (partners or layout.model_fields_set):
        raise InputError("A stored stream has its own time, key, id and joins: leave those flags out.")
    target = Path(out) if out else None
    if file and target and target.is_file() and Path(file).exists() and target.samefile(file):
        raise InputError("--out would overwrite the input.")

    with ExitStack() as stack:
        if workers or scheduler:
            client = stack.enter_context(cluster.connect(workers, scheduler))
            is_to_folder = out is None or out.endswith("/") or Path(out).is_dir()
            if (
                file
                and is_to_folder
                and not (partners or only or tests)
                and (parts := cluster.partitions(file, layout))
            ):
                return options.show(
                    cluster.replay_partitions(client, parts, fold, layout, target), style, reports.summary
                )
            fold = cluster.spread(fold, client)
        out_format = options.format_of(target, None, "csv")
        source = stored_rows(config, stream, fold) if stream else file_rows(file, layout, fold, partners)
        run = replays.Replay(
            fold, stack.enter_context(source), 0 if out == "-" else None if full else replays.KEPT_ROWS
        )
        if target:
            options.write(run.listing(then=run.conclude), out_format, target)
        else:
            deque(run.learn(), maxlen=0)
            run.conclude()
        if out != "-":
            options.show(run.summary(only, tests, level), style, reports.summary)


COMMANDS = (ingest, retract, replay)
