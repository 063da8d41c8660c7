"""SigLIP 2's image tower: timm's architecture, with the weights file that Google publishes."""

import torch
import torch.nn.functional as F

from captioning.backbones.image import ImageNetwork, Weights, as_map, unfilled
from captioning.backbones.int8 import round_linears

# timm's name for each layer, and the published one.
BLOCK_LAYERS = {
    "norm1": "layer_norm1",
    "attn.proj": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
OTHER_LAYERS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}


class SiglipNetwork(ImageNetwork):
    def __init__(self, architecture: str, weights_file: str | None, size: int = 224) -> None:
        super().__init__(architecture, weights_file, img_size=size, **unfilled(weights_file))
        self.size = size

    def rename(self, weights: Weights) -> Weights:
        published = {name.removeprefix("vision_model."): tensor for name, tensor in weights.items()}
        places = as_map(published["embeddings.position_embedding.weight"][None])
        # Picked, not blended: for a smaller picture, blended places drift twice as far from the full-size result.
        places = F.interpolate(places, self.network.patch_embed.grid_size, mode="nearest-exact")
        renamed = {
            "pos_embed": places.flatten(2).mT.contiguous(),
            "attn_pool.latent": published["head.probe"],
        }
        for kind in ("weight", "bias"):
            renamed |= {f"{ours}.{kind}": published[f"{name}.{kind}"] for ours, name in OTHER_LAYERS.items()}
            pooling, width = published[f"head.attention.in_proj_{kind}"], self.network.embed_dim
            renamed |= {f"attn_pool.q.{kind}": pooling[:width], f"attn_pool.kv.{kind}": pooling[width:]}
            for index in range(len(self.network.blocks)):
                block, layer = f"blocks.{index}", f"encoder.layers.{index}"
                for ours, name in BLOCK_LAYERS.items():
                    renamed[f"{block}.{ours}.{kind}"] = published[f"{layer}.{name}.{kind}"]
                renamed[f"{block}.attn.qkv.{kind}"] = torch.cat(
                    [published[f"{layer}.self_attn.{part}_proj.{kind}"] for part in "qkv"]
                )
        return renamed

    def use_int8(self) -> None:
        round_linears(self.network.blocks)
