"""Training S-C-T at paper size on features that come from the disk, as those larger than memory do.

The baseline is the same epoch with the files in the page cache. Linux only. TMPDIR must be on a disk.
"""

import os
import tempfile
from pathlib import Path

import torch

from benchmarks.paper_size import CAPTIONS_A_CLIP, STEPS, TRAIN, WORDS, random_clips, stc
from benchmarks.timing import rate
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.features.streams import Stream
from captioning.vocabulary import UNKNOWN
from training.batches import Example, load_batches
from training.step import Learner

CLIPS_A_STEP = 4


def run(steps=5):
    model, frames = stc()
    learner, stream = (
        Learner(model, TRAIN),
        Stream(backbone="random", weights_digest="0" * 32, frames=frames, grid=8),
    )
    words = torch.randint(UNKNOWN + 1, WORDS, (steps, CLIPS_A_STEP, CAPTIONS_A_CLIP, STEPS - 1)).tolist()
    plan = [[Example(f"{step}-{clip}", own) for clip, own in enumerate(words[step])] for step in range(steps)]
    with tempfile.TemporaryDirectory() as folder:
        stored = StoredFeatures(FeatureStore(folder), [stream], whole_frame=False)
        for example in (example for step in plan for example in step):
            stored.store.write(stream, example.key, {"regions": random_clips(model, frames, 1)[0]})

        def epoch():
            for batch in load_batches(plan, stored, 0, 1, model.device):
                learner.step(batch).item()

        def epoch_from_disk():
            for path in Path(folder).rglob("*.safetensors"):
                with path.open("rb") as file:
                    os.fsync(file)
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            epoch()

        captions = steps * CLIPS_A_STEP * CAPTIONS_A_CLIP
        return {
            "ours": rate(epoch_from_disk, captions, 1),
            "baseline": rate(epoch, captions, 1),
            "unit": "captions/s",
        }
