from collections.abc import Mapping
from typing import Any

from captioning.datasets.clips import report
from captioning.datasets.names import match_ids
from captioning.datasets.read import Captions, read_dataset
from captioning.errors import ReelcapError
from captioning.metrics.predictions import read_predictions
from captioning.metrics.scores import score_captions
from captioning.progress import say
from captioning.storage import Location


def score(
    predictions: Location, *, captions: Captions, columns: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Scores any system's captions, on the clips that it has captions for."""
    predicted, dataset = read_predictions(predictions), read_dataset(captions, None, columns)
    clips = {clip.id: clip for clip in dataset.to_score_against() if any(map(str.strip, clip.captions))}
    matches = match_ids(predicted, clips, dataset.aliases)
    if not matches:
        raise ReelcapError(
            f"no name in {predictions} is a clip of the caption files, whose ids look like {next(iter(clips), None)}"
        )
    names: dict[str, str] = {}
    for name, clip in matches.items():
        if names.setdefault(clip, name) != name:
            raise ReelcapError(f"{names[clip]} and {name} in {predictions} are both the clip {clip}")
    splits = {clips[clip].split for clip in names}
    unscored = [clip.id for clip in clips.values() if clip.split in splits and clip.id not in names]
    for problem in [
        *report(
            "no_reference",
            "Predictions with no reference, not scored",
            [name for name in predicted if name not in matches],
        ),
        *report("no_prediction", "Clips of the same split with no prediction, not scored", unscored),
    ]:
        say(problem.message)
    return score_captions(
        [predicted[name] for name in names.values()], [clips[clip].captions for clip in names]
    )
