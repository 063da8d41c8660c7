import difflib

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """The base of every config section: a misspelt key is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def setting_names(root: type[BaseModel]) -> list[str]:
    sections = {name: field.default for name, field in root.model_fields.items()}
    return [f"{name}.{key}" for name, section in sections.items() for key in type(section).model_fields]


def describe_error(error: ValidationError, root: type[BaseModel]) -> str:
    """The first fault in settings of the form section.key, in one line."""
    fault = error.errors()[0]
    name, value = ".".join(map(str, fault["loc"])), fault["input"]
    if fault["type"] != "extra_forbidden" or len(fault["loc"]) > 2:
        return f"{name}={value!r}: {fault['msg'].removeprefix('Value error, ')}"
    if isinstance(value, dict) and value:
        name += f".{next(iter(value))}"
    known = setting_names(root)
    same_key = [other for other in known if other.partition(".")[2] == name.rpartition(".")[2]]
    return f"unknown setting {name}; the nearest is {(same_key or difflib.get_close_matches(name, known, 1, 0))[0]}"
