"""What a request may ask for, and what it gets."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from captioning.settings import Settings

MAX_BEAM_WIDTH = 16


class Options(Settings):
    beam_width: int | None = Field(None, ge=1, le=MAX_BEAM_WIDTH, description="By default, the model's own")
    alternatives: int = Field(
        0, ge=0, le=MAX_BEAM_WIDTH, description="List this many captions, best first. Widens a narrower beam"
    )
    segments: bool = Field(False, description="Also caption each shot")
    saliency: bool = Field(False, description="Say where the model looked for each word")

    @model_validator(mode="after")
    def beam_holds_alternatives(self) -> Self:
        if self.beam_width and self.alternatives > self.beam_width:
            raise ValueError("alternatives cannot be over beam_width")
        return self


class Saliency(BaseModel):
    words: list[str]
    times: list[float] = Field(description="Of the frames that the model saw, in seconds")
    by_frame: list[list[float]] = Field(description="[word][frame], from 0 to 1")
    by_region: list[list[list[float]]] | None = Field(
        None, description="[word][frame][region], row by row over the whole picture. Absent without a grid"
    )


class Scored(BaseModel):
    caption: str
    log_probability: float


class Described(Scored):
    alternatives: list[Scored] | None = None
    saliency: Saliency | None = None


class Segment(Described):
    start: float
    end: float


class Reply(Described):
    model: str = Field(description="The identity of the model that answered")
    segments: list[Segment] | None = None
    subtitles: dict[str, str] | None = Field(None, description="The segments as files, under vtt and srt")
    seconds: dict[str, float] = Field(description="The time spent, by stage")


class Failure(BaseModel):
    error: str
