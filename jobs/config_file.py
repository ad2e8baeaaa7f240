"""config.yaml as written. Queries need no more of it than this, and so start fast."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from betatrail.stream.errors import InputError, suggest

SECTIONS = ("store", "listen", "hosts", "streams", "models", "alerts")
LARGEST_CONFIG = 4 << 20  # bytes


class _Constructor(SafeConstructor):
    def construct_int_or_code(self, node: Any) -> Any:
        """007 names a key or a category, and is not 7."""
        is_padded = len(node.value) > 1 and node.value.isdecimal() and node.value.startswith("0")
        return node.value if is_padded else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_int_or_code)


def parse_yaml(text: str | bytes, name: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        return reader.load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        # The place, but not the line itself, which might hold a secret.
        mark = getattr(error, "problem_mark", None)
        cause = str(getattr(error, "problem", None) or error).split(" with value")[0].splitlines()[0]
        if "\\t" in cause:
            cause = "indent with spaces, not tabs"
        if hasattr(error, "encoding"):
            cause += ". Save the file as UTF-8"
        elif "\xa0".encode() in (text.encode() if isinstance(text, str) else text):
            cause += ". The text has no-break spaces, which YAML takes for letters: retype them as spaces"
        raise InputError(f"{name}{f', line {mark.line + 1}' if mark else ''}: {cause}.") from None


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.resolve().parent
        if not path.is_file():
            raise InputError(
                f"There is no {path}. Write one with `betatrail init`, or name yours with --config."
            )
        if path.stat().st_size > LARGEST_CONFIG:
            raise InputError(f"{path} is over {LARGEST_CONFIG >> 20} MB, which is too large for a config.")
        self.written = parse_yaml(path.read_bytes(), str(path)) or {}
        if not isinstance(self.written, dict):
            raise InputError(f"{path} must be a mapping, with the sections {', '.join(SECTIONS)}.")
        for name in self.written.keys() - SECTIONS:
            raise InputError(f"{path}: unknown setting {name!r}. {suggest(str(name), SECTIONS)}")

    @property
    def store(self) -> str | Path:
        """A URL, or a path, which starts at the config's folder."""
        location = self.written.get("store") or "betatrail.db"
        if not isinstance(location, str):
            raise InputError(f"{self.path}: store must be a path or a database URL.")
        location = location.removeprefix("sqlite:///")
        return location if "://" in location else self.folder / Path(location).expanduser()

    def section(self, name: str) -> Mapping[str, Any]:
        if not isinstance(entries := self.written.get(name) or {}, dict):
            raise InputError(f"{self.path}: {name} must be a mapping from names to settings.")
        return {str(key): entry for key, entry in entries.items()}

    def model_text(self, name: str) -> str:
        """One model's settings, in a form that can be stored and compared."""
        return json.dumps(self.section("models").get(name), default=str, skipkeys=True)
