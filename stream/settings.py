"""The base of all settings: frozen, strict about names, and clear about mistakes."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from betatrail.stream.errors import InputError, suggest


def refuse_unknown_names(given: Iterable[Any], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise InputError(f"unknown setting {name!r}. {suggest(str(name), sorted(valid))}")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            refuse_unknown_names(given, cls.model_fields)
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
