from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from captioning.model.config import ORDERS
from captioning.search import MAX_BEAM_WIDTH
from captioning.settings import Settings


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def is_a_range(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low <= high, and low above 0 for log")
        return self


DEFAULT_SPACE: dict[str, list[Any] | Range | None] = {
    "model.order": list(ORDERS),
    "model.dropout": Range(low=0.1, high=0.6),
    "train.l2": Range(low=1e-6, high=1e-3, log=True),
    "train.label_smoothing": Range(low=0, high=0.2),
    "train.learning_rate": Range(low=1e-3, high=8e-3, log=True),
}


class TuneConfig(Settings):
    trials: int = Field(10, ge=1)
    minutes: float | None = Field(None, gt=0, description="Stop the trials after this long")
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)] | None] = Field(
        DEFAULT_SPACE, description="Choices or a range, by setting; null leaves a setting as it is"
    )
    grace_epochs: int = Field(1, ge=1, description="Every trial trains this long before it can be stopped")
    reduction: int = Field(3, ge=2, description="One trial in this many goes on at each comparison")
    finalists: int = Field(3, ge=1, description="How many trials get their search settings tuned")
    beam_widths: list[Annotated[int, Field(ge=1, le=MAX_BEAM_WIDTH)]] = Field([1, 2, 3, 5, 8], min_length=1)
    length_penalties: list[Annotated[float, Field(ge=0)]] = Field([0, 0.5, 1], min_length=1)
    max_latency_ms: float | None = Field(None, gt=0, description="For the search of one caption, on a worker")
