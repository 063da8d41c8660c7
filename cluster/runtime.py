"""Starting Ray embedded, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar
from unittest import mock

from captioning import storage
from captioning.errors import ReelcapError

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKER_ENVIRONMENT = {
    # Fresh pages are dear on virtual machines, so freed memory is kept for the next tensor.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # Threads that spin for long while another program wants a core made training 100 times slower.
    "GOMP_SPINCOUNT": "5000",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
}
LOCATION_VARIABLES = ("REELCAP_WEIGHTS", "REELCAP_PLUGIN")
EMBEDDED_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes Ray use the loopback address
    "RAY_AUTH_MODE": "token",
}


class Cluster:
    """Ray for one command. An embedded Ray starts only once a stage needs it, and stops with the command."""

    def __init__(self, address: str | None = None) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS")
        self.started = False
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self.address:
            self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        import ray

        self.started = True
        if ray.is_initialized():
            return
        if not self.address:
            self._cleanup.enter_context(_private_ray())
        locations = {
            name: storage.absolute(os.environ[name]) for name in LOCATION_VARIABLES if os.environ.get(name)
        }
        # Ray puts the current folder on its workers' import path, where a user's training.py would hide ours.
        with contextlib.chdir(Path(__file__).parents[1]):
            try:
                ray.init(
                    self.address or "local",
                    include_dashboard=None if self.address else False,
                    runtime_env={"env_vars": WORKER_ENVIRONMENT | locations},
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            except ConnectionError as error:
                raise ReelcapError(f"cannot reach a Ray cluster at {self.address}") from error
        self._cleanup.callback(ray.shutdown)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], threads: int = 1
    ) -> Iterator[Result]:
        """In order: as Ray tasks where Ray runs, so that no video or feature passes through the driver."""
        if not self.started:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(function, items)
            return
        import ray

        task, shared = ray.remote(lambda function, item: function(item)), ray.put(function)
        for result in [task.remote(shared, item) for item in items]:
            try:
                yield ray.get(result)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error


@contextlib.contextmanager
def _private_ray() -> Iterator[None]:
    """While this is open, a Ray that starts listens on loopback, has a token and asks nothing of any host."""
    from ray._private import ray_constants, services

    start_process = services.start_ray_process
    with tempfile.TemporaryDirectory(prefix="reelcap-") as home:
        # The dashboard process asks the cloud metadata addresses where it runs, unless its home says so.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

        def start_with_home(command: list[str], process_type: str, *rest: Any, **options: Any) -> Any:
            if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
                options["env_updates"] = (options.get("env_updates") or {}) | {"HOME": home}
            return start_process(command, process_type, *rest, **options)

        # Ray keeps the first token that it sees for the life of the process. Without one, it writes ~/.ray.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        with (
            mock.patch.dict(os.environ, EMBEDDED_ENVIRONMENT),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(services, "start_ray_process", start_with_home),
        ):
            yield
