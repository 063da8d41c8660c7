"""Small videos whose every frame shows its own number, and the ffmpeg program as the independent reader."""

import shutil
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

BITS = 12


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("the ffmpeg program is not installed")
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def ffmpeg_frames(path, height, width, filters="null"):
    scale = f"{filters},scale={width}:{height}:flags=bicubic"
    raw = ffmpeg("-i", path, "-an", "-vf", scale, "-vsync", "0", "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def difference(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs).mean()


def numbered(number, width=96, height=48):
    """Faint stripes in Gray code, so that neighbours are alike and the encoder predicts one from another."""
    code = number ^ (number >> 1)
    stripes = np.array([160 if code >> bit & 1 else 96 for bit in range(BITS)], np.uint8)
    return np.tile(stripes.repeat(width // BITS)[None, :, None], (height, 1, 3))


def numbers_in(frames):
    height, width = frames.pixels.shape[2:4]
    bits = frames.pixels[:, :, height // 2, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1] > 128
    binary = np.bitwise_xor.accumulate(bits[..., ::-1], axis=-1)[..., ::-1]
    return (binary @ 2 ** np.arange(BITS)).tolist()


def write_clip(path, pictures, codec="libx264", fps=10, times_ms=None, options=None, muxer=None):
    with av.open(path, "w", container_options=muxer) as container:
        stream = container.add_stream(codec, fps, options=options)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times_ms:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts = times_ms[number] if times_ms else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def numbered_clip(path, length, **settings):
    return write_clip(path, [numbered(number) for number in range(length)], **settings)


def peak_megabytes(script):
    """Of a fresh process that runs the script."""
    # A process's peak starts at its parent's, so a small one stands between pytest and the script.
    measure = (
        "import resource, subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", measure, script]))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
