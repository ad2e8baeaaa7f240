"""The base of all settings: frozen, strict about names, and clear about mistakes."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from betatrail.stream.errors import InputError, suggest


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for name in given:
                if name not in cls.model_fields:
                    advice = suggest(str(name), cls.model_fields)
                    raise ValueError(f"unknown setting {name!r}. {advice}")
        return given

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate `given`. An error names the setting by its path, which starts with `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            path = ".".join(str(part) for part in (where, *first["loc"]) if part != "")
            message = first["msg"].removeprefix("Value error, ")
            if first["type"] == "missing":
                message = "this setting is required."
            raise InputError(f"{path}: {message}" if path else message) from None
