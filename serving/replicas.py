"""The autoscaling deployment of replicas, and the front's way to it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray import serve
from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ReplicaState

from captioning.errors import ReelcapError
from serving.config import ServeConfig
from serving.releases import ModelCopy
from serving.replica import Release, Replica
from serving.schema import Options, Reply

DEPLOYMENT = "Captioner"


class Unavailable(ReelcapError):
    """The request was lost on its way or with its replica, and can be sent again."""


def bind_replicas(config: ServeConfig) -> serve.Application:
    return serve.deployment(
        Replica,
        name=DEPLOYMENT,
        ray_actor_options={"num_cpus": config.cpus_per_replica, "num_gpus": config.gpus_per_replica},
        max_ongoing_requests=config.batch_size,
        autoscaling_config={
            "min_replicas": config.min_replicas,
            "initial_replicas": max(config.min_replicas, 1),  # one has to try the model
            "max_replicas": config.max_replicas,
            "target_ongoing_requests": 2,  # one in the decoder and one in the model
            "look_back_period_s": 12,
            "upscale_delay_s": config.upscale_delay_s,
            "downscale_delay_s": config.downscale_delay_s,
        },
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=config.timeout_s,
        logging_config={"enable_access_log": False},
    ).bind(config)


class Replicas:
    """Models and uploads travel through Ray's object store, so no disk is shared."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle

    def load(self, model: ModelCopy, timeout_s: float) -> Release:
        """Tries the model on one replica. The others load it with their first request."""
        stored = ray.put(model)
        release = Release(model.manifest.identity, lambda: ray.get(stored))
        with _plain_errors():
            self._handle.load.remote(release).result(timeout_s=timeout_s)
        return release

    async def caption(self, release: Release, video: bytes, options: Options) -> Reply:
        response = self._handle.caption.remote(release, video, options)
        try:
            with _plain_errors():
                return await response
        except asyncio.CancelledError:
            response.cancel()
            raise

    def count(self) -> int:
        application = serve.status().applications.get(self._handle.app_name)
        deployment = application and application.deployments.get(DEPLOYMENT)
        return deployment.replica_states.get(ReplicaState.RUNNING, 0) if deployment else 0


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        raise error.cause from error
    except (RayError, RayServeException, TimeoutError) as error:
        raise Unavailable("no replica could finish this request; send it again") from error
