import json
import os
import random
import shutil
from collections import defaultdict

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge, my_lcs

from captioning.errors import ReelcapError
from captioning.metrics import meteor
from captioning.metrics.cider import Cider
from captioning.metrics.predictions import read_predictions
from captioning.metrics.rouge import common_subsequence_length
from captioning.metrics.scores import clip_ciders, format_scores, paired_difference, score_captions

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")

PREDICTIONS = ["A man is cooking food.", "the dog runs", "two women sing a song"]
REFERENCES = [
    ["a man is cooking", "the guy cooks food in a pan"],
    ["a dog is running", "the dog runs"],
    ["two women sing a song on a stage"],
]


def random_corpus(seed):
    """Few words, so that n-grams repeat. Predictions may be empty or hold words that no reference has."""
    generator = random.Random(seed)
    words = ["a", "man", "dog", "runs", "red", "ball"][: generator.randint(1, 6)]

    def sentence(words, shortest):
        return " ".join(generator.choices(words, k=generator.randint(shortest, generator.choice([2, 14]))))

    clips = range(generator.randint(1, 8))
    references = [[sentence(words, 1) for _ in range(generator.randint(1, 5))] for _ in clips]
    return [sentence([*words, "new", "odd"], 0) for _ in clips], references


def as_coco(predictions, references):
    return dict(enumerate(references)), {clip: [caption] for clip, caption in enumerate(predictions)}


@pytest.mark.parametrize("seed", range(30))
def test_scores_equal_pycocoevalcap(seed):
    corpus = random_corpus(seed)
    ours, coco = score_captions(*corpus, meteor=False), as_coco(*corpus)
    cider, by_clip = CocoCider().compute_score(*coco)
    assert ours["bleu4"] == pytest.approx(100 * Bleu().compute_score(*coco, verbose=0)[0][3], abs=1e-9)
    assert ours["rouge_l"] == pytest.approx(100 * Rouge().compute_score(*coco)[0], abs=1e-9)
    assert ours["cider"] == pytest.approx(100 * cider, abs=1e-9)
    assert clip_ciders(*corpus) == pytest.approx(100 * by_clip, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_cider_takes_token_ids_and_any_batch_of_clips(seed):
    predictions, references = random_corpus(seed)
    ids = defaultdict(lambda: -(2**40) + len(ids))
    cider = Cider([[[ids[word] for word in text.split()] for text in clip] for clip in references])
    pairs = [(text, clip) for text in predictions for clip in reversed(range(len(references)))]
    ours = cider.score([[ids[word] for word in text.split()] for text, _ in pairs], [c for _, c in pairs])
    expected = [
        CocoCider().compute_score(*as_coco([text] * len(references), references))[1][::-1]
        for text in predictions
    ]
    assert ours == pytest.approx(np.concatenate(expected), abs=1e-12)
    assert cider.score([], []).shape == (0,)


def test_common_subsequence_of_long_captions():
    generator = random.Random(0)
    a, b = generator.choices("abcd", k=150), generator.choices("abcd", k=90)
    assert common_subsequence_length(a, b) == common_subsequence_length(b, a) == my_lcs(a, b)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("references", [REFERENCES, [["..."], [""], ["!"]]])
def test_empty_predictions_score_zero(references):
    result = score_captions(["", " ", "?"], references, meteor=False)
    assert [result[metric] for metric in ("bleu4", "rouge_l", "cider")] == pytest.approx([0, 0, 0], abs=1e-3)
    assert result["distinct"] == 1 / 3
    assert meteor.meteor_score(np.zeros((1, 23))) == 0


@pytest.mark.parametrize(("predictions", "references"), [([], []), (["a"], [[]]), (["a"], [["a"], ["b"]])])
def test_predictions_need_references(predictions, references):
    with pytest.raises(ReelcapError):
        score_captions(predictions, references)


@pytest.mark.parametrize(
    ("java", "reason"),
    [
        (None, "it needs Java"),
        ("echo Unable to locate a Java Runtime >&2; exit 1", "Unable to locate a Java Runtime"),
        (f'echo $$ > "$0.pid"; exec {shutil.which("sleep")} 60', "no answer"),
    ],
)
def test_without_working_java_only_meteor_is_missing(java, reason, tmp_path, monkeypatch, caplog):
    if java:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{java}\n")
        (tmp_path / "java").chmod(0o755)
    if reason == "no answer":
        monkeypatch.setattr(meteor, "START_SECONDS", 0.5)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = score_captions(PREDICTIONS, REFERENCES)
    assert result == json.loads(json.dumps(score_captions(PREDICTIONS, REFERENCES, meteor=False)))
    assert result["meteor"] is None
    assert "METEOR   not computed" in format_scores(result)
    assert reason in caplog.text
    for pid_file in tmp_path.glob("*.pid"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid_file.read_text()), 0)


