"""The docs name everything, and their examples run."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from pydantic import BaseModel

from betatrail.jobs.alerts.rules import Alert
from betatrail.jobs.cli import main
from betatrail.jobs.config import Config
from betatrail.jobs.config_file import SECTIONS, ConfigFile, parse_yaml
from betatrail.jobs.web.app import build_app
from betatrail.storage import schema
from betatrail.stream.expressions import FUNCTIONS
from betatrail.stream.learners import LEARNERS
from betatrail.stream.sources.settings import SOURCES
from support.services import need

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(*names):
    return "\n".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def missing(names, text):
    """Those that stand in no inline code."""
    quoted = " ".join(re.findall(r"(?<!`)`([^`\n]+)`", text))
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", quoted)]


def setting_names(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield name
            yield from setting_names(field.annotation)
    for inner in get_args(kind):
        yield from setting_names(inner)


def test_every_command_and_flag_is_in_the_reference():
    commands = main.commands.values()
    flags = {
        flag
        for c in commands
        for p in c.params
        for flag in p.opts + p.secondary_opts
        if flag.startswith("--")
    }
    assert (
        missing([*flags, *(f"betatrail {name}" for name in main.commands)], page("commands", "files")) == []
    )


def test_every_setting_is_in_the_reference():
    kinds = [Alert, *LEARNERS.values(), *SOURCES.values()]
    names = {*SECTIONS, *FUNCTIONS, *SOURCES, *(name for kind in kinds for name in setting_names(kind))}
    assert missing(names, page("config", "learners", "sources", "alerts")) == []
    assert set(LEARNERS) == set(re.findall(r"^## (\w+)$", page("learners"), re.MULTILINE))


def test_every_route_and_table_is_in_the_reference():
    paths = build_app(SimpleNamespace(store=None), bool).openapi()["paths"]
    parameters = {
        p["name"]
        for methods in paths.values()
        for route in methods.values()
        for p in route.get("parameters", [])
    }
    assert missing([*paths, *parameters], page("http")) == []
    assert missing(schema.metadata.tables, page("storage")) == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", path.read_text()):
        found = path.parent / target if target else path
        assert found.exists()
        headings = re.findall(r"^#+ (.*)$", found.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_example_configs_are_valid(project):
    assert len(Config(ConfigFile(ROOT / "docs/examples/dax_members.yaml")).streams["members"].symbols) == 40
    project.config.write_text(
        blocks(page("config"), "yaml")[0].split("alerts:")[0] + blocks(page("alerts"), "yaml")[0]
    )
    assert len(Config(ConfigFile(project.config)).alerts) == 3
    models = parse_yaml("".join(blocks(page("learners"), "yaml")), "learners.md")
    project.configure(streams={"s": {"source": "push"}}, models=models)
    assert {model.name for model in Config(ConfigFile(project.config)).models.values()} == set(LEARNERS)


def test_the_python_examples_run(capsys):
    exec("\n".join(blocks(page("python") + (ROOT / "README.md").read_text(), "python")), {})
    assert "Dickey-Fuller" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "expected"),
    [
        ("analyst", ["betas SMI: abs(diff(beta)) > 0.1", "1 corrected"]),
        ("data-scientist", ['"duplicate":2000', "SMI is best", "logistic is best"]),
        ("student", ["0.6666667", "R²: 0.999", "1439.4", "undecided; forgetful leads"]),
    ],
)
def test_the_guides_run_and_show_what_they_say(tmp_path, guide, expected):
    need(shutil.which("bash") and shutil.which("curl"), "the guides need bash and curl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + "".join(blocks(page(guide), "sh"))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NO_PROXY": "*",
    }
    words = ["bash", "-e", "-c", script.replace(":8750", f":{port}")]
    result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert [text for text in expected if text not in result.stdout] == [], result.stdout
