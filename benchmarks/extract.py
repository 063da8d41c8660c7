"""Real clips to stored Inception-v3 features through Ray Data, at paper size.

The baseline decodes every frame, then runs timm's fp32 model on the chosen ones, clip by clip on all cores.
REELCAP_TEST_DATA names a folder with `msvd/clips`.
"""

import os
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from benchmarks.limit import limit, training_dtype
from benchmarks.timing import rate
from captioning import storage
from captioning.backbones.networks import TIMM_NAMES
from captioning.backbones.weights import find_weights
from captioning.datasets.clips import Clip
from captioning.datasets.videos import find_videos
from captioning.device import best_device, gains_from_vnni
from cluster.extraction import extract_missing
from cluster.resources import plan_extractors
from cluster.runtime import Cluster
from reelcap.config import load_config
from reelcap.fitting import stored_features

BACKBONE, FRAMES, SIZE = "inception-v3", 26, 299
PLAIN_CLIPS = 4


@torch.no_grad()
def run():
    videos, config = find_videos(Path(os.environ["REELCAP_TEST_DATA"], "msvd/clips")), load_config("stc")
    digests = {video.location: storage.file_digest(video.location) for video in videos}
    clips = [Clip(video.location, (), "train", video) for video in videos]
    network = timm.create_model(TIMM_NAMES[BACKBONE], num_classes=0).eval()
    assert not network.load_state_dict(load_file(find_weights(BACKBONE)), strict=False).missing_keys
    with tempfile.TemporaryDirectory() as folder:
        stored, started = stored_features(config, f"{folder}/store"), time.time()
        with Cluster() as cluster:
            errors = extract_missing(
                cluster, clips, digests, stored.store, stored.streams, {}, config.resources
            )
            actors = plan_extractors(config.resources).workers
        assert not errors, errors
        # The clock starts once as many clips are stored as there are actors, which is their warm-up.
        ends = sorted(file.stat().st_mtime for file in Path(folder).rglob("*.safetensors"))[actors - 1 :]
        chosen = [video.location for video in videos[:: len(videos) // PLAIN_CLIPS]]

        def plain():
            for path in chosen:
                save_file({"map": plain_features(network, path)}, f"{folder}/{digests[path]}")

        baseline = rate(plain, len(chosen), repeats=1)
        pairs = [(stored(digests[path]), load_file(f"{folder}/{digests[path]}")["map"]) for path in chosen]
        cosine = min(
            float(F.cosine_similarity(*(side.float().flatten() for side in pair), 0)) for pair in pairs
        )
    assert cosine > 0.98, cosine
    dtype = torch.int8 if gains_from_vnni(best_device()) else training_dtype()
    return {
        "ours": (len(ends) - 1) / (ends[-1] - ends[0]),
        "baseline": baseline,
        "unit": "clips/s",
        "start_up_s": ends[0] - started,
        "cosine": cosine,
        **limit(lambda: network(torch.zeros(1, 3, SIZE, SIZE)), 1 / FRAMES, dtype),
    }


def plain_features(network, path):
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        frames = list(container.decode(video=0))
    kept = [frames[len(frames) * (2 * part + 1) // (2 * FRAMES)] for part in range(FRAMES)]
    pixels = np.array(
        [frame.reformat(SIZE, SIZE, "rgb24", interpolation="BICUBIC").to_ndarray() for frame in kept]
    )
    settings = timm.data.resolve_model_data_config(network)
    images = (torch.from_numpy(pixels) / 255 - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])
    return network.forward_features(images.permute(0, 3, 1, 2).contiguous()).flatten(2).mT.half().contiguous()
