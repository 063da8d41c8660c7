import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Tokenizer

import reelcap
from captioning.backbones.meanings import backbone_with_text, word_meanings
from captioning.backbones.networks import CLIP, SIGLIP, build_network
from captioning.backbones.weights import find_tokenizer, find_weights
from captioning.errors import ReelcapError
from captioning.features.streams import FeatureConfig


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_CACHE", str(tmp_path / "cache"))


@torch.no_grad()
def test_clips_words_match_the_pictures_that_they_name():
    words = ["vermilion", "green", "blue", "x" * 500, "猫"]
    pictures = torch.eye(3).view(3, 1, 3, 1, 1).expand(-1, -1, -1, 224, 224)
    matches = word_meanings(CLIP, words) @ build_network(CLIP, find_weights(CLIP))(pictures)[0].T
    assert matches.argmax(0).tolist() == [0, 1, 2]


@pytest.mark.slow
@torch.no_grad()
def test_siglips_words_are_those_of_transformers():
    transformers = pytest.importorskip("transformers")
    published = transformers.SiglipTextModel(transformers.SiglipTextConfig(vocab_size=256_000)).eval()
    weights = load_file(find_weights(SIGLIP))
    weights |= {name.removeprefix("text_model."): tensor for name, tensor in weights.items()}
    assert not published.load_state_dict(weights, strict=False).missing_keys
    words, tokenizer = ["skateboarders", "dog", "gâteau"], Tokenizer.from_file(find_tokenizer(SIGLIP))
    tokenizer.enable_padding(length=64)
    expected = published(torch.tensor([tokenizer.encode(word).ids for word in words])).pooler_output
    assert F.cosine_similarity(word_meanings(SIGLIP, words), expected).min() > 0.998


def test_a_cache_that_cannot_be_written_changes_nothing(tmp_path, monkeypatch):
    made, kept = word_meanings(CLIP, ["dog", "cat"]), word_meanings(CLIP, ["dog", "cat"])
    (tmp_path / "file").touch()
    monkeypatch.setenv("REELCAP_CACHE", str(tmp_path / "file"))
    assert torch.equal(word_meanings(CLIP, ["dog", "cat"]), made) and torch.equal(kept, made)


def test_a_staged_folder_holds_the_tokenizer(tmp_path, monkeypatch):
    reelcap.weights(CLIP, out=tmp_path / "staged")
    monkeypatch.setenv("REELCAP_WEIGHTS", str(tmp_path / "staged"))
    assert word_meanings(CLIP, ["dog"]).shape == (1, 512)
    (file,) = (tmp_path / "staged").glob("*.json")
    file.write_text("<html>")
    with pytest.raises(ReelcapError, match="is not a tokenizer"):
        word_meanings(CLIP, ["cat"])
    file.unlink()
    with pytest.raises(ReelcapError, match=r"no tokenizer .* run `reelcap weights clip-b32"):
        find_tokenizer(CLIP)


@pytest.mark.parametrize(
    ("settings", "backbone"),
    [
        ({}, CLIP),
        ({"backbones": [SIGLIP, CLIP]}, SIGLIP),
        ({"whole_frame": False, "grid": 1}, CLIP),
        ({"whole_frame": False}, None),
        ({"backbones": ["vgg16", CLIP]}, None),
        ({"weights": {CLIP: "mine.safetensors"}}, None),
        ({"imported": "features"}, None),
    ],
)
def test_which_backbone_lends_its_text_tower(settings, backbone):
    assert backbone_with_text(FeatureConfig(**settings)) == backbone
