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


DEFAULT_LIMITS = Limits()
