"""What several commands share: options, logging, opening the store and writing results."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from betatrail.jobs.cli import text
from betatrail.stream.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from betatrail.storage import Store
    from betatrail.stream.listing import Listing

log = logging.getLogger("betatrail")
FILE_FORMATS = ("csv", "json", "parquet")


def _only_one(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(given) > 1:
        raise click.BadParameter("give one key here, or none for all.")
    return given[0] if given else None


path_type = click.Path(path_type=Path)
config = click.option(
    "--config", type=path_type, default="config.yaml", show_default=True, help="The config file."
)
key = click.option("--key", multiple=True, callback=_only_one, help="One key, such as a symbol.")
keys = click.option("--key", "keys", multiple=True, help="Only this key; may be repeated.")
at = click.option("--at", metavar="TIME|STEP", help="As of this time in the data, or this step.")
start = click.option("--from", "start", metavar="TIME", help="The earliest time.")
end = click.option("--to", "end", metavar="TIME", help="The latest time; a bare date means its end.")
known_at = click.option("--known-at", metavar="TIME", help="What the store would have said at this time.")
level = click.option("--level", type=float, default=0.95, show_default=True, help="Of the intervals.")
tests = click.option(
    "--test", "tests", multiple=True, metavar="RESTRICTION", help="Test a restriction, such as 'slope = 1'."
)
full = click.option("--full", is_flag=True, help="Use every row for robust errors and CUSUM, however many.")


def formats(*more: str) -> Callable[..., Any]:
    return click.option(
        "--format", "style", type=click.Choice(["table", *more]), help="Of the output.  [default: table]"
    )


class _Printable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return text.printable(super().formatMessage(record))


def start_logging(level: int = logging.INFO, stamped: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(levelname)-7s %(message)s" if stamped else "%(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)


@contextmanager
def opened(path: Path, *models: str) -> Iterator["Store"]:
    """The config's store, for reading. Says so where it lags behind the config."""
    from betatrail.jobs.config_file import ConfigFile
    from betatrail.storage import Store, catalog

    start_logging()
    file = ConfigFile(path)
    with Store(file.store) as store:
        with store.database.reading() as connection:
            stored = catalog.models(connection)
        remedy = "`betatrail sync` learns it from the stored rows."
        for name in file.section("models").keys() & models:
            if name not in stored:
                raise NotFoundError(f"{name} is new in {path}. {remedy}")
            if stored[name].written != file.model_text(name):
                log.warning("%s has changed in %s; this is the stored version. %s", name, path, remedy)
        yield store


def named_values(pairs: tuple[str, ...], flag: str) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}.")
    return {name.strip(): value for name, value in (pair.split("=", 1) for pair in pairs)}


def show(result: Any, style: str | None, as_text: Callable[[Any], str]) -> None:
    if style == "json":
        from betatrail.stream.writers import to_json

        click.echo(to_json(result, indent=True))
    else:
        click.echo(as_text(result))


def format_of(out: Path | None, style: str | None, default: str) -> str:
    """As asked, or else by the file's ending."""
    if out is None or str(out) == "-":
        return style or default
    ending = out.suffix.lower()[1:]
    if ending not in FILE_FORMATS and style not in FILE_FORMATS:
        raise InputError(
            f"--out must end in .csv, .json or .parquet, or be - for standard output; not {out}."
        )
    return style if style in FILE_FORMATS else ending


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A draft that takes the place of `out` only once it is whole."""
    if not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent}.")
    if out.exists() and not out.is_file():  # a device or a pipe
        yield out
        return
    with TemporaryDirectory(dir=out.parent, prefix=".betatrail-") as folder:
        yield (draft := Path(folder) / out.name)
        draft.replace(out)


def write(listing: "Listing", style: str, out: Path | None) -> None:
    from betatrail.stream.writers import WRITERS

    def as_table(listing: "Listing", file: BinaryIO) -> None:
        file.writelines(f"{line}\n".encode() for line in text.listing_lines(listing))

    writer = WRITERS.get(style, as_table)
    if out is not None and str(out) != "-":
        with replacing(out) as draft, draft.open("wb") as file:
            writer(listing, file)
    elif style == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet is not text: give --out FILE.parquet.")
    else:
        writer(listing, sys.stdout.buffer)
        sys.stdout.buffer.flush()
