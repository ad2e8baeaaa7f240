import pytest

from support.models import LEARNERS, LINE, sample_rows
from support.project import Project

TOKEN = "correct horse"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One daemon for a file's tests: a filled stream `s`, and `clicks` to push to."""
    with Project(tmp_path_factory.mktemp("served")) as project:
        project.configure(
            streams={
                "s": {"source": "push", "time": "time", "key": "who"},
                "clicks": {"source": "push", "time": "time", "key": "arm", "id": "id"},
                "plain": {"source": "push"},
            },
            models={
                "m": LINE | {"stream": "s"},
                "flat": {"stream": "s", "target": "y"},
                "colours": LEARNERS["categorical"] | {"stream": "s"},
                "ctr": {"stream": "clicks", "learner": "bernoulli", "target": "click"},
                "count": {"stream": "plain", "target": "y"},
            },
            hosts=["stats.example.org"],
        )
        project.ingest("s", sample_rows(600))
        project.daemon = project.start(env={"BETATRAIL_TOKEN": TOKEN})
        project.daemon.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield project
