"""Starting Ray embedded, or joining a cluster."""

import contextlib
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Self, TypeVar

from captioning import storage
from captioning.errors import ReelcapError
from cluster.embedded import private_ray
from cluster.environment import RAY_SETTINGS, worker_locations, worker_variables
from cluster.nodes import SCALING_VARIABLE, possible_nodes
from cluster.quiet import quiet_driver
from training.failures import last_line, result_of
from training.variables import with_variables

Item = TypeVar("Item")
Result = TypeVar("Result")
Locations = Mapping[str, storage.Location | None]  # by the option that names them

CODE_FOLDER = Path(__file__).parents[1]
CONNECT_SECONDS = 10


class Cluster:
    """Ray for one command. An embedded Ray starts only once a stage needs it, and stops with the command."""

    def __init__(self, address: str | None = None) -> None:
        address = address or os.environ.get("RAY_ADDRESS")
        self.address = None if address == "local" else address
        self.started = False
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self.address or _ray_is_running():
            with self._cleanup:  # closes only if the start fails
                self.start()
                started = self._cleanup.pop_all()
            self._cleanup = started
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._cleanup.close()
        if self.started:
            from ray.exceptions import RayError, RayTaskError

            if isinstance(error, RayError) and not isinstance(error, RayTaskError):
                raise ReelcapError(f"Ray gave up ({last_line(error)}); the same command resumes") from error

    def start(self) -> None:
        if self.started:
            return
        self._cleanup.enter_context(with_variables(RAY_SETTINGS))
        if not _ray_is_running():
            self._connect()
        self.started = True
        with contextlib.suppress(ValueError):  # off the main thread
            # Schedulers stop a job this way. It then ends as on Ctrl-C, where Ray's handler prints a stack.
            rays = signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._cleanup.callback(signal.signal, signal.SIGTERM, rays or signal.SIG_DFL)
        if not any(node.cpus for node in possible_nodes()):
            raise ReelcapError(
                f"no node of the cluster has a CPU to work on; add one, or say in {SCALING_VARIABLE} "
                "what its autoscaler can start"
            )
        if self.address:
            from cluster.sharing import require_shared
            from cluster.waiting import report_waiting

            self._cleanup.enter_context(report_waiting())
            require_shared(worker_locations(), {})

    def require_shared(self, read: Locations, written: Locations) -> None:
        """Refuses a local path that some node cannot see."""
        if self.started:
            from cluster.sharing import require_shared

            require_shared(_absolute(read), _absolute(written))

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], threads: int = 1
    ) -> Iterator[Result]:
        """In order: as Ray tasks where Ray runs, so that no video or feature passes through the driver."""
        if self.started:
            yield from _as_tasks(function, items)
        elif threads == 1:
            yield from map(function, items)
        else:
            with ThreadPool(threads) as pool:  # unlike an executor's, its threads do not hold up Ctrl-C
                yield from pool.imap(function, items)

    def _connect(self) -> None:
        if self.address:
            _require_reachable(self.address)
        else:
            self._cleanup.enter_context(private_ray())
        import ray

        self._cleanup.callback(ray.shutdown)
        variables = worker_variables()
        # Workers import from the current folder, where a user's training.py would hide ours.
        with contextlib.chdir(CODE_FOLDER), quiet_driver():
            try:
                ray.init(
                    self.address or "local",
                    include_dashboard=None if self.address else False,
                    runtime_env={"env_vars": variables},
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                )
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                action = f"join the Ray cluster at {self.address}" if self.address else "start Ray"
                raise ReelcapError(f"cannot {action}: {' '.join(str(error).split())[:400]}") from error


def _ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _absolute(locations: Locations) -> dict[str, str]:
    return {option: storage.absolute(location) for option, location in locations.items() if location}


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        raise ReelcapError(
            f"--address and RAY_ADDRESS take HOST:PORT or auto, on a node of the cluster, not {address}; "
            "from another machine, use `reelcap submit`"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise ReelcapError(f"cannot reach a Ray cluster at {address} ({error})") from error


def _as_tasks(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    import ray

    task: Any = ray.remote(lambda function, item: function(item))
    shared = ray.put(function)
    return map(result_of, [task.remote(shared, item) for item in items])
