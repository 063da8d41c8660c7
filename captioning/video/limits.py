from dataclasses import dataclass

from captioning.errors import ReelcapError


class VideoError(ReelcapError):
    """The message gives the cause without the path, which the caller adds."""


class VideoTooLarge(VideoError):
    pass


@dataclass(frozen=True)
class Limits:
    bytes: int = 500 * 10**9
    pixels: int = 8192 * 8192  # in one frame
    duration_s: float = 48 * 3600

    def check_bytes(self, count: int) -> None:
        if count > self.bytes:
            raise VideoTooLarge(f"the file has {count:,} bytes, over the limit of {self.bytes:,}")

    def check_pixels(self, width: int, height: int) -> None:
        if width * height > self.pixels:
            raise VideoTooLarge(f"frames are {width}x{height}, over the limit of {self.pixels:,} pixels")

    def check_duration(self, seconds: float) -> None:
        if seconds > self.duration_s:
            raise VideoTooLarge(f"the video is longer than the limit of {self.duration_s:g} s")


DEFAULT_LIMITS = Limits()
