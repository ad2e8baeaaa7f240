"""The command line: a thin front on the jobs and the store's queries."""

import atexit
import gc
import logging
import os
import sys

import click

from betatrail.jobs.cli import learning, queries, service, upkeep
from betatrail.jobs.cli.text import printable
from betatrail.stream.errors import BetatrailError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order that a new user needs them

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BetatrailError as error:
            raise click.ClickException(printable(str(error))) from None
        except BrokenPipeError:  # as after `| head`; Python would complain again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OSError as error:
            raise click.ClickException(
                f"{error.filename or 'Cannot write'}: {error.strerror or error}."
            ) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="betatrail")
def main() -> None:
    """Keep statistical models up to date on live data, and remember all that they ever believed.

    Start with `betatrail demo`.
    """
    atexit.register(gc.freeze)  # at exit nothing is worth collecting
    logging.getLogger("bs4").setLevel(logging.ERROR)  # yfinance has it parse empty pages
    # It warns of each overlap that it skips.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # its messages quote addresses


for _module in (service, learning, queries, upkeep):
    for _command in _module.COMMANDS:
        main.add_command(_command)
