"""Settings: a preset, then a YAML file, then KEY=VALUE pairs, each over the last."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from captioning import storage
from captioning.errors import ReelcapError
from captioning.settings import describe_error
from cluster.resources import ResourceConfig
from training.recipe import Recipe
from tuning.config import TuneConfig

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
DEFAULT_PRESET = "fast"

Overrides = Mapping[str, Any] | Sequence[str | tuple[str, Any]]


class Config(Recipe):
    tune: TuneConfig = TuneConfig()
    resources: ResourceConfig = ResourceConfig()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})


def load_config(
    preset: str | None = None,
    file: storage.Location | None = None,
    overrides: Overrides = (),
    run_format: int | None = None,
) -> Config:
    """With the `run_format` of a run that has begun, presets are as they were then, so that it resumes."""
    from_file = _read_yaml(file) if file else {}
    named_in_file = from_file.pop("preset", DEFAULT_PRESET)
    sections = Config().model_dump()
    base = _preset_pairs(preset or named_in_file, run_format)
    for name, value in [*base, *from_file.items(), *as_pairs(overrides)]:
        _assign(sections, str(name), value)
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise ReelcapError(describe_error(error, Config)) from error


def as_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return [_parse_pair(pair) if isinstance(pair, str) else pair for pair in overrides]


def _preset_pairs(preset: Any, run_format: int | None) -> list[tuple[str, Any]]:
    if str(preset) not in PRESETS:
        raise ReelcapError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    sections = _read_yaml(_preset_file(preset, run_format))
    inherited = _preset_pairs(sections.pop("preset"), run_format) if "preset" in sections else []
    return [*inherited, *sections.items()]


def _preset_file(preset: str, run_format: int | None) -> Path:
    """`format-N` holds the presets that changed after that format, as they were until then."""
    current = PRESETS[preset]
    earlier = {
        int(path.parent.name.removeprefix("format-")): path
        for path in current.parent.glob(f"format-*/{current.name}")
    }
    return next((earlier[last] for last in sorted(earlier) if run_format and last >= run_format), current)


def _assign(sections: dict[str, Any], name: str, value: Any) -> None:
    """`name` is section, section.key or section.key.entry, where an entry can have dots of its own."""
    path = name.strip().split(".", 2)
    if len(path) < 3 and isinstance(value, dict) and name.split(".")[0] in sections:
        for key, inner in value.items():
            _assign(sections, f"{name}.{key}", inner)
        return
    if len(path) == 1 and value is None and name in sections:
        return  # a section whose lines are all commented out
    for key in path[:-1]:
        if not isinstance(sections.setdefault(key, {}), dict):
            raise ReelcapError(f"unknown setting {name}; {key} is a single value")
        sections = sections[key]
    is_list = isinstance(sections.get(path[-1]), list) and len(path) == 2
    sections[path[-1]] = (
        str(value).replace(",", " ").split() if is_list and not isinstance(value, list) else value
    )


def _parse_pair(pair: str) -> tuple[str, Any]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise ReelcapError(f"--set takes KEY=VALUE, as in train.epochs=3, not {pair!r}")
    return name, _parse_yaml(value, f"--set {name}")


def _read_yaml(location: storage.Location) -> dict[str, Any]:
    content = _parse_yaml(storage.read_bytes(location), str(location)) or {}
    if not isinstance(content, dict):
        raise ReelcapError(f"{location} must hold sections of settings, as in `train: {{epochs: 3}}`")
    return content


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise ReelcapError(f"{source} is not valid YAML: {' '.join(str(error).split())[:200]}") from error
