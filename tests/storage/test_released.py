"""A store that a release wrote opens whole in every later one, and goes on learning."""

import json
import lzma
from pathlib import Path

import pytest

from support.models import sample_rows
from support.release_store import RELEASED, answers


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_released_store(project, release):
    notes = json.loads((RELEASED / f"{release}.json").read_text())
    Path(project.location).write_bytes(lzma.decompress((RELEASED / f"{release}.db.xz").read_bytes()))
    assert not project.configure(**notes["config"]).run("sync").stderr  # nothing is rebuilt
    assert answers(project, notes["known_at"]) == notes["answers"]
    project.run("verify")
    more = sample_rows(1200, keys="a")[1150:].rename_axis("n").reset_index()
    assert project.ingest("s", more).stdout == "s: 50 accepted.\n"
    project.run("verify")
