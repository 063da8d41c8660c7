"""The environment variables that travel to workers and into jobs. Ray shows them, so none is a secret."""

import json
import os
from urllib.parse import urlsplit

from captioning import storage
from captioning.errors import ReelcapError

LOCATION_VARIABLES = ("REELCAP_WEIGHTS", "REELCAP_PLUGIN")
SETTING_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_MAX_ATTEMPTS",
    "REELCAP_CACHE_GB",
)
RAY_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # what a job brought along lies in the current folder
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",  # after which workers are counted anew
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C looks like the end of the search
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
WORKER_SETTINGS = {
    # Fresh pages are dear on virtual machines, so freed memory is kept for the next tensor.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # Threads that spin for long while another program wants a core made training 100 times slower.
    "GOMP_SPINCOUNT": "5000",
}


def user_variables() -> dict[str, str]:
    variables = {
        name: value for name in LOCATION_VARIABLES + SETTING_VARIABLES if (value := os.environ.get(name))
    }
    for name, value in variables.items():
        if name.startswith("AWS_ENDPOINT") and urlsplit(value).password:
            raise ReelcapError(f"{name} holds a password, which Ray would show; use AWS_SECRET_ACCESS_KEY")
    return variables


def worker_variables() -> dict[str, str]:
    """Without those of the job that we run in, since Ray refuses a name that both set."""
    variables = RAY_SETTINGS | WORKER_SETTINGS | user_variables() | worker_locations()
    return {name: value for name, value in variables.items() if name not in _job_variables()}


def worker_locations() -> dict[str, str]:
    """A job's own are left as they are: each node unpacks the job's folder, and starts its workers there."""
    return {
        name: value if name in _job_variables() else storage.absolute(value)
        for name, value in user_variables().items()
        if name in LOCATION_VARIABLES
    }


def _job_variables() -> dict[str, str]:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return job.get("runtime_env", {}).get("env_vars", {})
