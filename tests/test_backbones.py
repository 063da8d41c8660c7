import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file, save_model

from captioning.backbones.int8 import Int8Linear
from captioning.backbones.networks import CLIP, SIGLIP, SMALL_SIGLIP, TIMM_NAMES, build_network
from captioning.backbones.weights import find_weights
from captioning.device import gains_from_vnni, has_int8_kernels, mixed_precision
from captioning.errors import ReelcapError
from captioning.features.extractor import PUBLISHED_INCEPTION, Backbone, resolve_streams
from captioning.features.streams import FeatureConfig, join
from captioning.video.frames import Frames, sample_frames

TIMM_CLIP = "vit_base_patch32_clip_quickgelu_224.openai"


def reference_output(network, pixels):
    settings = timm.data.resolve_model_data_config(network)
    mean, std = (torch.tensor(settings[name]).view(3, 1, 1) for name in ("mean", "std"))
    return network.eval()((pixels[:, 0] - mean) / std)


@torch.no_grad()
def test_clip_gives_timms_embedding_from_the_published_weights_and_from_other_layouts(tmp_path):
    source = {
        "hf_hub_id": "timm/vit_base_patch32_clip_224.openai",
        "hf_hub_filename": "open_clip_model.safetensors",
    }
    pixels = torch.rand(2, 1, 3, 224, 224)
    reference = timm.create_model(TIMM_CLIP, pretrained=True, pretrained_cfg_overlay=source)
    expected = reference_output(reference, pixels)
    save_model(reference, tmp_path / "timm.safetensors")
    parallel = {f"module.{name}": tensor for name, tensor in load_file(find_weights(CLIP)).items()}
    save_file(parallel, tmp_path / "parallel.safetensors")
    for file in (find_weights(CLIP), *tmp_path.iterdir()):
        whole, regions = build_network(CLIP, file)(pixels)
        torch.testing.assert_close(F.normalize(whole), F.normalize(expected), atol=1e-5, rtol=0)
        assert regions.shape == (2, 512, 7, 7)


