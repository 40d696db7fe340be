"""The field types that settings share, and validation errors as one clear line."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ..errors import UsageError, suggest
from . import units

Model = TypeVar("Model", bound=BaseModel)


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _file_or_name(tokenizer: str, info: ValidationInfo) -> str:
    is_file = tokenizer.endswith(".tiktoken")
    return str(beside_config(Path(tokenizer), info)) if is_file else tokenizer


def _names(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _variable_name(name: str) -> str:
    # The value is not repeated: people paste the key itself here.
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("expected the name of an environment variable, not the key itself")
    return name


Count = Annotated[int, BeforeValidator(units.size), Field(ge=0)]
Size = Annotated[int, BeforeValidator(units.size), Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(units.duration), Field(gt=0)]
HttpUrl = Annotated[str, BeforeValidator(units.http_url)]
BaseUrl = Annotated[str, BeforeValidator(units.base_url)]
ConfigPath = Annotated[Path, AfterValidator(beside_config)]
Tokenizer = Annotated[str, AfterValidator(_file_or_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Scalar = bool | int | float | str


class Settings(BaseModel):
    """A frozen table in which an unknown key is an error that names the nearest known one."""

    # An error must not repeat its input, which may be a key.
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")
        return table


def validate(
    model: type[Model], table: object, where: Callable[[list[str]], str], folder: Path = Path()
) -> Model:
    """Build `model`, or raise a UsageError that starts with `where(the path of the bad key)`."""
    try:
        return model.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            message = "this key is required"
        keys = [str(part) for part in first["loc"]]
        # A lone waiver is read as a list of one, and the user wrote no index.
        place = where([key for key in keys if key != "0" or keys[0] != "waive"])
        raise UsageError(f"{place}: {message[0].lower()}{message[1:]}") from None
