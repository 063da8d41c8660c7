"""A bounded local copy of features on S3, so that epochs do not fetch them again."""

import functools
import os

import diskcache

from captioning import storage

DEFAULT_GIGABYTES = 50


class DownloadCache:
    def __init__(self) -> None:
        limit = float(os.environ.get("REELCAP_CACHE_GB", DEFAULT_GIGABYTES)) * 1e9
        self.files = diskcache.Cache(storage.cache_folder() / "features-from-s3", size_limit=int(limit))

    def read(self, location: str) -> bytes:
        content = self.files.get(location)
        if content is None:
            content = self.files[location] = storage.read_bytes(location)
        return content


download_cache = functools.cache(DownloadCache)
