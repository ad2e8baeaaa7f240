"""Run the benchmarks and print their tables: python benchmarks/run.py [SUITE]...

The peers are installed into .venv-peers, which needs python3.12; or name another interpreter that
has them in BETATRAIL_PEERS_PYTHON. Rows that need real prices, or PostgreSQL, appear where
BETATRAIL_REFERENCE_DATA and BETATRAIL_TEST_POSTGRES are set.
"""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import ROOT, Peers

SUITES = ("learning", "files", "storing", "serving", "queries", "growth", "scaling", "quality")


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"There is no suite {unknown.pop()}. Choose from: {', '.join(SUITES)}.")
    sys.path.append(str(ROOT / "tests"))  # for the fake servers
    with Peers() as peers:
        for name in chosen or SUITES:
            suite = import_module(name)
            print(f"\n## {name}\n\n| {' | '.join(suite.COLUMNS)} |\n|{'---|' * len(suite.COLUMNS)}")
            with TemporaryDirectory(dir=ROOT, prefix=".benchmark-") as folder:  # /tmp may be memory
                for row in suite.run(Path(folder), peers):
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
