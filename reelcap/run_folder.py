"""`RUN/run.json` says what a run was started with, so that only the same command resumes it."""

from typing import Any

from captioning import storage
from captioning.datasets.clips import SPLITS
from captioning.errors import ReelcapError
from reelcap.config import Config
from reelcap.preparation import Prepared

FORMAT_VERSION = 3
# These change where things lie or how long a search goes on, not what a finished epoch means.
FREE_TO_CHANGE = (
    "resources.",
    "features.weights",
    "features.imported",
    "tune.minutes",
    "tune.max_latency_ms",
)


def settings_facts(command: str, config: Config) -> dict[str, Any]:
    sections = config.model_dump(mode="json", exclude=None if command == "tune" else {"tune"})
    settings = {
        f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()
    }
    return {"the command": command} | {
        key: value for key, value in settings.items() if not key.startswith(FREE_TO_CHANGE)
    }


def data_facts(prepared: Prepared) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "the backbone weights": [stream.weights_digest[:8] for stream in prepared.features.streams]
    }
    for split in SPLITS:
        clips = prepared.dataset.split(split)
        facts[f"the number of {split} clips"] = len(clips)
        facts[f"the digest of the {split} videos"] = storage.value_digest(
            [prepared.keys[clip.id] for clip in clips]
        )[:8]
        facts[f"the digest of the {split} captions"] = storage.value_digest(
            [clip.captions for clip in clips]
        )[:8]
    return facts


def run_format(run: storage.Location) -> int | None:
    """None for a run that has not begun."""
    return _read(storage.absolute(run))[0]


def _read(run: str) -> tuple[int | None, dict[str, Any]]:
    if not storage.exists(f"{run}/run.json"):
        return None, {}
    try:
        record = storage.read_json(f"{run}/run.json")
        version, earlier = int(record["format_version"]), dict(record["started_with"])
    except (ValueError, KeyError, TypeError) as error:
        raise ReelcapError(f"{run}/run.json is damaged, or not reelcap's; give another --out") from error
    if version > FORMAT_VERSION:
        raise ReelcapError(
            f"{run} has run format {version}, and this reelcap reads {FORMAT_VERSION}; upgrade it"
        )
    return version, settings_facts("tune", Config()) | earlier


def require_same(run: str, facts: dict[str, Any]) -> bool:
    """Returns whether the run has begun."""
    version, earlier = _read(run)
    results = {"model", "metrics.json", "report.html", "checkpoint.safetensors", "trials"}
    if version is None and results & set(storage.names_in(run)):
        raise ReelcapError(f"{run} holds files that this run would overwrite; give another --out")
    changes = [
        f"{name} was {earlier[name]} and is now {value}"
        for name, value in facts.items()
        if earlier.get(name, value) != value
    ]
    if changes:
        raise ReelcapError(f"cannot resume {run}: {'; '.join(changes[:3])}. Give another --out for a new run")
    return version is not None


def claim(run: str, facts: dict[str, Any]) -> None:
    if not require_same(run, facts):
        storage.write_json(f"{run}/run.json", {"format_version": FORMAT_VERSION, "started_with": facts})
