"""Local features: the objects that torchvision's Faster R-CNN ResNet-50 FPN, trained on COCO, finds."""

from functools import partial

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN, FasterRCNN_ResNet50_FPN_Weights
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import FrozenBatchNorm2d

PROPOSALS = 100
DETECTIONS = 10


class Detector(FasterRCNN):
    url = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.url
    size = 448
    window = 1
    channels = 1024

    def __init__(self) -> None:
        # The COCO weights were trained with frozen batch norm and no epsilon.
        norm = partial(FrozenBatchNorm2d, eps=0.0)
        super().__init__(
            resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=norm),
            num_classes=91,
            min_size=self.size,
            max_size=self.size,
            rpn_post_nms_top_n_test=PROPOSALS,
            # No threshold: a frame without a COCO object is described by its best guesses.
            box_score_thresh=0.0,
            box_detections_per_img=DETECTIONS,
        )
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """RGB in 0..1 [n, 1, 3, size, size] to [n, channels].

        The box head's features of the most confident detections, averaged by confidence; zeros for none.
        """
        images, _ = self.transform(list(pixels[:, 0]))
        maps = {level: values.float() for level, values in self.backbone(images.tensors).items()}
        # 16 bits would move boxes by whole pixels and tie their confidences.
        with torch.autocast(pixels.device.type, enabled=False):
            proposals, _ = self.rpn(images, maps)
            detections, _ = self.roi_heads(maps, proposals, images.image_sizes)
            boxes = [found["boxes"] for found in detections]
            features = self.roi_heads.box_head(self.roi_heads.box_roi_pool(maps, boxes, images.image_sizes))
            shares = [found["scores"] / found["scores"].sum() for found in detections]
            by_frame = features.split(list(map(len, boxes)))
            return torch.stack([share @ rows for share, rows in zip(shares, by_frame, strict=True)])
