import os
from pathlib import Path
from uuid import uuid4

import pytest
import sqlalchemy as sa
from hypothesis import settings

from support.project import Project
from support.services import need

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of real prices, NIST problems and exports, which the project may not ship."""
    folder = os.environ.get("BETATRAIL_REFERENCE_DATA")
    if not folder:
        pytest.skip("BETATRAIL_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def new_postgres():
    """Makes empty databases on the server that BETATRAIL_TEST_POSTGRES names."""
    url = sa.make_url(need(os.environ.get("BETATRAIL_TEST_POSTGRES"), "BETATRAIL_TEST_POSTGRES is not set"))
    server, names = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool), []

    def create():
        names.append(f"betatrail_{uuid4().hex}")
        with server.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {names[-1]}")
        return url.set(database=names[-1]).render_as_string(hide_password=False)

    yield create
    with server.connect() as connection:
        for name in names:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def new_store(request):
    return request.getfixturevalue("new_postgres") if request.param == "postgres" else lambda: "betatrail.db"


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture
def each_project(tmp_path, new_store):
    """A project on each kind of database."""
    with Project(tmp_path, new_store()) as made:
        yield made
