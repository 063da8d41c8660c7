"""A video file in, a caption out, with no Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from captioning import storage
from captioning.describer import Describer
from captioning.features.extractor import Backbone
from captioning.features.streams import join
from captioning.model_folder import Manifest, read_model
from captioning.search import NO_VOTERS, SearchConfig
from captioning.video.frames import Frames, sample_frames
from captioning.video.isolated import IsolatedDecoder
from captioning.video.limits import DEFAULT_LIMITS, Limits, VideoError
from captioning.video.segments import Sampling, Segment


class FrameCaptioner(ABC):
    samplings: Sequence[Sampling]

    @abstractmethod
    def caption_frames(self, frames: list[Frames]) -> str: ...

    def sample(self, path: str, decode: Callable[..., Frames] = sample_frames) -> list[Frames]:
        """The frames that each backbone needs from a local file."""
        return [decode(path, *sampling) for sampling in self.samplings]

    def scan(self, path: str, decoder: IsolatedDecoder, limits: Limits = DEFAULT_LIMITS) -> Iterator[Segment]:
        """A local file shot by shot. Each segment's frames are as `sample` gives them."""
        return decoder.scan(path, self.samplings, limits)


class Captioner(FrameCaptioner):
    def __init__(self, manifest: Manifest, describer: Describer, backbones: list[Backbone]) -> None:
        self.manifest, self.describer, self.backbones = manifest, describer, backbones
        self.samplings = [(backbone.stream.frames, backbone.size, backbone.window) for backbone in backbones]

    @classmethod
    def load(cls, model: storage.Location, spare: Sequence[Backbone] = ()) -> "Captioner":
        """Backbones in `spare` that fit the model are shared, not loaded again."""
        manifest, describer = read_model(model)
        bundled, loaded = manifest.backbone_weights(model), {backbone.stream: backbone for backbone in spare}
        backbones = [
            loaded.get(stream) or Backbone.load(stream, bundled.get(stream.backbone))
            for stream in manifest.streams
        ]
        return cls(manifest, describer, backbones)

    def caption(self, video: storage.Location, search: SearchConfig | None = None) -> str:
        """The model's own consensus settings hold unless `search` sets them."""
        own = self.describer.search.model_dump(include=set(NO_VOTERS))
        search = search and SearchConfig(**own | search.model_dump(exclude_unset=True))
        return self.describer.describe([self.features(video)], search)[0][0].text

    def caption_frames(self, frames: list[Frames]) -> str:
        return self.describer.describe(self.embed([frames]))[0][0].text

    def features(self, video: storage.Location) -> Tensor:
        try:
            with storage.local_copy(video) as path:
                return self.embed([self.sample(path)])[0]
        except VideoError as error:
            raise type(error)(f"{video}: {error}") from None

    def embed(self, clips: Sequence[list[Frames]]) -> list[Tensor]:
        streams = [
            backbone.embed([clip[index] for clip in clips]) for index, backbone in enumerate(self.backbones)
        ]
        return [join(parts, self.manifest.whole_frame) for parts in zip(*streams, strict=True)]
