"""Each file is checked in a process whose memory and processor time are capped."""

import json
import os
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from captioning.datasets.files import MAX_FILE_BYTES, MAX_ROWS

CAPPED_CHECK = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
if sys.platform == "linux":  # macOS does not enforce it
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
from captioning.datasets.check import check_dataset, summary
from captioning.datasets.read import read_dataset
from captioning.errors import ReelcapError
from captioning.text import TextConfig
try:
    print(json.dumps(summary(check_dataset(read_dataset(sys.argv[1:]), TextConfig()))))
except ReelcapError as error:
    print(error)
"""


def capped_check(path):
    command = [sys.executable, "-c", CAPPED_CHECK, path]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # or each core's buffers count against the cap
    return subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.slow
def test_a_million_rows(tmp_path):
    with open(tmp_path / "a.csv", "w", encoding="utf-8") as file:
        file.write("video,caption\n")
        for n in range(1_000_000):
            file.write(f"v{n // 10}.mp4,\"A man's dog isn't at café {n % 50_000}, it runs.\"\n")
    splits = json.loads(capped_check(tmp_path / "a.csv"))["splits"].values()
    assert [sum(split[key] for split in splits) for key in ("clips", "captions")] == [100_000, 1_000_000]


def huge_file(path):
    with open(path, "wb") as file:
        file.truncate(100 * MAX_FILE_BYTES)


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(MAX_FILE_BYTES + 1))


def repeated_text(path):
    texts = pa.DictionaryArray.from_arrays([0] * 10**6, ["x" * 10_000])
    pq.write_table(pa.table({"video": ["a"] * 10**6, "caption": texts}), path, store_schema=False)


def text(make):
    return lambda path: path.write_text(make())


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("huge.csv", huge_file, "over 250 MB"),
        ("bomb.xlsx", zip_bomb, "over 250 MB"),
        ("bomb.parquet", repeated_text, "over 250 MB"),
        ("rows.txt", text(lambda: "v1 x" + "\n" * (MAX_ROWS + 1)), "over 5,000,000 rows"),
        ("caption.csv", text(lambda: "video,caption\na," + "x" * 10_001), "row 2: a caption has over 10,000"),
        ("cell.csv", text(lambda: "video,caption\na," + "x " * 10**7), "line 2: a cell is too long"),
        ("caption.json", text(lambda: json.dumps({"a": "x " * 10**7})), "a caption has over 10,000"),
        ("name.json", text(lambda: json.dumps({"a/" * 10**6: "x"})), "name has over 1,000"),
        (
            "keys.json",
            text(lambda: json.dumps([{f"caption{n}": "x"} for n in range(10**5)])),
            "1,000 different",
        ),
        ("deep.json", text(lambda: "[" * 10**6), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_input_past_a_limit_is_refused(tmp_path, name, make, cause):
    make(tmp_path / name)
    assert cause in capped_check(tmp_path / name)
