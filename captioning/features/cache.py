"""A bounded local copy of features on S3, so that epochs do not fetch them again."""

import functools
import os
import shutil
import sqlite3
from contextlib import suppress

import diskcache
from safetensors import deserialize

from captioning import storage
from captioning.errors import ReelcapError

LIMIT_VARIABLE = "REELCAP_CACHE_GB"
DEFAULT_GIGABYTES = 50


class DownloadCache:
    def __init__(self) -> None:
        folder = storage.cache_folder() / "features-from-s3"
        self.files = diskcache.Cache(folder)
        room = (shutil.disk_usage(folder).free + self.files.volume()) // 2
        self.files.reset("size_limit", min(_limit_bytes(), room))

    def read(self, location: str) -> bytes:
        content = self.files.get(location)
        if content is None:
            content = storage.read_bytes(location)
            deserialize(content)  # a damaged file that was kept would outlive its repair
            with suppress(OSError, sqlite3.OperationalError):  # a full disk only makes reading slower
                self.files[location] = content
        return content


def _limit_bytes() -> int:
    try:
        return int(float(os.environ.get(LIMIT_VARIABLE) or DEFAULT_GIGABYTES) * 1e9)
    except (ValueError, OverflowError):
        raise ReelcapError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 20") from None


download_cache = functools.cache(DownloadCache)
