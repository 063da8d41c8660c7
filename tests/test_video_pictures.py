import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc

from captioning.video.frames import VideoError, sample_frames
from captioning.video.hdr import tone_map
from tests.video_clips import difference, ffmpeg, ffmpeg_frames

COLOURS = np.array([[[190, 40, 40], [40, 180, 60], [50, 60, 190], [30, 30, 30], [128, 128, 128]]], np.uint8)
DISPLAY_SHAPES = {
    "media3_bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4": (640, 1137),
    "media3_sample_rotate_and_reflect.mp4": (1080, 720),
    "media3_bear-vp9-odd-dimensions.webm": (121, 161),
    "moviepy_bitmap.mp4": (1, 1),
}


def colour_bars(tmp_path, filters, *tags):
    (tmp_path / "bars.rgb").write_bytes(COLOURS.repeat(32, 0).repeat(32, 1).tobytes())
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "160x32", "-i", tmp_path / "bars.rgb"]
    ffmpeg(*raw, "-vf", filters, *tags, "-c:v", "ffv1", tmp_path / "bars.mkv")
    return sample_frames(str(tmp_path / "bars.mkv"), 1, None).pixels[0, 0, 16, 16::32].astype(int)


@pytest.mark.parametrize(
    ("matrix", "tag", "levels", "layout"),
    [
        ("bt601", "smpte170m", "tv", "yuv420p"),
        ("bt601", "unknown", "pc", "yuv420p"),
        ("bt601", "3", "tv", "yuv420p"),
        ("bt709", "bt709", "tv", "yuv420p"),
        ("bt709", "bt709", "pc", "yuv422p10le"),
        ("bt2020", "bt2020nc", "tv", "yuv444p10le"),
    ],
)
def test_colours_survive_each_matrix_and_range(tmp_path, matrix, tag, levels, layout):
    filters = f"scale=out_color_matrix={matrix}:out_range={levels},format={layout}"
    assert (
        np.abs(colour_bars(tmp_path, filters, "-colorspace", tag, "-color_range", levels) - COLOURS).max()
        <= 4
    )


def hdr_bars(tmp_path, transfer):
    if b" zscale " not in ffmpeg("-filters"):
        pytest.skip("this ffmpeg lacks zscale, which makes the HDR clip")
    filters = (
        "format=gbrp,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc"
        f":t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    )
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    return colour_bars(tmp_path, filters, *tags)


def test_pq_comes_back_as_the_picture_it_was_made_from(tmp_path):
    assert np.abs(hdr_bars(tmp_path, "smpte2084") - COLOURS).max() <= 6


def test_hlg_comes_back_as_the_picture_it_was_made_from(tmp_path):
    # zscale applies the system gamma to each channel, where BT.2100 applies it to luminance.
    # The two agree on greys, so colours are checked with the standard's forward equations.
    assert np.abs(hdr_bars(tmp_path, "arib-std-b67") - COLOURS)[0, 3:].max() <= 1
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    shown = (COLOURS / 255) ** 2.4 @ to_bt2020.T * 203 / 1000
    scene = shown * (shown @ [0.2627, 0.6780, 0.0593])[..., None] ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    ours = tone_map(np.rint(signal * 65535), ColorTrc.ARIB_STD_B67, ColorPrimaries.BT2020)
    assert np.abs(ours.astype(int) - COLOURS).max() <= 1


def test_hdr_highlights_stay_apart(tmp_path):
    filters = "format=yuv420p10le,geq=lum='560+floor(X/32)*50':cb=512:cr=512"
    greys = colour_bars(tmp_path, filters, "-color_trc", "smpte2084")[:, 1]
    assert greys[0] > 200 and (np.diff(greys) > 0).all()


def turned_clip(path, degrees, mirrored, layout):
    noise = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, width=80, height=48, pix_fmt=layout)
        stream.codec_context.colorspace = 1
        stream.set_display_rotation(degrees, hflip=mirrored)
        picture = av.VideoFrame.from_ndarray(noise).reformat(80, 48, layout, dst_colorspace="ITU709")
        container.mux(stream.encode(picture) + stream.encode())
    return str(path)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turned_clip_gives_the_pixels_of_its_upright_twin(tmp_path, degrees, mirrored):
    turned, twin = turned_clip(tmp_path / "turned.mp4", degrees, mirrored, "yuv420p"), tmp_path / "twin.mp4"
    ffmpeg("-i", turned, "-qp", "0", twin)
    for size in (32, None):
        np.testing.assert_array_equal(
            sample_frames(turned, 1, size).pixels, sample_frames(str(twin), 1, size).pixels
        )


def test_a_turned_clip_with_unequal_chroma_axes(tmp_path):
    path = turned_clip(tmp_path / "turned.mp4", 90, False, "yuv422p")
    upright = turned_clip(tmp_path / "upright.mp4", 0, False, "yuv422p")
    # H.264's 4:2:2 chroma lies at the left, which older ffmpeg programs must be told.
    turn = "scale=in_h_chr_pos=0:flags=bicubic,format=yuv444p,transpose=cclock"
    assert difference(sample_frames(path, 1, None).pixels[:, 0], ffmpeg_frames(upright, 80, 48, turn)) < 3


def test_pixels_that_are_not_square(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=60x40:d=0.04,setsar=2", tmp_path / "wide.mp4")
    assert sample_frames(str(tmp_path / "wide.mp4"), 1, None).pixels.shape == (1, 1, 40, 120, 3)


@pytest.mark.parametrize("disposition", ["attached_pic", "default"])
def test_a_poster_is_not_the_video(tmp_path, disposition):
    inputs = [
        "-f",
        "lavfi",
        "-i",
        "color=red:s=128x128:d=0.04",
        "-f",
        "lavfi",
        "-i",
        "color=blue:s=32x32:d=1",
    ]
    streams = [
        "-map",
        "0",
        "-map",
        "1",
        "-c:v:0",
        "mjpeg",
        "-c:v:1",
        "libx264",
        "-disposition:v:0",
        disposition,
    ]
    ffmpeg(*inputs, *streams, tmp_path / "clip.mp4")
    assert sample_frames(str(tmp_path / "clip.mp4"), 4, None).pixels.shape == (4, 1, 32, 32, 3)


def test_real_awkward_files_match_ffmpeg(real_data):
    refused = []
    paths = [*(real_data / "awkward").iterdir(), *sorted((real_data / "msvd" / "clips").iterdir())[1:4]]
    for path in paths:
        try:
            frames = sample_frames(str(path), 3, None, end=2)
        except VideoError as error:
            refused.append((path.name, str(error)))
            continue
        shape = frames.pixels.shape[2:4]
        assert shape == DISPLAY_SHAPES.get(path.name, shape)
        if "vvc" in path.name:  # older than FFmpeg 7 cannot decode it
            assert frames.times == pytest.approx([1 / 3, 1, 5 / 3])
            continue
        at_our_times = "+".join(f"lt(abs(t-{time}),0.002)" for time in frames.times)
        theirs = ffmpeg_frames(path, *shape, f"setpts=PTS-STARTPTS,trim=end=2,select='{at_our_times}'")
        # The 10-bit file is a test card, whose hard colour edges differ between FFmpeg versions.
        assert difference(frames.pixels[:, 0], theirs) < (3 if "10bits" in path.name else 1.5), path.name
    assert sorted(refused) == [
        ("media3_bear-id3.mp3", "the file has no video stream, only cover art"),
        ("media3_sample_audio_only.mp4", "the file has no video stream"),
    ]
