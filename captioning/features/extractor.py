"""The one path from a video to features, for extraction, `caption` and the server alike."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F

from captioning import storage
from captioning.backbones.networks import POOLED_NETWORKS, TRANSFORMERS, build_network
from captioning.backbones.weights import find_weights
from captioning.device import best_device, gains_from_int8, gains_from_vnni, mixed_precision
from captioning.errors import ReelcapError
from captioning.features.streams import IMPORTED, STORED_DTYPE, FeatureConfig, Stream, StreamFeatures
from captioning.video.frames import Frames

# A CPU is fastest while the activations stay in its cache.
IMAGES_A_CALL = {"cpu": 8, "cuda": 256}
# Inception's ranges in int8 are fixed in advance, and are known to fit only the weights with this digest.
PUBLISHED_INCEPTION = "9c452c63a67fd03a38a78c401ba12d4b"


def resolve_streams(config: FeatureConfig) -> list[Stream]:
    """Fetches the weights, so that missing ones fail before any work."""
    if config.imported:
        return [Stream(backbone=IMPORTED, weights_digest="0" * 32, frames=config.frames, grid=1)]
    if stray := config.weights.keys() - set(config.backbones):
        raise ReelcapError(f"features.weights names {min(stray)}, which is not in features.backbones")
    if config.grid > 1 and config.backbones[0] in POOLED_NETWORKS:
        raise ReelcapError(f"{config.backbones[0]} has no regions: list it later, or set features.grid=1")
    return [
        Stream(
            backbone=backbone,
            weights_digest=storage.file_digest(find_weights(backbone, config.weights.get(backbone))),
            frames=config.frames,
            grid=config.grid if index == 0 else 1,
        )
        for index, backbone in enumerate(config.backbones)
    ]


class Backbone:
    def __init__(self, stream: Stream, weights_file: str, device: torch.device) -> None:
        self.stream, self.device = stream, device
        self.network = build_network(stream.backbone, weights_file).to(device)
        int8_transformer = stream.backbone in TRANSFORMERS and gains_from_int8(device)
        self.is_mixed = not int8_transformer
        if int8_transformer or (stream.weights_digest == PUBLISHED_INCEPTION and gains_from_vnni(device)):
            self.network.use_int8()  # type: ignore[operator]
        for weight in self.network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        self.size: int = self.network.size  # type: ignore[assignment]
        self.window: int = self.network.window  # type: ignore[assignment]

    @classmethod
    def load(cls, stream: Stream, given_weights: str | None = None) -> "Backbone":
        if stream.backbone == IMPORTED:
            raise ReelcapError(
                "this model was trained on imported features, so it has no backbone to read a video with"
            )
        weights_file = find_weights(stream.backbone, given_weights)
        with ThreadPoolExecutor(1) as beside:
            digest = beside.submit(storage.file_digest, weights_file)
            try:
                return cls(stream, weights_file, best_device())
            finally:
                if digest.result() != stream.weights_digest:
                    raise ReelcapError(
                        f"{weights_file} is not the {stream.backbone} weights that the features were made with"
                    )

    def sample(self, sample_frames: Callable[..., Frames], path: str, **span: float | None) -> Frames:
        return sample_frames(path, self.stream.frames, self.size, self.window, **span)

    def embed(self, clips: Sequence[Frames]) -> list[StreamFeatures]:
        # Batching clips gains nothing on a CPU, and alone a clip's rounding cannot depend on its neighbours.
        if self.device.type == "cpu" or not clips:
            return [self._embed(clip.pixels) for clip in clips]
        together = self._embed(np.concatenate([clip.pixels for clip in clips]))
        ends = np.cumsum([len(clip.times) for clip in clips])
        return [
            {name: tensor[end - len(clip.times) : end].clone() for name, tensor in together.items()}
            for clip, end in zip(clips, ends, strict=True)
        ]

    @torch.no_grad()
    def _embed(self, pixels: np.ndarray) -> StreamFeatures:
        wholes, regions = [], []
        for chunk in torch.from_numpy(pixels).split(max(1, IMAGES_A_CALL[self.device.type] // self.window)):
            with mixed_precision(self.device, self.is_mixed):
                output = self.network(chunk.to(self.device).permute(0, 1, 4, 2, 3) / 255)
            wholes.append(output[0] if isinstance(output, tuple) else output)
            if self.stream.grid > 1:
                regions.append(F.adaptive_avg_pool2d(output[1].float(), self.stream.grid).flatten(2).mT)
        parts = {"whole": wholes, "regions": regions}
        return {
            name: torch.cat(part).to("cpu", STORED_DTYPE).contiguous() for name, part in parts.items() if part
        }
