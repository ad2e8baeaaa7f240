"""Keep a small store of this release, and what it answered. Run from the `tests` folder:

python -m support.release_store
"""

import json
import lzma
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from support.models import LINE, MODELS, sample_rows
from support.project import Project, now

RELEASED = Path(__file__).parents[1] / "storage/released"
NAMES = [
    *("bayesian_half_life", "normal_window_by_clock", "bernoulli_all", "categorical_weighted"),
    *("poisson_window", "waits_all", "hypotheses_half_life_by_clock", "average", "river"),
]


def answers(project, known_at):
    """Each model's last rows, and one as it was known earlier."""
    told = {name: project.json("history", name)[-3:] for name in project.settings["models"]}
    past = project.json("history", "rls", "--known-at", known_at)
    return told | {"past": past[-3:], "revisions": project.json("history", "rls", "--revisions")}


def make(project):
    streams = {"s": {"source": "push", "time": "time", "key": "who", "id": "n"}}
    rows = sample_rows(1150, keys="a" * 15 + "b").round({"x": 3, "y": 3}).rename_axis("n").reset_index()
    project.configure(streams=streams, models={"rls": LINE}).ingest("s", rows)
    known_at = now()
    models = {name: MODELS[name] | {"record_every": 100} for name in NAMES}
    project.configure(models=models | {"rls": LINE | {"window": 50, "record_every": 100}})
    project.ingest("s", rows.drop(index=7).replace({"y": {rows["y"][900]: 1.5}}), "--replace")
    project.run("backup", project.folder / "kept.db")
    config = {name: project.settings[name] for name in ("streams", "models")}
    notes = {"config": config, "known_at": known_at, "answers": answers(project, known_at)}
    name = version("betatrail")
    (RELEASED / f"{name}.db.xz").write_bytes(lzma.compress((project.folder / "kept.db").read_bytes()))
    (RELEASED / f"{name}.json").write_text(json.dumps(notes) + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, Project(Path(folder)) as empty:
        make(empty)
