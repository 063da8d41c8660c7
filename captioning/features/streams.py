"""What features a model sees: one stream for each backbone, joined frame by frame."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from captioning import storage
from captioning.settings import Settings

# "whole" is [frames, channels], and "regions" is [frames, regions, channels]. A backbone gives the first and,
# where there is a grid, the second. Imported features are "regions" alone.
StreamFeatures = dict[str, Tensor]

# Features are rounded to this when they are made, so fresh ones equal stored ones.
STORED_DTYPE = torch.float16

MAX_FRAMES = 512
MAX_GRID = 32
IMPORTED = "imported"  # the backbone of features that were made elsewhere

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Place = Annotated[str, AfterValidator(storage.absolute)]


class FeatureConfig(Settings):
    backbones: list[str] = Field(["clip-b32"], min_length=1)
    frames: int = Field(8, ge=1, le=MAX_FRAMES)
    grid: int = Field(2, ge=1, le=MAX_GRID, description="Regions a side, for the first backbone")
    whole_frame: bool = Field(True, description="Join the first backbone's embedding to each of its regions")
    weights: dict[str, Place] = Field({}, description="A safetensors file, by backbone")
    imported: Place | None = Field(None, description="Features made elsewhere, in place of backbones")


class Stream(Settings):
    """Everything but the video that shapes a feature. The input size follows from the backbone."""

    backbone: str = Field(pattern=r"^\w[\w.-]*$")
    weights_digest: Digest
    frames: int = Field(ge=1, le=MAX_FRAMES)
    grid: int = Field(ge=1, le=MAX_GRID)


def join(streams: Sequence[StreamFeatures], whole_frame: bool) -> Tensor:
    """[frames, regions, channels], with the pooled streams repeated in every region."""
    first, *others = streams
    if "regions" not in first:
        return torch.cat([stream["whole"] for stream in streams], dim=1)[:, None]
    regions = first["regions"]
    wholes = [stream["whole"] for stream in (streams if whole_frame else others) if "whole" in stream]
    pooled = [whole[:, None].expand(-1, regions.shape[1], -1) for whole in wholes]
    return torch.cat([regions, *pooled], dim=2) if pooled else regions
