from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from captioning.errors import ReelcapError
from captioning.settings import Settings, describe_error
from captioning.video.limits import Limits
from training.team import Node, Team

MEGABYTE = 10**6

Overrides = Mapping[str, Any] | Sequence[str]


class ServeConfig(Settings):
    min_replicas: int = Field(1, ge=0, description="0 lets an idle server free everything")
    max_replicas: int | None = Field(None, ge=1, description="Follows from the cluster unless it is set")
    cpus_per_replica: int | None = Field(None, ge=1)
    gpus_per_replica: float | None = Field(None, ge=0, le=1)
    upscale_delay_s: float = Field(3, ge=0)
    downscale_delay_s: float = Field(300, ge=0)
    batch_size: int = Field(8, ge=1, le=64, description="Requests that one replica works on at once")

    max_requests: int | None = Field(None, ge=1, description="At once; by default, two batches a replica")
    max_upload_mb: float = Field(250, gt=0)
    max_held_mb: float = Field(1000, gt=0, description="Of all uploads at once")
    max_pixels: int = Field(4096 * 4096, ge=1, description="In one frame")
    max_duration_s: float = Field(1800, gt=0)
    stall_timeout_s: float = Field(60, gt=0, description="For an upload or a decoder that makes no progress")
    timeout_s: float = Field(600, gt=0, description="For a whole request")

    @model_validator(mode="after")
    def bounds_agree(self) -> Self:
        if self.max_replicas and self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is over max_replicas")
        if self.max_upload_mb > self.max_held_mb:
            raise ValueError("max_upload_mb is over max_held_mb; raise that too")
        return self

    @property
    def limits(self) -> Limits:
        return Limits(int(self.max_upload_mb * MEGABYTE), self.max_pixels, self.max_duration_s)

    def sized_for(self, nodes: Sequence[Node]) -> "ServeConfig":
        """With every open size filled in: a replica for each GPU share, or else for each core up to eight."""
        has_gpus = any(node.gpus for node in nodes)
        share = int(has_gpus) if self.gpus_per_replica is None else self.gpus_per_replica
        most = _room(nodes, self.cpus_per_replica or 1, share)
        replicas = self.max_replicas or max(most if share else min(most, 8), self.min_replicas, 1)
        cpus = next((cpus for cpus in (4, 3, 2) if _room(nodes, cpus, share) >= replicas), 1)
        sizes = {
            "max_replicas": replicas,
            "gpus_per_replica": share,
            "cpus_per_replica": self.cpus_per_replica or cpus,
            "max_requests": self.max_requests or 2 * self.batch_size * replicas,
        }
        return self.model_copy(update=sizes)

    def require_room(self, nodes: Sequence[Node]) -> None:
        """Ray would wait for ever."""
        cpus, gpus = self.cpus_per_replica or 1, self.gpus_per_replica or 0
        if (most := _room(nodes, cpus, gpus)) < max(self.min_replicas, 1):
            raise ReelcapError(
                f"the cluster has room for {most} replicas of {cpus} CPU and {gpus:g} GPU; "
                "lower min_replicas, cpus_per_replica or gpus_per_replica"
            )


def _room(nodes: Sequence[Node], cpus: int, gpus: float) -> int:
    return Team(1, cpus, gpus).places_on(nodes)


class _Sections(Settings):
    serve: ServeConfig = ServeConfig()


def read_settings(settings: Overrides) -> ServeConfig:
    """From a mapping or KEY=VALUE pairs. A key may begin with `serve.`."""
    pairs = (
        settings.items() if isinstance(settings, Mapping) else (pair.partition("=")[::2] for pair in settings)
    )
    try:
        values = {key.strip().removeprefix("serve."): value for key, value in pairs}
        return _Sections.model_validate({"serve": values}).serve
    except ValidationError as error:
        raise ReelcapError(describe_error(error, _Sections)) from error
