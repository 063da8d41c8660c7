import tempfile
from collections.abc import Mapping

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
        with tempfile.TemporaryDirectory(prefix="reelcap-") as folder:
            # From copies, which no other command can change meanwhile.
            candidate.write(f"{folder}/new")
            ModelCopy.read(to, current).write(f"{folder}/old")
            new = evaluate(
                f"{folder}/new",
                against=f"{folder}/old",
                videos=videos,
                captions=captions,
                split=split,
                features=features,
                columns=columns,
                address=address,
            )
        old = new["against"]["scores"]
        if new["clips"] < 2:
            raise ReelcapError("comparing two models takes at least two clips that are new to both")
        verdict = f"CIDEr {new['cider']:.2f} against the live {old['cider']:.2f}, on {new['clips']:,} clips"
        if new["cider"] < old["cider"]:
            raise ReelcapError(f"not promoted: {verdict}")
        say(verdict)
    live.promote(candidate)
    return candidate.manifest.identity


def rollback(live: Location) -> str:
    """Brings back the model that the live one replaced. Returns its identity."""
    return LiveFolder(live).roll_back().identity
