import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from captioning.datasets.read import Captions
from captioning.errors import ReelcapError
from captioning.progress import say
from captioning.storage import Location
from reelcap.commands.evaluate import evaluate
from serving.releases import LiveFolder, ModelCopy


def promote(
    model: Location,
    *,
    to: Location,
    if_no_worse: bool = False,
    videos: Location | None = None,
    captions: Captions | None = None,
    split: str = "val",
    features: Location | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> str:
    """Copies a working model into a live folder, whose servers then switch to it. Returns its identity."""
    if if_no_worse != bool(captions):
        raise ReelcapError("--if-no-worse and --captions go together: both models are scored on those clips")
    live, candidate = LiveFolder(to), ModelCopy.read(model)
    candidate.load()
    if captions and (current := live.current()):
        # Scored afresh, since the scores in two model folders may be of different clips.
        score = partial(
            evaluate,
            videos=videos,
            captions=captions,
            split=split,
            features=features,
            columns=columns,
            address=address,
        )
        old, new = _on_the_same_clips(score, [ModelCopy.read(to, current), candidate])
        if old["clips"] != new["clips"] or new["clips"] < 2:
            raise ReelcapError(
                f"the models could read {old['clips']} and {new['clips']} clips; "
                "comparing them takes the same ones, and at least two"
            )
        verdict = f"CIDEr {new['cider']:.2f} against the live {old['cider']:.2f}, on {new['clips']:,} clips"
        if new["cider"] < old["cider"]:
            raise ReelcapError(f"not promoted: {verdict}")
        say(verdict)
    live.promote(candidate)
    return candidate.manifest.identity


def _on_the_same_clips(score: Callable[[str], dict], models: list[ModelCopy]) -> Iterator[dict]:
    """Scoring leaves out what a model was trained on, so each copy claims the training clips of all."""
    seen = sorted({key for model in models for key in model.manifest.trained_on})
    for model in models:
        with tempfile.TemporaryDirectory(prefix="reelcap-") as folder:
            ModelCopy(model.manifest.model_copy(update={"trained_on": seen}), model.weights).write(folder)
            yield score(folder)


def rollback(live: Location) -> str:
    """Brings back the model that the live one replaced. Returns its identity."""
    return LiveFolder(live).roll_back().identity
