"""Commands that set up and run the service."""

import logging
import shlex
from pathlib import Path
from threading import Event, Thread

import click

from betatrail.jobs import sample
from betatrail.jobs.cli import options, queries
from betatrail.stream.errors import BetatrailError, InputError


@click.command()
@click.option(
    "--serve", is_flag=True, help="Keep running, with a dashboard and prices that arrive as you watch."
)
@click.option("--listen", default="127.0.0.1:8750", show_default=True, help="Where --serve listens.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="betatrail-demo",
    show_default=True,
    help="For its files.",
)
@click.pass_context
def demo(context: click.Context, serve: bool, listen: str, folder: Path) -> None:
    """Run the whole service offline, on seven years of real index prices."""
    from betatrail.jobs.daemon import Daemon
    from betatrail.jobs.demo import feed, lay_out

    options.start_logging(logging.WARNING)
    click.echo(
        "Learning the sample. The first run also compiles the learners, which takes a moment.", err=True
    )
    daemon = Daemon(config := lay_out(folder, listen if serve else None))
    if serve:
        Thread(target=feed, args=(folder, stop := Event()), daemon=True).start()
        daemon.run(lambda url: click.echo(f"Open {url} to watch. Ctrl-C stops it."))
        return stop.set()
    if not daemon.run_once():
        raise BetatrailError("The demo did not finish.")
    for model in daemon.config.models:
        context.invoke(queries.summary, model=model, key=None, config=config)
        click.echo(f"\n{'-' * 100}\n")
    context.invoke(queries.plot, model="dax_levels", key=None, out=folder / "dax_levels.png", config=config)
    click.echo(
        f"Try next:\n  cd {shlex.quote(str(folder))}\n"
        "  betatrail history smi_beta --every 250      the beta as experience grew\n"
        "  betatrail predict dax_levels                tomorrow's DAX, with an interval\n"
        "  betatrail demo --serve                      watch it learn in a browser\n"
        "To go live, in a new folder:\n  betatrail init && betatrail run"
    )


@click.command()
@click.option("--sample", "is_offline", is_flag=True, help="Read the bundled prices, not Yahoo.")
@options.config
def init(is_offline: bool, config: Path) -> None:
    """Write a starting config, which tracks the DAX."""
    copies = {config: sample.FOLDER / ("demo.yaml" if is_offline else "starter.yaml")}
    copies |= {config.with_name("prices.csv"): sample.PRICES} if is_offline else {}
    for path in filter(Path.exists, copies):
        raise InputError(f"{path} exists, and was left as it is. Start in another folder.")
    for path, original in copies.items():
        path.write_bytes(original.read_bytes())
    click.echo(f"Wrote {' and '.join(map(str, copies))}. Next: `betatrail run`.", err=True)


@click.command()
@click.option("--once", is_flag=True, help="Pull, learn and exit; non-zero if a pull failed.")
@click.option("--verbose", is_flag=True, help="Log the traces of unexpected errors.")
@options.config
def run(once: bool, verbose: bool, config: Path) -> None:
    """Run the daemon: pull on schedule, learn, alert, and serve the API and the dashboard.

    SIGTERM and Ctrl-C stop it cleanly. SIGHUP reads the config again.
    """
    from betatrail.jobs.daemon import Daemon

    options.start_logging(logging.DEBUG if verbose else logging.INFO, stamped=True)
    if not once:
        Daemon(config).run()
    elif not Daemon(config).run_once():
        raise BetatrailError(
            "Not everything could be pulled and learned. `betatrail status` has the details."
        )


COMMANDS = (demo, init, run)
