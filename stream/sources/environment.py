"""Secrets, written `${NAME}` in settings: read when used, and kept out of what we write down."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from betatrail.stream.observations import Reject
from betatrail.stream.sources.base import SourceError


class Secrets:
    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}

    def expand(self, text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", self._look_up, text)

    def hide(self, text: str) -> str:
        """Put the placeholders back, in case a server or a library has echoed a secret."""
        for secret in sorted(self._placeholders, key=len, reverse=True):
            text = text.replace(secret, self._placeholders[secret])
        return text

    def hide_in(self, rejects: Iterable[Reject]) -> list[Reject]:
        return [Reject(place, self.hide(why), self.hide(text)) for place, why, text in rejects]

    def _look_up(self, placeholder: re.Match[str]) -> str:
        if not (secret := os.environ.get(placeholder[1], "").strip()):
            raise SourceError(f"Set the environment variable {placeholder[1]}.")
        self._placeholders |= dict.fromkeys((secret, quote(secret, safe="")), placeholder[0])
        return secret
