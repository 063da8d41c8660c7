import os
import time
from collections.abc import Mapping
from typing import Any

from captioning import storage
from captioning.backbones.weights import VLM
from captioning.datasets.read import Captions, read_dataset
from captioning.datasets.videos import find_videos
from captioning.errors import ReelcapError
from captioning.label_file import LabelFile
from captioning.progress import progress_bar
from captioning.storage import Location
from captioning.vlm import require_vlm
from captioning.writers import Row
from cluster.runtime import Cluster

MOST_PER_CLIP = 20
# Each save writes the whole file, so saves get rarer as it grows.
WORK_TO_SAVING = 50


def label(
    *,
    videos: Location,
    out: Location,
    captions: Captions | None = None,
    per_clip: int = 5,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Adds model-labelled captions to `out` for the videos that have none there or in `captions`.

    Returns how many were `labelled` and `passed_over`, and the `errors` by video.
    """
    if not 1 <= per_clip <= MOST_PER_CLIP:
        raise ReelcapError(f"--per-clip is from 1 to {MOST_PER_CLIP}, not {per_clip}")
    file, root = LabelFile(out), storage.absolute(videos)
    names = {video.location: _name(video.location, root) for video in find_videos(root)}
    if not names:
        raise ReelcapError(f"{videos} holds no videos")
    clips = read_dataset(captions, root, columns).clips if captions else []
    captioned = {clip.video.location for clip in clips if clip.video and any(clip.captions)}
    lacking = set(file.lacks(names.values()))
    left = {
        location: name for location, name in names.items() if name in lacking and location not in captioned
    }
    errors = {
        name: "a caption file cannot hold this name; rename the video"
        for name in left.values()
        if not file.can_hold(name)
    }
    if usable := {location: name for location, name in left.items() if name not in errors}:
        errors |= _label(usable, per_clip, file, root, address)
    return {"labelled": len(left) - len(errors), "passed_over": len(names) - len(left), "errors": errors}


def _name(location: str, root: str) -> str:
    return os.path.basename(root) if location == root else location.removeprefix(f"{root}/")


def _label(
    names: dict[str, str], per_clip: int, file: LabelFile, root: str, address: str | None
) -> dict[str, str]:
    require_vlm()
    from cluster.labelling import label_videos  # imports Ray

    errors: dict[str, str] = {}
    unsaved: list[Row] = []
    next_save = 0.0
    with Cluster(address) as cluster, progress_bar("Labelling", len(names)) as update:
        cluster.start()
        cluster.require_shared({"--videos": root}, {})
        try:
            for result in label_videos(list(names), per_clip):
                name = names[result["location"]]
                if "error" in result:
                    errors[name] = result["error"]
                unsaved += [
                    {"video": name, "caption": text, "model_labelled": VLM}
                    for text in result.get("captions", [])
                ]
                if (started := time.monotonic()) >= next_save:
                    rows, unsaved = unsaved, []
                    file.add(rows)
                    next_save = started + WORK_TO_SAVING * (time.monotonic() - started)
                update(advance=1)
        finally:
            file.add(unsaved)
    return errors
