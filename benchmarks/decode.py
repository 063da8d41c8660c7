"""8 exact frames from a 10-minute 720p file at 30 fps with a key frame every 250, against decoding it all."""

import io
from pathlib import Path

import av
import numpy as np

from benchmarks.timing import rate
from captioning import storage
from captioning.video.frames import sample_frames

WIDTH, HEIGHT, FPS, KEY_INTERVAL = 1280, 720, 30, 250
FRAMES = 10 * 60 * FPS
COUNT, SIZE = 8, 224


def run() -> dict[str, object]:
    path = storage.cache_folder() / "benchmarks" / "decode-720p.mp4"
    if not path.exists():
        storage.write_bytes(path, _repeated(_one_group()))
    results = {}
    ours = rate(lambda: results.update(ours=sample_frames(str(path), COUNT, SIZE).pixels[:, 0]), 1, repeats=5)
    baseline = rate(lambda: results.update(baseline=_decode_all(path)), 1, repeats=1)
    np.testing.assert_array_equal(results["ours"], results["baseline"])
    return {"ours": ours, "baseline": baseline, "unit": "files/s"}


def _decode_all(path: Path) -> np.ndarray:
    """On every core, and scaling only the frames that it keeps."""
    wanted = {FRAMES * (2 * part + 1) // (2 * COUNT) for part in range(COUNT)}
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        kept = (frame for number, frame in enumerate(container.decode(video=0)) if number in wanted)
        return np.array(
            [frame.reformat(SIZE, SIZE, "rgb24", interpolation="BICUBIC").to_ndarray() for frame in kept]
        )


def _one_group() -> io.BytesIO:
    """A textured object crossing a panning textured scene, with x264's default settings."""
    random = np.random.default_rng(0)
    noise = av.VideoFrame.from_ndarray(random.integers(0, 256, (90, 160, 3), np.uint8))
    scene = noise.reformat(2 * WIDTH, 2 * HEIGHT, interpolation="BICUBIC").to_ndarray()
    thing = random.integers(0, 256, (40, 40, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", FPS, width=WIDTH, height=HEIGHT, gop_size=KEY_INTERVAL)
        for step in range(KEY_INTERVAL):
            picture = scene[step : step + HEIGHT, 3 * step : 3 * step + WIDTH].copy()
            picture[step : step + 240, 4 * step : 4 * step + 240] = thing
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return file


def _repeated(group: io.BytesIO) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as output:
        for repeat in range(FRAMES // KEY_INTERVAL):
            with av.open(io.BytesIO(group.getvalue()), "r") as source:
                video = source.streams.video[0]
                stream = output.streams[0] if repeat else output.add_stream_from_template(video)
                shift = round(repeat * KEY_INTERVAL / (FPS * video.time_base))
                for packet in source.demux(video):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return file.getvalue()
