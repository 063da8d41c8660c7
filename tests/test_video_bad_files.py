import os
import random
import select
import socket
import struct
import zlib
from pathlib import Path

import av
import pytest

from captioning.video.frames import Limits, VideoError, VideoTooLarge, sample_frames
from captioning.video.segments import scan
from tests.video_clips import ffmpeg, numbered_clip, numbers_in, peak_megabytes

FAST_START = {"movflags": "faststart"}


def refusal(path):
    with pytest.raises(VideoError) as caught:
        sample_frames(str(path), 4, 48)
    assert "\n" not in str(caught.value) and Path(path).name not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("clip.mp4", b"", "is empty"),
        ("clip.mp4", b"<html>404 Not Found</html>", "not a video"),
        ("notes.txt", b"FFmpeg would draw this text as a video.\n" * 99, "not a video"),
        ("clip.avi", random.Random(0).randbytes(9999), "not a video"),
    ],
    ids=["empty", "web page", "text", "noise"],
)
def test_files_that_are_not_videos(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "not a regular file" in refusal(tmp_path / "pipe.mp4")
    assert "not a regular file" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "missing.mp4")


def test_sound_with_cover_art(tmp_path):
    inputs = ["-f", "lavfi", "-i", "sine=d=0.2", "-f", "lavfi", "-i", "color=s=32x32:d=0.04"]
    ffmpeg(*inputs, "-c:v", "mjpeg", "-disposition:v", "attached_pic", tmp_path / "song.mp4")
    assert "only cover art" in refusal(tmp_path / "song.mp4")


@pytest.mark.parametrize(
    ("extension", "muxer"), [("mp4", None), ("mp4", FAST_START), ("mkv", None), ("avi", None)]
)
@pytest.mark.parametrize("share", [0.3, 0.7, 0.9])
def test_part_of_a_download_is_not_taken_for_the_video(tmp_path, extension, muxer, share):
    path = numbered_clip(tmp_path / f"clip.{extension}", 100, muxer=muxer)
    os.truncate(path, int(os.path.getsize(path) * share))
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("container", ["matroska", "avi"])
def test_a_live_recording_states_no_size_and_is_read(tmp_path, container):
    (tmp_path / "live").write_bytes(
        ffmpeg("-i", numbered_clip(tmp_path / "clip.mp4", 20), "-f", container, "-")
    )
    assert numbers_in(sample_frames(str(tmp_path / "live"), 2, 48)) == [[5], [15]]


@pytest.mark.parametrize("name", ["clip.avi", "frame%03d.png", "concat:a|b.mp4", "-é .x.MP4", "list.m3u8"])
def test_the_name_means_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.rename(numbered_clip(tmp_path / "clip.mkv", 20), name)
    assert numbers_in(sample_frames(name, 2, 48)) == [[5], [15]]


def test_tags_in_a_legacy_encoding(tmp_path):
    path = Path(numbered_clip(tmp_path / "clip.avi", 20, codec="mpeg4"))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert numbers_in(sample_frames(str(path), 2, 48)) == [[5], [15]]


@pytest.mark.parametrize(
    "listing",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{folder}/other.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://127.0.0.1:{port}/other.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_nothing_that_a_file_names_is_opened(tmp_path, monkeypatch, listing):
    monkeypatch.chdir(tmp_path)
    numbered_clip(tmp_path / "other.ts", 20)
    with socket.create_server(("127.0.0.1", 0)) as server:
        Path("list.m3u8").write_text(listing.format(folder=tmp_path, port=server.getsockname()[1]))
        if "http" not in listing:
            with av.open("list.m3u8") as unguarded:
                assert next(unguarded.decode(video=0))
        assert "not a video" in refusal("list.m3u8")
        assert not select.select([server], [], [], 0)[0]


def damage_packets(path, numbers):
    with av.open(path) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    content = bytearray(Path(path).read_bytes())
    for position, size in (packets[number] for number in numbers):
        content[position : position + size] = b"\xff" * size
    Path(path).write_bytes(content)


def test_a_few_damaged_frames_are_passed_over_but_not_most(tmp_path):
    path = numbered_clip(tmp_path / "clip.mp4", 40, options={"g": "1"})
    damage_packets(path, [10])
    assert numbers_in(sample_frames(path, 2, 48)) == [[9], [30]]
    damage_packets(path, range(5, 38))
    assert "damaged" in refusal(path)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "avi", "ts"])
def test_random_damage_gives_frames_or_one_clear_error(tmp_path, extension):
    path = Path(numbered_clip(tmp_path / f"clip.{extension}", 40, options={"g": "10"}))
    clean, draw = path.read_bytes(), random.Random(0)
    for _ in range(40):
        content = bytearray(clean)
        for _ in range(draw.choice([1, 10, 100])):
            content[draw.randrange(len(content))] = draw.randrange(256)
        path.write_bytes(content)
        try:
            frames = sample_frames(str(path), 4, 16)
        except VideoError as error:
            assert "\n" not in str(error)
        else:
            assert frames.pixels.shape == (len(frames.times), 1, 16, 16, 3)
            assert frames.times == sorted(set(frames.times))


@pytest.mark.parametrize("extension", ["mp4", "avi", "ts"])
def test_each_limit_holds_just_past_its_value(tmp_path, extension):
    path = numbered_clip(tmp_path / f"clip.{extension}", 300)
    size = os.path.getsize(path)
    assert len(sample_frames(path, 4, 48, limits=Limits(size, 96 * 48, 30)).times) == 4
    for limits in (Limits(bytes=size - 1), Limits(pixels=96 * 48 - 1), Limits(duration_s=29)):
        with pytest.raises(VideoTooLarge, match="limit"):
            sample_frames(path, 4, 48, limits=limits)
        with pytest.raises(VideoTooLarge, match="limit"):
            next(scan(path, [(4, 48, 1)], limits))


def test_a_giant_frame_is_refused_before_it_takes_memory(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    side = 16_000  # 256 MB once decoded
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 3, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes((side // 8 + 1) * side), 1)
    chunks = map(chunk, [header, b"PLTE" + bytes(6), rows, b"IEND"])
    (tmp_path / "giant.mp4").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    script = f"""
from captioning.video.frames import VideoTooLarge, sample_frames
try:
    sample_frames({str(tmp_path / "giant.mp4")!r}, 1, 8)
except VideoTooLarge:
    raise SystemExit(0)
raise SystemExit("not refused")
"""
    assert peak_megabytes(script) < 150
