"""Frames as pictures, and pictures inside a page."""

import base64
import io

from PIL import Image

from captioning.video.frames import Frames


def thumbnails(frames: Frames, height: int) -> list[Image.Image]:
    """Of frames that were sampled at their display shape."""
    pictures = [Image.fromarray(window[len(window) // 2]) for window in frames.pixels]
    # Bounded, so that a freak shape cannot make a strip of any length.
    width = min(max(round(height * pictures[0].width / pictures[0].height), height // 2), 3 * height)
    return [picture.resize((width, height)) for picture in pictures]


def side_by_side(pictures: list[Image.Image], gap: int = 2) -> Image.Image:
    strip = Image.new(
        "RGB", (sum(picture.width + gap for picture in pictures) - gap, pictures[0].height), "white"
    )
    left = 0
    for picture in pictures:
        strip.paste(picture, (left, 0))
        left += picture.width + gap
    return strip


def data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
