"""The feature store: `v1/<stream>/<clip>.safetensors`, both named by what shapes the features.

Every file is written once, atomically, and never changed, so any number of runs can fill one store at once.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from safetensors import SafetensorError
from safetensors.torch import load, load_file, save
from torch import Tensor

from captioning import storage
from captioning.errors import ReelcapError
from captioning.features.cache import download_cache
from captioning.features.streams import Stream, StreamFeatures, join

FORMAT_VERSION = 1
REQUESTS_AT_ONCE = 8


def clip_key(video_digest: str, start: float | None, end: float | None) -> str:
    return video_digest if start is None and end is None else storage.value_digest([video_digest, start, end])


class FeatureStore:
    def __init__(self, location: storage.Location) -> None:
        self.root = f"{storage.absolute(location)}/v{FORMAT_VERSION}"

    def known_videos(self) -> dict[str, str]:
        """Content digests by file stamp. They are file names, so that one listing reads them all."""
        pairs = (name.partition("-") for name in storage.names_in(f"{self.root}/videos"))
        return {stamp: digest for stamp, _, digest in pairs}

    def remember_video(self, stamp: str, digest: str) -> None:
        storage.write_bytes(f"{self.root}/videos/{stamp}-{digest}", b"")

    def keys(self, stream: Stream) -> set[str]:
        return {name.removesuffix(".safetensors") for name in storage.names_in(self._folder(stream))}

    def has(self, stream: Stream, key: str) -> bool:
        return storage.exists(self._file(stream, key))

    def write(self, stream: Stream, key: str, features: StreamFeatures) -> None:
        storage.write_bytes(self._file(stream, key), save(features))

    def read(self, stream: Stream, key: str) -> StreamFeatures:
        location = self._file(stream, key)
        try:
            return (
                load(download_cache().read(location)) if storage.is_remote(location) else load_file(location)
            )
        except (SafetensorError, FileNotFoundError) as error:
            raise ReelcapError(
                f"{location} is missing or damaged; delete it and run the command again"
            ) from error

    def _folder(self, stream: Stream) -> str:
        return f"{self.root}/{stream.backbone}-{storage.value_digest(stream.model_dump())}"

    def _file(self, stream: Stream, key: str) -> str:
        return f"{self._folder(stream)}/{key}.safetensors"


@dataclass(frozen=True)
class StoredFeatures:
    """A model's view of a store: called with a clip's key, it gives [frames, regions, channels]."""

    store: FeatureStore
    streams: Sequence[Stream]
    whole_frame: bool

    def __call__(self, key: str) -> Tensor:
        return join([self.store.read(stream, key) for stream in self.streams], self.whole_frame)

    def read_many(self, keys: Sequence[str]) -> list[Tensor]:
        if not storage.is_remote(self.store.root):
            return [self(key) for key in keys]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as requests:
            return list(requests.map(self, keys))
