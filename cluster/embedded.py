"""A Ray that keeps to this machine."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from cluster.nodes import SCALING_VARIABLE
from training.variables import with_variables

# Ray keeps the first token that it sees for the life of the process. Without one, it writes ~/.ray.
TOKEN = secrets.token_hex(32)
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes Ray use the loopback address
    "RAY_AUTH_MODE": "token",
    SCALING_VARIABLE: "[]",
}


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """While this is open, a Ray that starts listens on loopback, has a token and asks nothing of any host."""
    variables = ENVIRONMENT | {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or TOKEN}
    with with_variables(variables), tempfile.TemporaryDirectory(prefix="reelcap-") as home:
        from ray._private import ray_constants, services

        start_process = services.start_ray_process
        # The dashboard process asks the cloud metadata addresses where it runs, unless its home says so.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

        def start_with_home(command: list[str], process_type: str, *rest: Any, **options: Any) -> Any:
            if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
                options["env_updates"] = (options.get("env_updates") or {}) | {"HOME": home}
            return start_process(command, process_type, *rest, **options)

        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(services, "start_ray_process", start_with_home),
        ):
            yield
