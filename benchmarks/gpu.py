"""Checks and times training, beam search and the backbones on a GPU, with generated inputs.

It needs only torch, numpy, timm, safetensors and pydantic, and no network. Both sides of the training comparison
are in bf16, each at its best batch size.
"""

import sys

import torch
import torch.nn.functional as F

from benchmarks import beam
from benchmarks.limit import finished
from benchmarks.paper_size import compare_training, stc
from benchmarks.timing import rate
from captioning.backbones.networks import CLIP, SIGLIP, build_network
from captioning.device import best_device, mixed_precision

MSVD_CAPTIONS = 48_774
BATCHES = [(4, 16), (16, 32), (32, 64), (64, 128)]  # our clips, and the plain version's rows


def run():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU")
    return measure_all(BATCHES, 256) | {"gpu": torch.cuda.get_device_name()}


def measure_all(batches, images):
    trained = []
    for clips, rows in batches:
        try:
            trained.append(compare_training(*stc(), clips, rows, plain_mixed=True, with_limit=False))
        except torch.OutOfMemoryError:
            break
    ours, baseline = (max(result[side] for result in trained) for side in ("ours", "baseline"))
    return {
        "ours": ours,
        "baseline": baseline,
        "unit": "captions/s",
        "msvd_epoch_s": MSVD_CAPTIONS / ours,
        "beam": beam.run(),
        "images_a_second": {name: backbone_rate(name, images) for name in (CLIP, SIGLIP, "inception-v3")},
    }


@torch.no_grad()
def backbone_rate(name, images):
    device, network = best_device(), build_network(name, None)
    pixels = torch.rand(images, 1, 3, network.size, network.size)
    expected = network(pixels[:2])[0]
    network, pixels = network.to(device), pixels.to(device)
    with mixed_precision(device):
        assert F.cosine_similarity(network(pixels[:2])[0].float().cpu(), expected).min() > 0.99
        return rate(finished(lambda: network(pixels)), images)
