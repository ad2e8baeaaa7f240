import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(served):
    # Real names, so that requests get past the 404 and into the queries.
    (served.folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "m"\n'
        '[[operations]]\ninclude-method = "POST"\nparameters = {"path.name" = "plain"}\n'
    )
    words = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{served.daemon.url}/openapi.json"),
        *("--header", f"Authorization: {served.daemon.http.headers['Authorization']}"),
        *("--checks", "not_a_server_error", "--max-examples", "60", "--seed", "1", "--request-timeout", "60"),
        *("--exclude-path", "/api/models/{name}/events"),  # it never ends
    ]
    result = subprocess.run(words, cwd=served.folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Traceback" not in served.daemon.log.read_text()
