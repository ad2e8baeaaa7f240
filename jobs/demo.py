"""The whole service on the bundled prices, with no network."""

import random
import shutil
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

from ruamel.yaml import YAML

from betatrail.jobs import sample
from betatrail.stream.errors import InputError

MARK = ".betatrail-demo"
ROWS_AT_START = 500  # when serving; the rest arrive as you watch
PACE = 0.5  # seconds between prices
CLICK_RATES = {"simulated A": 0.10, "simulated B": 0.13}


def lay_out(folder: Path, listen: str | None = None) -> Path:
    """Write the demo's folder afresh, and return its config. With `listen`, it is to be served."""
    if folder.exists() and any(folder.iterdir()) and not (folder / MARK).exists():
        raise InputError(f"{folder} holds other files. Name an empty folder with --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARK).touch()
    store = folder / "betatrail.db"
    if store.exists():
        from betatrail.storage.sqlite import SQLite

        with SQLite(store).daemon_lock():  # never from under a demo that is running
            for suffix in ("", "-wal", "-shm"):
                Path(f"{store}{suffix}").unlink(missing_ok=True)
    shutil.copyfile(sample.PRICES, folder / "prices.csv")
    yaml = YAML()
    config = yaml.load(sample.FOLDER / "demo.yaml")
    if listen:
        config["listen"] = listen
        config["streams"]["simulated_ab"] = {
            "source": "file",
            "path": "simulated_ab.csv",
            "time": "time",
            "key": "arm",
        }
        config["models"]["simulated_click_rate"] = {
            "stream": "simulated_ab",
            "learner": "bernoulli",
            "target": "click",
        }
        (folder / "prices.csv").write_text("".join(_price_lines()[: 1 + ROWS_AT_START]))
        (folder / "simulated_ab.csv").write_text("time,arm,click\n")
    yaml.dump(config, folder / "config.yaml")
    return folder / "config.yaml"


def feed(folder: Path, stop: Event) -> None:
    """Append the remaining prices, and made-up clicks, to the files that the daemon follows."""
    prices = iter(_price_lines()[1 + ROWS_AT_START :])
    while not stop.wait(PACE):
        with (folder / "prices.csv").open("a") as file:
            file.write(next(prices, ""))
        with (folder / "simulated_ab.csv").open("a") as file:
            for arm in random.choices(list(CLICK_RATES), k=20):
                click = int(random.random() < CLICK_RATES[arm])
                file.write(f"{datetime.now(UTC).isoformat()},{arm},{click}\n")


def _price_lines() -> list[str]:
    return sample.PRICES.read_text().splitlines(keepends=True)
