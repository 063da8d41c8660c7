import csv
import io
import json
import random
import re

import pytest

from captioning.errors import ReelcapError
from captioning.writers import merge_neighbours, write_rows
from tests.video_clips import ffmpeg

PARTS = [
    *[
        "a dog",
        "café",
        "猫",
        "<b>",
        "</b>",
        "&amp;",
        "{\\an8}",
        "\\N",
        "-->",
        "00:00:01,000 --> 00:00:02,000",
    ],
    *["\n", "\n\n", "\r", "\t", " ", "\u2028", "\x85", "\x1b[2J", "\0", "\udce9", "7"],
    *["=1+1", "+", "-", "@SUM(A1)", ";", ",", '"'],
]
SEGMENT = {"video": "a.mp4", "start": 59.9996, "end": 3661.5, "caption": "a <dog> & co"}
FAILURE = {"video": "b.mp4", "error": "the file is empty"}


def written(rows, format):
    file = io.StringIO()
    write_rows(rows, format, file)
    return file.getvalue().encode().decode()


def awkward_rows(seed, count=300):
    draw = random.Random(seed)

    def text():
        return "".join(draw.choices(PARTS, k=draw.randint(1, 5)))

    video = text()
    return [
        {"video": video, "start": 37.25 * n, "end": 37.25 * (n + 1), "caption": text()} for n in range(count)
    ]


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("text", "a.mp4\t00:01:00.000-01:01:01.500\ta <dog> & co\nb.mp4\terror: the file is empty\n"),
        (
            "csv",
            "video,start,end,caption,error\n"
            "a.mp4,60.000,3661.500,a <dog> & co,\nb.mp4,,,,the file is empty\n",
        ),
        ("vtt", "WEBVTT\n\n00:01:00.000 --> 01:01:01.500\na &lt;dog&gt; &amp; co\n\n"),
        ("srt", "1\n00:01:00,000 --> 01:01:01,500\na ‹dog› & co\n\n"),
    ],
)
def test_exact_output(format, content):
    assert written([SEGMENT, FAILURE], format) == content


@pytest.mark.parametrize("seed", range(3))
def test_json_lines_lose_nothing(seed):
    rows = awkward_rows(seed)
    assert [json.loads(line) for line in written(rows, "jsonl").splitlines()] == rows


@pytest.mark.parametrize("seed", range(3))
def test_text_has_one_printable_line_a_row(seed):
    lines = [line.split("\t") for line in written(awkward_rows(seed), "text").splitlines()]
    assert len(lines) == 300
    assert all(len(fields) == 3 and "".join(fields).isprintable() for fields in lines)


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("seed", range(3))
def test_no_cell_is_a_formula_in_any_locale(seed, delimiter):
    lines = written(awkward_rows(seed), "csv").splitlines()
    assert len(lines) == 301
    for line in lines:
        (cells,) = csv.reader([line], delimiter=delimiter)
        assert delimiter == ";" or len(cells) == 5
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells), line


@pytest.mark.parametrize("format", ["vtt", "srt"])
@pytest.mark.parametrize("seed", range(2))
def test_ffmpeg_reads_back_every_cue_as_plain_text(tmp_path, format, seed):
    rows = [row for row in awkward_rows(seed) if re.search(r"\w", row["caption"])]
    (tmp_path / f"cues.{format}").write_text(written(rows, format), encoding="utf-8")
    styled = ffmpeg("-i", tmp_path / f"cues.{format}", "-f", "ass", "-").decode()
    cues = [line.split(",", 9) for line in styled.splitlines() if line.startswith("Dialogue:")]
    for row, (_, start, end, *_, text) in zip(rows, cues, strict=True):
        times = [
            sum(float(part) * 60**n for n, part in enumerate(at.split(":")[::-1])) for at in (start, end)
        ]
        assert times == [row["start"], row["end"]]
        assert re.findall(r"\w", text) == re.findall(r"\w", row["caption"].replace("\udce9", "udce9"))
        assert not re.search(r"[{\\]", text), "a style code"


@pytest.mark.parametrize(
    ("rows", "format", "cause"),
    [
        ([{"video": "a.mp4", "caption": "a dog"}], "srt", "--segments"),
        ([SEGMENT, SEGMENT | {"video": "b.mp4"}], "vtt", "one video"),
        ([], "xml", "choose from text, jsonl"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(rows, format, cause):
    with pytest.raises(ReelcapError, match=cause):
        written(rows, format)


@pytest.mark.parametrize("format", ["text", "jsonl", "csv", "vtt", "srt"])
def test_each_row_is_on_disk_before_the_next_is_made(tmp_path, format):
    def rows():
        yield SEGMENT
        assert "dog" in (tmp_path / "out").read_text(encoding="utf-8")

    with open(tmp_path / "out", "w", encoding="utf-8") as file:
        write_rows(rows(), format, file)


def test_only_touching_segments_of_one_video_with_one_caption_merge():
    def row(video, start, end, caption):
        return {"video": video, "start": start, "end": end, "caption": caption}

    whole = {"video": "b", "caption": "cat"}
    apart = [row("a", 3, 4, "cat"), row("a", 5, 6, "cat"), row("b", 6, 7, "cat"), whole, whole, FAILURE]
    rows = [
        row("a", 0, 1, "dog"),
        row("a", 1, 2, "dog"),
        row("a", 2, 3, "dog"),
        *apart,
        row("c", 0, 1, "dog"),
    ]
    assert list(merge_neighbours(rows)) == [row("a", 0, 3, "dog"), *apart, row("c", 0, 1, "dog")]
    assert rows[0]["end"] == 1
