"""The whole config, checked: every name resolves and every setting is valid."""

import re
from collections.abc import Mapping
from typing import Any

from betatrail.jobs.alerts.rules import Alert
from betatrail.jobs.config_file import ConfigFile
from betatrail.storage.catalog import Join
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.learners import parse_model
from betatrail.stream.sources.settings import Stream, StreamJoin, parse_stream

# A model's name is also its view's, and a part of addresses.
NAME = re.compile(r"(?!bt_|sqlite_|pg_)\w[\w-]*", re.IGNORECASE)
DEFAULT_LISTEN = "127.0.0.1:8750"


class Config:
    def __init__(self, file: ConfigFile) -> None:
        self.file = file
        try:
            self.listen = _address(file.written.get("listen", DEFAULT_LISTEN))
            self.hosts = _hosts(file.written.get("hosts") or [])
            self.streams = {
                name: parse_stream(given, f"streams.{name}") for name, given in self._named("streams")
            }
            self.joins = {name: self._joins(name) for name in list(self.streams)}
            self.models = {
                name: parse_model(self._resolved(name), f"models.{name}") for name, _ in self._named("models")
            }
            self.alerts = {
                name: Alert.parse(given, f"alerts.{name}") for name, given in self._named("alerts")
            }
            for name, alert in self.alerts.items():
                alert.check(f"alerts.{name}", self.models, self.streams)
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from None

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            raise InputError(f"{self.file.path} has no stream {name!r}. {suggest(name, self.streams)}")
        return self.streams[name]

    def companions(self, name: str) -> list[str]:
        """The streams that exist only to fetch the symbols which this one joins."""
        return [join.stream for join in self.joins.get(name, ()) if join.stream.startswith(f"{name}.")]

    def needed(self, name: str) -> frozenset[str]:
        """The stream's own columns that some model reads, also through a join."""
        columns = set()
        for model in self.models.values():
            for column in model.fold([]).columns:
                joins = (join for join in self.joins[model.stream] if column.startswith(f"{join.prefix}_"))
                prefix, source, _ = next(joins, Join("", model.stream, ""))
                if source == name:
                    columns.add(column.removeprefix(f"{prefix}_"))
        return frozenset(columns)

    def _named(self, section: str) -> list[tuple[str, Any]]:
        entries, seen = list(self.file.section(section).items()), set()
        for name, _ in entries:
            if not NAME.fullmatch(name) or len(name.encode()) > 60 or name.lower() in seen:
                raise InputError(
                    f"{section}: {name!r} cannot be a name. Use up to 60 letters, digits, "
                    "_ and -, differing "
                    "from the others in more than case and not starting with bt_, pg_ or sqlite_."
                )
            seen.add(name.lower())
        return entries

    def _joins(self, name: str) -> list[Join]:
        joins = []
        for prefix, partner in self.streams[name].join.items():
            if isinstance(partner, StreamJoin):
                joins.append(
                    Join(
                        prefix,
                        self._stream_name(partner.stream, f"streams.{name}.join.{prefix}"),
                        partner.key,
                    )
                )
            else:
                self.streams[f"{name}.{prefix}"] = self.streams[name].model_copy(
                    update={"symbols": [partner], "join": {}}
                )
                joins.append(Join(prefix, f"{name}.{prefix}", partner))
        return joins

    def _stream_name(self, given: Any, where: str) -> str:
        names = list(self.file.section("streams"))
        if given is None and len(names) == 1:
            return names[0]
        if given is None:
            raise InputError(f"{where}.stream: this setting is required. {suggest('', names)}")
        if str(given) not in names:
            raise InputError(f"{where}.stream: unknown stream {given!r}. {suggest(str(given), names)}")
        return str(given)

    def _resolved(self, name: str, within: tuple[str, ...] = ()) -> Any:
        """A model's settings, with its stream filled in and its members spelled out."""
        models, where = self.file.section("models"), f"models.{name}"
        if not isinstance(given := models[name], Mapping):
            return given
        if not isinstance(listed := given.get("members"), list):
            if "stream" not in given:
                parse_model(given, where)  # a misspelt `stream` is better named than missed
            return {**given, "stream": self._stream_name(given.get("stream"), where)}
        for member in map(str, listed):
            if member not in models:
                raise InputError(f"{where}.members: unknown model {member!r}. {suggest(member, models)}")
            if member in (*within, name):
                raise InputError(f"{where}.members: {member} would be a member of itself.")
        members = {member: self._resolved(member, (*within, name)) for member in map(str, listed)}
        streams = {parse_model(settings, f"models.{member}").stream for member, settings in members.items()}
        if len(streams := streams | {given.get("stream") or min(streams, default="")}) > 1:
            raise InputError(f"{where}: an average and its members must read one stream.")
        return {**given, "members": members, "stream": streams.pop()}


def _address(listen: Any) -> tuple[str, int] | None:
    if listen in (None, False, "off"):
        return None
    host, _, port = str(listen).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"listen: write an address and a port, such as {DEFAULT_LISTEN}, or off.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _hosts(given: Any) -> list[str]:
    if not isinstance(given, list):
        raise InputError("hosts: write a list of host names, such as [betatrail.example.org].")
    return [str(name).lower() for name in given]
