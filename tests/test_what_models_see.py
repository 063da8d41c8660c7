"""On generated clips, where the right answer is known: where an object is, and which way it moves."""

import csv
import itertools
import random

import pytest
import torch
from PIL import Image

import reelcap
from benchmarks.plain import word_log_probabilities
from captioning.describer import Describer
from captioning.saliency import saliency
from captioning.search import SearchConfig
from captioning.vocabulary import START, Vocabulary
from reelcap.shapes import COLOURS, SHAPES, Figure, render
from tests.test_equations import make_clips, make_model
from tests.without_ray import train_without_ray

QUARTERS = [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)]


def write_captions(folder, rows):
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("video", "caption", "split"), *rows])
    return folder / "captions.csv"


@pytest.mark.parametrize(("order", "encoder"), [("S-C-T", "none"), ("T", "bilstm")])
@torch.no_grad()
def test_saliency_equals_the_papers_equations(order, encoder):
    model, clip = make_model(order, encoder), make_clips()[0]
    vocabulary = Vocabulary.build([list("abcdef")], 1)
    found = saliency(Describer(model, vocabulary, SearchConfig(), 20), clip, "B, e a.")
    sentence = torch.tensor([[START, *vocabulary.encode("bea")]])
    assert found.words == ["b", "e", "a"]
    for probes, got in [(clip[:, None], found.by_frame), (clip.view(-1, 1, 1, 7), found.by_region)]:
        losses = -torch.cat(
            [word_log_probabilities(model, probe[None], sentence) for probe in probes]
        ).T  # eq. 25
        scaled = (losses.amax(1, True) - losses) / (losses.amax(1, True) - losses.amin(1, True))  # eq. 26
        assert got.reshape(3, -1) == pytest.approx(scaled.numpy())
    assert found.attention.sum((1, 2)) == pytest.approx(1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_a_words_saliency_peaks_on_its_object(seed, tmp_path):
    """In the test clips, two objects lie in two of four regions, so chance is 25%.

    A third of the training clips have one object, as a probe has. A model that has seen only pairs reads a pair
    into every probe, and its saliency then depends on the seed.
    """
    chance, rows, places = random.Random(0), [], {}
    for number in range(130):
        name, split = f"{number}.mp4", "train" if number < 90 else "val" if number < 100 else "test"
        objects = 1 if number < 30 else 2
        where = dict(
            zip(chance.sample(list(COLOURS), objects), chance.sample(range(4), objects), strict=True)
        )
        spots = {
            colour: [share + chance.uniform(-0.04, 0.04) for share in QUARTERS[at]]
            for colour, at in where.items()
        }
        render(
            tmp_path / name,
            [Figure(colour, chance.choice(SHAPES), at, at, 0.16) for colour, at in spots.items()],
        )
        rows += [
            (name, " and ".join(f"a {colour} shape" for colour in order), split)
            for order in itertools.permutations(where)
        ]
        if split == "test":
            places[name] = where
    settings = ["features.frames=1", "train.epochs=4", f"train.seed={seed}"]
    train_without_ray(tmp_path, write_captions(tmp_path, rows), tmp_path / "run", settings)
    captioner, hits = reelcap.Captioner.load(tmp_path / "run/model"), []
    for name, where in places.items():
        found = saliency(
            captioner.describer,
            captioner.features(tmp_path / name),
            "a {} shape and a {} shape".format(*where),
        )
        hits += [
            found.by_region[found.words.index(colour)].argmax() % 4 == at for colour, at in where.items()
        ]
    print(f"{sum(hits)} of {len(hits)} peaks lie on their object")
    assert sum(hits) >= 0.8 * len(hits)


@pytest.mark.parametrize(
    ("backbone", "forecast"),
    [("tiny", False), ("tiny", True), pytest.param("inception-v3", False, marks=pytest.mark.slow)],
)
def test_att_bil_sl_tells_a_clip_from_its_reverse(backbone, forecast, tiny_settings, tmp_path):
    """The forecast sees no motion, so it must not outvote a model that does."""
    chance, rows = random.Random(0), []
    for number in range(70):
        split = "train" if number < 40 else "val" if number < 50 else "test"
        colour, shape, height = chance.choice(list(COLOURS)), chance.choice(SHAPES), chance.uniform(0.3, 0.7)
        # A random backbone hardly knows where a shape is, so for that one the shape starts off the edge.
        shift = -0.3 if backbone == "tiny" else 0
        left, right = ((shift + chance.uniform(x, x + 0.1), height) for x in (0.15, 0.75))
        for way, ends in {"right": (left, right), "left": (right, left)}.items():
            render(tmp_path / f"{number}{way}.mp4", [Figure(colour, shape, *ends)])
            rows.append((f"{number}{way}.mp4", f"a shape moves {way}", split))
    chosen = [setting for setting in tiny_settings if setting.startswith("features.") and backbone == "tiny"]
    # Four of twelve frames, at the middles of equal parts, are the same pictures in both directions.
    settings = [
        *chosen,
        "features.frames=4",
        f"search.forecast={forecast}",
        "model={channels: 32, hidden: 32}",
        "train={min_epoch_steps: 100, epochs: 6, patience: 6, batch_captions: 32}",
    ]
    run = train_without_ray(
        tmp_path, write_captions(tmp_path, rows), tmp_path / "run", settings, "att-bil-sl-reduced"
    )
    captioner, test = reelcap.Captioner.load(tmp_path / "run/model"), run.prepared.dataset.split("test")
    right = sum(captioner.caption(clip.video.location) == clip.captions[0] for clip in test)
    print(f"{right} of {len(test)} directions are right")
    assert right >= 0.9 * len(test)


def test_explain_draws_a_png_and_a_page_in_which_text_stays_text(tiny_model, shapes, tmp_path):
    video = tmp_path / "<b>clip.mp4"
    video.write_bytes((shapes.videos / "clip000.mp4").read_bytes())
    found = reelcap.explain(tiny_model, video, out=tmp_path / "own.png")
    assert " ".join(found.words) == reelcap.Captioner.load(tiny_model).caption(video)
    assert Image.open(tmp_path / "own.png").height > 96 * len(found.words)
    found = reelcap.explain(
        tiny_model, video, out=tmp_path / "given.html", sentence="a <script>red $\\frac$ circle"
    )
    page = (tmp_path / "given.html").read_text()
    assert page.count('src="data:image/jpeg') == page.count("src=") == len(found.words)
    assert "<script>" not in page and "<b>" not in page
    with pytest.raises(reelcap.ReelcapError, match=r"\.png or \.html"):
        reelcap.explain(tiny_model, video, out=video)