@needs_java
def test_meteor_equals_the_jar_on_awkward_text(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    cases = [
        ("the man cooks a meal", ["a man is cooking food", "the guy cooks"]),
        ("a dog", ["a ||| dog"]),
        ("a |||| dog\nruns\r", ["a dog\u2028runs ||", "| a\ncat"]),
        ("猫 é \ud83d", ["犬 è \ud83d"]),
        ("", ["a dog"]),
        ("a dog", [""]),
    ]
    statistics = meteor.meteor_statistics(
        [text.split(" ") for text, _ in cases], [[text.split(" ") for text in texts] for _, texts in cases]
    )
    # pycocoevalcap's values for the same text without separators: each clip, then the corpus.
    rows = np.vstack([statistics, statistics.sum(axis=0)])
    assert meteor.meteor_score(rows) == pytest.approx(
        [0.2109090909, 1.0, 0.3454561699, 0.0571428571, 0.0, 0.0, 0.2381128161], abs=1e-9
    )


def test_intervals_agree_with_the_normal_approximation():
    corpora = [random_corpus(seed) for seed in range(60)]
    predictions, references = ([item for corpus in corpora for item in corpus[side]] for side in (0, 1))
    result = score_captions(predictions, references, meteor=False)
    ciders = clip_ciders(predictions, references)
    low, high = result["intervals"]["cider"]
    assert high - low == pytest.approx(2 * 1.96 * ciders.std() / len(ciders) ** 0.5, rel=0.1)
    for metric in ("bleu4", "rouge_l", "cider"):
        assert result["intervals"][metric][0] < result[metric] < result["intervals"][metric][1]
    assert result["settings"].startswith("refs:1-5|")


def test_paired_difference_agrees_with_the_normal_approximation():
    generator = np.random.default_rng(1)
    b, noise = generator.uniform(0, 200, 400), generator.normal(size=400)
    a = b + (noise - noise.mean()) / noise.std() + 1.645 / 20  # 1.645 standard errors: p is 0.1
    result = paired_difference(a, b)
    assert result["difference"] == pytest.approx(1.645 / 20)
    assert result["interval"] == pytest.approx([(1.645 - 1.96) / 20, (1.645 + 1.96) / 20], abs=0.01)
    assert result["p_value"] == pytest.approx(0.1, abs=0.025)
    assert paired_difference(b, b) == {"difference": 0, "interval": [0, 0], "p_value": 1}


@needs_java
def test_published_scn_scores(real_data):
    references = defaultdict(list)
    for line in (real_data / "msvd/sents_test_lc_nopunc.txt").read_text("utf-8").splitlines():
        clip, caption = line.split("\t")
        references[clip].append(caption)
    predictions = (real_data / "msvd/youtube2text_scn_test.txt").read_text("utf-8").splitlines()
    result = score_captions(predictions, [references[f"vid{1301 + i}"] for i in range(len(predictions))])
    published = {"bleu4": 51.0957, "meteor": 33.5409, "rouge_l": 70.5537, "cider": 77.6731, "clips": 670}
    assert {metric: result[metric] for metric in published} == pytest.approx(published, abs=5e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "p.jsonl",
            '{"video": "-a.mp4", "error": "damaged"}\n{"video": "7", "caption": "a café, at night"}\n',
        ),
        ("p.csv", 'video,caption,error\r\n\'-a.mp4,,damaged\r\n7,"a café, at night",\r\n'),
        ("p.csv", "Video;Caption\n-a.mp4;\n7;a café, at night\n7;a café, at night\n"),
        ("p.json", '[{"image_id": "-a.mp4", "caption": ""}, {"image_id": 7, "caption": "a café, at night"}]'),
        ("p.json", '{"-a.mp4": "", "7": "a café, at night"}'),
        ("p.json", '{"-a.mp4": null, "7": ["a café, at night"]}'),
    ],
)
def test_prediction_layouts(name, text, encoding, tmp_path):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_predictions(tmp_path / name) == {"-a.mp4": "", "7": "a café, at night"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("video,caption\na,a dog\na,a cat\n", "two different captions for 'a'"),
        ("video,caption,start,end\na,a dog,0,1\na,a cat,1,2\n", "one for each whole video"),
        ('{"a": "a dog", "a": "a cat"}', "'a' twice"),
        ("video,caption\n,a dog\n", "names no video"),
        ("video,guess\na,a dog\n", "no caption column .* under the names video and caption.$"),
        ("", "holds no captions"),
    ],
)
def test_unclear_predictions_are_refused(text, cause, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(ReelcapError, match=cause):
        read_predictions(tmp_path / "p.csv")
