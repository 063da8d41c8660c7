from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from captioning.settings import Settings

ORDERS = ("T-S-C", "T-C-S", "S-T-C", "S-C-T", "C-T-S", "C-S-T", "ST-C", "C-ST")
NO_ATTENTION = "none"


class FeatureShape(NamedTuple):
    regions: int
    channels: int


class ModelConfig(Settings):
    order: str = Field("S-C-T", description="Attentions in the order they apply, or none for mean pooling")
    encoder: Literal["none", "bilstm"] = "none"
    encoder_skip: bool = Field(False, description="Add an encoder layer's input to its output, if as wide")
    standardize: bool = Field(
        True, description="Give each channel mean 0 and variance 1 on the training clips"
    )
    channels: int | None = Field(256, ge=1, description="Project features to this width; null keeps them")
    positions: bool = Field(True, description="Add embeddings of a feature's time and region")
    hidden: int = Field(256, ge=1)
    embedding: int = Field(128, ge=1)
    attention_width: int = Field(64, ge=1)
    channel_attention_width: int = Field(8, ge=1)
    common_words: int | None = Field(
        None, ge=5, description="The rest get a second softmax; null is one for all"
    )
    dropout: float = Field(0.4, ge=0, lt=1)
    feature_dropout: float = Field(0.25, ge=0, lt=1)

    @field_validator("order")
    @classmethod
    def each_axis_once(cls, order: str) -> str:
        if order.strip().lower() == NO_ATTENTION:
            return NO_ATTENTION
        names = [name.strip().upper() for name in order.split("-")]
        axes = [axis for name in names for axis in (("S", "T") if name == "ST" else (name,))]
        if len(set(axes)) < len(axes) or not all(names):
            raise ValueError(f"name each attention once, as in {', '.join(ORDERS)}")
        return "-".join(names)

    @property
    def attentions(self) -> list[str]:
        return [] if self.order == NO_ATTENTION else self.order.split("-")
