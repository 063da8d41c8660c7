import csv
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captioning.datasets.check import summary
from captioning.datasets.clips import Clip, Dataset
from captioning.datasets.read import match_ids, read_dataset
from captioning.errors import ReelcapError

HEADER = ["video", "caption", "split"]
ROWS = [
    ["007", "une crème brûlée à Noël", "train"],
    ["007", 'a man says "hi", then; leaves', "train"],
    ["NA", "el niño está aquí", "val"],
    ["my clip.v2", "a dog runs", "test"],
]
CLEAN = Dataset(
    [
        Clip("007", (ROWS[0][1], ROWS[1][1]), "train", None),
        Clip("NA", (ROWS[2][1],), "val", None),
        Clip("my clip.v2", (ROWS[3][1],), "test", None),
    ],
    [],
)


def table(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def records(rows=ROWS):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def json_lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def read(folder, name, content, **columns):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset([str(folder / name)], columns=columns)


def captions(dataset):
    return {clip.id: list(clip.captions) for clip in dataset.clips}


SAVED = {
    "clean.csv": table(lineterminator="\n"),
    "old-mac.csv": table(lineterminator="\r"),
    "semicolons.csv": "sep=;\r\n" + table(delimiter=";"),
    "bom.csv": table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "windows.csv": table().encode("cp1252"),
    "unicode.txt": table(delimiter="\t").encode("utf-16"),
    "no-bom.TSV": table(delimiter="\t").encode("utf-16-be"),
    "title.csv": table([["Captions; final, really"], [], HEADER, ROWS[0], ["", "", ""], [], *ROWS[1:]]),
    "joined.csv": table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "padded.csv": table(
        [[" Video ID", "CAPTION ", "Split"]] + [[f" {v} ", c, f"{s.upper()} "] for v, c, s in ROWS]
    ),
    "newlines.csv": table([HEADER] + [[v, c.replace(" ", "\r\n", 1), s] for v, c, s in ROWS]),
    "extensions.csv": table([HEADER, ROWS[0]] + [[f"{v}.MP4", c, s] for v, c, s in ROWS[1:]]),
    "row-numbers.csv": table([["id", *HEADER]] + [[n, *row] for n, row in enumerate(ROWS)]),
    "lists.csv": pd.DataFrame(records()).groupby(["video", "split"]).agg(list).to_csv(),
    "lines.jsonl": json_lines(records()).encode("utf-8-sig"),
    "list.json": json.dumps(records()),
    "wrapped.json": json.dumps({"version": 1, "data": records()}),
    "table.parquet": pd.DataFrame(records()).to_parquet(),
    "sheet.xlsx": workbook(notes=[["read me"]], data=[["Title"], [], HEADER, [], *ROWS]),
    "sheets.xlsx": workbook(**{s: [HEADER[:2]] + [r[:2] for r in ROWS if r[2] == s] for *_, s in ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_clean_data_set(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == CLEAN


@pytest.mark.parametrize("text", ["é", "un café", "não há coração", "på ön", "Größe", "a man’s “dog” – 5€"])
def test_short_windows_files_keep_their_accents(tmp_path, text):
    content = f"video,caption\na,{text}\n".encode("cp1252")
    assert captions(read(tmp_path, "a.csv", content)) == {"a": [text]}


LAYOUTS = {
    "no-header.csv": ("a.mp4,a dog\nb.mp4,a cat\n", {"a": ["a dog"], "b": ["a cat"]}),
    "wide.csv": ("file,caption_1,caption_2\na,x,y\nb,z,\n", {"a": ["x", "y"], "b": ["z"]}),
    "unquoted.tsv": ('video\tcaption\na\t"Up" plays\nb\t"so\n', {"a": ['"Up" plays'], "b": ['"so']}),
    "numbers.xlsx": (workbook(a=[HEADER[:2], [7.0, "x_x000D_\ny"]]), {"7": ["x y"]}),
    "map.json": ('{"a": ["x", "y"], "b.mp4": "z"}', {"a": ["x", "y"], "b": ["z"]}),
    "one.jsonl": ('{"id": 1.10, "caption": "x"}', {"1.10": ["x"]}),
    "vatex.json": ('[{"videoID": "a", "enCap": ["x", "y"], "chCap": ["男"]}]', {"a": ["x", "y"]}),
    "coco.json": (
        '{"images": [{"id": 1, "file_name": "a.mp4"}, {"id": 2}], "annotations":'
        '[{"id": 2, "image_id": 1, "caption": "x"}, {"id": 1, "image_id": 2, "caption": "y"}]}',
        {"a": ["x"], "2": ["y"]},
    ),
    "activitynet.json": (
        '{"v_a": {"duration": 9, "timestamps": [[0, 4.5], [4.5, 9]], "sentences": ["x", " y"]}}',
        {"v_a@0-4.5": ["x"], "v_a@4.5-9": ["y"]},
    ),
    "msr-vtt.csv": ("video_id,url,category,start time,end time,caption\nv1,u,3,137,149,x\n", {"v1": ["x"]}),
    "AllVideoDescriptions.txt": ("# About\n\n-a_1_2 x, y\u2028z\n-a_1_2 #1\n", {"-a_1_2": ["x, y z", "#1"]}),
    "corpus.csv": (
        "VideoID,Start,End,WorkerID,Language,Description\n-a,1,2,9,English,x\n\n-a,1,2,8,Slovene,y\n",
        {"-a_1_2": ["x"]},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(tmp_path, name):
    content, expected = LAYOUTS[name]
    assert captions(read(tmp_path, name, content)) == expected


@pytest.mark.parametrize(
    ("start", "end", "seconds"),
    [
        ("4,5", "1,250", (4.5, 1.25)),
        ("0E+00", "1,250.5", (0, 1250.5)),
        ("1.250,5", "1 251", (1250.5, 1251)),
        ("1:02.5", "01:00:02,250", (62.5, 3602.25)),
    ],
)
def test_times(tmp_path, start, end, seconds):
    [clip] = read(tmp_path, "a.csv", f"video;Start (s);End (s);caption\na;{start};{end};x\n").clips
    assert (clip.start, clip.end) == seconds


def test_columns_can_be_named_or_left_out(tmp_path):
    content = "Datei,Text,Beschreibung,start,end,set\na,no,yes,1,2,kitchen\n"
    dataset = read(tmp_path, "a.csv", content, video="datei", caption="Beschreibung", start="", split="")
    assert captions(dataset) == {"a": ["yes"]}
    with pytest.raises(ReelcapError, match="no column 'Teil'"):
        read(tmp_path, "a.csv", content, video="datei", split="Teil")
    with pytest.raises(ReelcapError, match="Did you mean 'caption'"):
        read(tmp_path, "a.csv", content, captoin="Text")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "Datei;Satz\na;x\n", "'Datei', 'Satz'.*--column video=NAME"),
        ("a.csv", 'video,caption\na,"x\nb,y\n', "line 2.*quotes"),
        ("a.csv", "video,caption\na,x, and y\n", "row 2 has more cells"),
        ("a.csv", "video,caption,split\na,x,trian\n", "row 2.*'trian'"),
        ("a.csv", "video,Video,caption\na,b,x\n", "two columns"),
        ("a.csv", "video,start_ms,end_ms,caption\na,1,2,x\n", "--column start=NAME"),
        ("a.csv", "video,start,end,caption\na,1,,x\n", "row 2: only one of start and end"),
        ("a.csv", "video,start,end,caption\na,nan,2,x\n", "'nan' is not a time"),
        ("a.csv", "video;start;end;caption\na;1;1,250;x\n", "decimals or thousands"),
        ("a.csv", "video,caption\na,мужчина играет на гитаре\n".encode("cp1251"), "Save it as UTF-8"),
        ("a.csv", "video,caption\n", "no captions"),
        ("a.csv", "", "no captions"),
        ("a.txt", "a man walks\na dog runs\n", "no video column"),
        ("a.txt", "v1\ttrain\tx\n", "more than a name and a caption"),
        ("a.json", '{"a": "x", "a": "y"}', "'a' twice"),
        ("a.json", '[{"video": "a", "caption": {"en": "x"}}]', "record 1: a list or object"),
        ("a.json", '{"a": {"timestamps": [[0, 1]], "sentences": ["x", "y"]}}', "for each sentence"),
        ("a.jsonl", '{"video": "a", "caption": "x"}\n{"video":', "line 2"),
        ("a.xlsx", SAVED["sheet.xlsx"][:900], "not a readable Excel"),
        ("a.xlsx", workbook(old=[HEADER], new=[HEADER]), "'old' and 'new'"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        ("a.parquet", SAVED["table.parquet"][:-9], "not a readable Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(ReelcapError, match=f"{name}.*{cause}"):
        read(tmp_path, name, content)


words = st.lists(st.text("abé男ж,;|'\"\\#07", min_size=1, max_size=6), min_size=1, max_size=4).map(" ".join)
WRITERS = {
    "a.csv": lambda rows: table([HEADER, *rows]),
    "b.csv": lambda rows: table([["Title"], HEADER, *rows], delimiter=";").encode("utf-8-sig"),
    "a.tsv": lambda rows: table([HEADER, *rows], delimiter="\t").encode("utf-16"),
    "a.jsonl": lambda rows: json_lines(records(rows)),
    "a.parquet": lambda rows: pd.DataFrame(records(rows)).to_parquet(),
    "a.xlsx": lambda rows: workbook(a=[HEADER, *rows]),
}


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(list(WRITERS)), st.dictionaries(words, st.lists(words, min_size=1), min_size=1))
def test_what_is_written_is_read(tmp_path_factory, name, expected):
    expected = {video.replace("\\", "-"): texts for video, texts in expected.items()}
    rows = [[video, text, "test"] for video, texts in expected.items() for text in texts]
    assert captions(read(tmp_path_factory.getbasetemp(), name, WRITERS[name](rows))) == expected


FILES = SAVED | {name: content for name, (content, _) in LAYOUTS.items()}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path_factory, name, where, lost, added):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    cut = int(where * len(content))
    try:
        read(tmp_path_factory.getbasetemp(), name, content[:cut] + added + content[cut + lost :])
    except ReelcapError as error:
        assert name in str(error) and "\n" not in str(error)


keys = st.sampled_from(
    [
        "videos",
        "sentences",
        "images",
        "annotations",
        "video_id",
        "id",
        "caption",
        "timestamps",
        "split",
        "train",
    ]
)
json_values = st.recursive(
    st.sampled_from([None, True, 1, "a", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(json_values)
def test_json_of_any_shape_is_read_or_refused(tmp_path_factory, value):
    try:
        dataset = read(tmp_path_factory.getbasetemp(), "any.json", json.dumps(value))
    except ReelcapError as error:
        assert "any.json" in str(error)
    else:
        assert all(isinstance(text, str) for clip in dataset.clips for text in clip.captions)


@pytest.mark.parametrize(
    ("pattern", "counts"),
    [
        ("msrvtt/mini.json", [(600, 12000), (80, 1600), (120, 2400)]),
        ("msrvtt/half.json", [(3151, 63020), (244, 4880), (800, 16000)]),
        ("msvd/sents_*", [(1200, 48774), (100, 4290), (670, 27763)]),
    ],
)
def test_published_splits(real_data, pattern, counts):
    splits = summary(read_dataset([str(path) for path in real_data.glob(pattern)]))["splits"]
    assert [(split["clips"], split["captions"]) for split in splits.values()] == counts


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("testing_label", lambda content: [len(item["caption"]) for item in content]),
        ("vatex_sample5", lambda content: [len(item["enCap"]) for item in content]),
        ("msvd_val_cocofmt", lambda content: pd.DataFrame(content["annotations"]).image_id.value_counts()),
        (
            "anet_entities_val_2",
            lambda content: pd.Series(
                [f"{k}{t}" for k in content for t in content[k]["timestamps"]]
            ).value_counts(),
        ),
    ],
)
def test_published_layouts(real_data, name, count):
    path = real_data / f"annotations/{name}.json"
    clips = read_dataset([str(path)]).clips
    assert sorted(len(clip.captions) for clip in clips) == sorted(count(json.loads(path.read_text())))


def test_msvd_names_give_the_published_split_lists(real_data, tmp_path):
    lists = {s: (real_data / f"msvd/{s}_list.txt").read_text().split() for s in ("train", "val", "test")}
    dataset = read(
        tmp_path, "all.txt", "".join(f"{name} a dog\n" for names in lists.values() for name in names)
    )
    assert {split: [clip.id for clip in dataset.split(split)] for split in lists} == lists


def test_msvd_sentences_find_their_clips_through_the_mapping(real_data):
    dataset = read_dataset([str(real_data / "msvd/sents_test_lc_nopunc.txt")], str(real_data / "msvd/clips"))
    assert (len(dataset.clips), dataset.missing_clips) == (3, 667)
    names = [clip.video.location for clip in dataset.clips]
    ids = [clip.id for clip in dataset.clips]
    assert match_ids(names, ids, dataset.aliases) == dict(zip(names, ids, strict=True))