@torch.no_grad()
def test_inception_gives_the_map_before_its_last_pool_from_the_published_weights():
    pixels = torch.rand(2, 1, 3, 299, 299)
    expected = reference_output(
        timm.create_model(TIMM_NAMES["inception-v3"], pretrained=True, num_classes=0), pixels
    )
    whole, regions = build_network("inception-v3", find_weights("inception-v3"))(pixels)
    assert regions.shape == (2, 2048, 8, 8)
    assert resolve_streams(FeatureConfig(backbones=["inception-v3"]))[0].weights_digest == PUBLISHED_INCEPTION
    torch.testing.assert_close([whole, regions.mean((2, 3))], [expected, expected], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_siglip_gives_the_embedding_of_transformers_from_the_published_weights(real_data):
    transformers = pytest.importorskip("transformers")
    published = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).eval()
    weights = load_file(find_weights(SIGLIP))
    weights |= {name.removeprefix("vision_model."): tensor for name, tensor in weights.items()}
    assert not published.load_state_dict(weights, strict=False).missing_keys
    expected = published(2 * real_pixels(real_data, 224)[:, 0] - 1).pooler_output
    for name, size, least in [(SIGLIP, 224, 0.9999), (SMALL_SIGLIP, 160, 0.85)]:
        whole, regions = build_network(name, find_weights(name))(real_pixels(real_data, size))
        assert F.cosine_similarity(whole, expected).min() > least
        assert regions.shape[1:] == (768, size // 16, size // 16)


def test_loading_a_default_model_imports_nothing_slow():
    program = """
import sys
from captioning.backbones import networks, weights
from reelcap.commands.caption import caption
from captioning.model_folder import read_model
read_model(sys.argv[1])
networks.build_network("clip-b32", weights.find_weights("clip-b32"))
print(sorted({"timm", "torchvision", "torch._dynamo", "sympy"} & set(sys.modules)))
"""
    model = Path(__file__).parent / "released/2/model"
    assert subprocess.check_output([sys.executable, "-c", program, model], text=True) == "[]\n"


def real_pixels(real_data, size):
    frames = sample_frames(str(real_data / "msvd/clips/_9iG5Ge01PM_3_11.avi"), 2, size)
    return torch.from_numpy(frames.pixels).permute(0, 1, 4, 2, 3) / 255


needs_int8 = pytest.mark.skipif(not has_int8_kernels(), reason="needs an x86 CPU")


@needs_int8
@torch.no_grad()
def test_an_int8_layer_is_close_despite_a_huge_channel_and_ignores_its_neighbours():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(256, 48), torch.randn(2, 5, 256)
    tokens[..., 7] = 40
    tokens[1] *= 1000
    found = Int8Linear(layer)(tokens)
    assert ((found - layer(tokens)).norm(dim=2) / layer(tokens).norm(dim=2)).max() < 0.03
    torch.testing.assert_close(Int8Linear(layer)(tokens[:1]), found[:1])


@needs_int8
@torch.no_grad()
def test_clip_in_int8_stays_close_to_fp32(real_data):
    network, pixels = build_network(CLIP, find_weights(CLIP)), real_pixels(real_data, 224)
    exact = network(pixels)
    network.use_int8()
    for found, expected in zip(network(pixels), exact, strict=True):
        assert F.cosine_similarity(found, expected).mean() > 0.995


@pytest.mark.skipif(not gains_from_vnni(torch.device("cpu")), reason="needs AVX-512 VNNI")
@pytest.mark.parametrize("mixed", [False, True])
@torch.no_grad()
def test_inception_in_int8_stays_close_to_fp32_and_ignores_a_frames_neighbours(real_data, mixed):
    network, pixels = build_network("inception-v3", find_weights("inception-v3")), real_pixels(real_data, 299)
    exact = network(pixels)
    network.use_int8()
    with mixed_precision(torch.device("cpu"), mixed):
        together, alone = network(pixels), network(pixels[:1])
    for found, expected, most in zip(together, exact, (0.08, 0.14), strict=True):
        assert (found - expected).norm() / expected.norm() < most
    assert F.cosine_similarity(alone[0], together[0][:1]) > 0.999


@pytest.mark.parametrize("name", ["xception", "test_vit", "test_resnet", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_a_timm_model_loads_from_a_file(name, tmp_path):
    saved = timm.create_model(TIMM_NAMES.get(name, name))
    save_file(saved.state_dict(), tmp_path / "weights.safetensors")
    saved.reset_classifier(0)
    network = build_network(name, find_weights(name, str(tmp_path / "weights.safetensors")))
    pixels = torch.rand(1, 1, 3, network.size, network.size)
    whole, regions = network(pixels)
    torch.testing.assert_close(whole, reference_output(saved, pixels), atol=1e-4, rtol=1e-4)
    assert regions.shape[1] == whole.shape[1] and regions.shape[2] == regions.shape[3] > 1


def test_there_is_no_fallback_to_random_weights(tmp_path, monkeypatch):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "other.safetensors")
    torch.save({}, tmp_path / "pickled.pt")
    with pytest.raises(ReelcapError, match="do not fit its architecture"):
        build_network("test_resnet", str(tmp_path / "other.safetensors"))
    with pytest.raises(ReelcapError, match="pickled weights are not opened"):
        find_weights("test_resnet", str(tmp_path / "pickled.pt"))
    with pytest.raises(ReelcapError, match="the nearest is 'inception-v3'"):
        find_weights("inception-3")
    monkeypatch.setenv("REELCAP_WEIGHTS", str(tmp_path))
    with pytest.raises(ReelcapError, match="no weights for xception"):
        find_weights("xception")


def test_other_weights_are_another_stream_and_regions_go_row_by_row(tmp_path):
    config = FeatureConfig(
        backbones=["test_convnext"], weights={"test_convnext": str(tmp_path / "w.safetensors")}
    )
    streams = []
    for _ in range(2):
        save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "w.safetensors")
        streams += resolve_streams(config)
    assert streams[0] != streams[1]
    backbone = Backbone.load(streams[1], config.weights["test_convnext"])
    pixels = np.zeros((2, 1, backbone.size, backbone.size, 3), np.uint8)
    pixels[1, 0, :30, -30:] = 255
    regions = backbone.embed([Frames(pixels, [0, 1])])[0]["regions"].float()
    assert (regions[1] - regions[0]).norm(dim=1).argmax() == 1


def test_streams_are_joined_frame_by_frame():
    first = {"whole": torch.tensor([[1], [2]]), "regions": torch.tensor([[[3], [4]], [[5], [6]]])}
    motion = {"whole": torch.tensor([[7], [8]])}
    assert join([first, motion], True).tolist() == [[[3, 1, 7], [4, 1, 7]], [[5, 2, 8], [6, 2, 8]]]
    assert join([first, motion], False).tolist() == [[[3, 7], [4, 7]], [[5, 8], [6, 8]]]
    assert join([{"whole": first["whole"]}, motion], False).tolist() == [[[1, 7]], [[2, 8]]]
