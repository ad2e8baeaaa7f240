import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of real prices, NIST problems and exports, which the project may not ship."""
    folder = os.environ.get("BETATRAIL_REFERENCE_DATA")
    if not folder:
        pytest.skip("BETATRAIL_REFERENCE_DATA is not set")
    return Path(folder).resolve()
