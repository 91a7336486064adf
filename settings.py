"""The base of every config. Types and ranges are stated on the fields, and hold for flags, YAML and Python alike."""

from dataclasses import Field as DataclassField
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, cast

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from .errors import InputError

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    __pydantic_config__ = ConfigDict(use_attribute_docstrings=True)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                object.__setattr__(self, field.name, validated(field, value))


def validated(field: DataclassField[Any], value: Any) -> Any:
    """`value` as the field's type, which may be read from text."""
    try:
        return _adapter(field).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{field.name} is {value!r}: {problem['msg']}") from error


def field_docs(cls: type[Settings]) -> dict[str, str]:
    """The docstring under each field, on one line."""
    docs = {}
    for base in reversed(cls.__mro__):  # pydantic reads the source of one class only.
        if is_dataclass(base):
            for name, entry in TypeAdapter(base).json_schema()["properties"].items():
                if "description" in entry:
                    docs[name] = " ".join(entry["description"].split())
    return docs


@cache
def _adapter(field: DataclassField[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(cast(Any, field.type))
