import re

import pytest
import torch
from torch.nn import functional as F
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights, faster_rcnn

from captioning.backbones.detector import DETECTIONS, PROPOSALS, Detector
from captioning.backbones.i3d import I3D, max_pool, pad_same


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def i3d():
    model = I3D()
    for name, tensor in model.state_dict().items():
        if name.endswith("conv3d.weight"):
            torch.nn.init.kaiming_normal_(tensor)  # keeps the signal alive through all the layers
    return model


def test_i3d_has_the_checkpoint_layout(i3d):
    shapes = {name: tuple(tensor.shape) for name, tensor in i3d.state_dict().items()}
    blocks = ["3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c"]
    units = ["Conv3d_1a_7x7", "Conv3d_2b_1x1", "Conv3d_2c_3x3"]
    units += [
        f"Mixed_{block}.b{branch}" for block in blocks for branch in ["0", "1a", "1b", "2a", "2b", "3b"]
    ]
    parts = ["conv3d.weight", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"]
    logits = {"logits.conv3d.weight", "logits.conv3d.bias"}
    assert set(shapes) == {f"{unit}.{part}" for unit in units for part in parts} | logits
    inputs = [shapes[f"Mixed_{block}.b0.conv3d.weight"][1] for block in blocks]
    assert inputs == [192, 256, 480, 512, 512, 512, 528, 832, 832]  # as in GoogLeNet
    assert shapes["logits.conv3d.weight"] == (400, 1024, 1, 1, 1)


def test_i3d_loads_a_copy_saved_with_batch_counters(i3d):
    i3d.load_state_dict(i3d.state_dict() | {"Mixed_3b.b0.bn.num_batches_tracked": torch.tensor(5)})


@pytest.mark.parametrize(
    ("side", "kernel", "stride", "before", "after"),
    [(224, 7, 2, 2, 3), (8, 3, 2, 0, 1), (7, 3, 2, 1, 1), (8, 3, 1, 1, 1), (1, 2, 2, 0, 1), (8, 2, 2, 0, 0)],
)
def test_same_padding(side, kernel, stride, before, after):
    padded = pad_same(torch.ones(1, 1, side, 1, 1), (kernel, 1, 1), (stride, 1, 1))
    assert padded.flatten().tolist() == [0] * before + [1] * side + [0] * after


def test_i3d_pool_equals_one_that_ignores_the_padding():
    x = torch.rand(1, 2, 4, 5, 6)
    assert torch.equal(max_pool(x, (3, 3, 3), (1, 1, 1)), F.max_pool3d(x, 3, 1, padding=1))


def test_i3d_sees_motion_and_not_its_batch_neighbours(i3d):
    clip = torch.rand(1, I3D.window, 3, 64, 64)
    forward, backward, grey = i3d(torch.cat([clip, clip.flip(1), torch.full_like(clip, 0.5)]))
    assert forward.shape == (I3D.channels,)
    assert (forward - backward).norm() > 0.01 * forward.norm()
    assert not grey.any()  # mid-grey is scaled to 0
    torch.testing.assert_close(i3d(clip)[0], forward, rtol=1e-3, atol=1e-3)


class SmallDetector(Detector):
    size = 64


@pytest.fixture(scope="module")
def checkpoint():
    """Random weights under the names of the published file, which is older than torchvision's own names."""
    torch.manual_seed(0)
    weights = {}
    for name, tensor in SmallDetector().state_dict().items():
        name = re.sub(r"(_blocks\.\d)\.0", r"\1", name).replace("rpn.head.conv.0.0", "rpn.head.conv")
        weights[name] = tensor * 0.1 if name.endswith("bn3.weight") else tensor  # keeps values moderate
    return weights


@pytest.fixture
def detector(checkpoint):
    model = SmallDetector()
    model.load_state_dict(checkpoint)
    return model


def test_detector_equals_torchvision_with_coco_settings(detector, checkpoint, monkeypatch):
    coco = FasterRCNN_ResNet50_FPN_Weights.COCO_V1
    monkeypatch.setattr(type(coco), "get_state_dict", lambda *args, **kwargs: checkpoint)
    reference = faster_rcnn.fasterrcnn_resnet50_fpn(
        weights=coco, min_size=64, max_size=64, box_score_thresh=0, rpn_post_nms_top_n_test=PROPOSALS
    ).eval()
    assert list(detector.state_dict()) == list(reference.state_dict())
    pixels = torch.rand(2, 1, 3, 64, 64)
    for frame, ours in zip(pixels, detector(pixels), strict=True):
        [found] = reference(frame)
        maps = reference.backbone(reference.transform(frame)[0].tensors)
        heads = reference.roi_heads
        features = heads.box_head(heads.box_roi_pool(maps, [found["boxes"][:DETECTIONS]], [(64, 64)]))
        confidence = found["scores"][:DETECTIONS, None]
        assert features.shape == (DETECTIONS, Detector.channels)
        torch.testing.assert_close(
            ours, (confidence * features).sum(0) / confidence.sum(), rtol=1e-3, atol=1e-4
        )


def test_detector_gives_zeros_when_it_finds_nothing(detector):
    detector.roi_heads.box_predictor.cls_score.bias[0] = 1000  # certain of the background
    assert torch.equal(detector(torch.rand(2, 1, 3, 64, 64)), torch.zeros(2, Detector.channels))


def test_both_run_in_mixed_precision(i3d, detector):
    for model in (i3d, detector):
        pixels = torch.rand(1, model.window, 3, 32, 32)
        with torch.autocast("cpu", torch.bfloat16):
            mixed = model(pixels)
        assert F.cosine_similarity(mixed.float(), model(pixels)) > 0.95
