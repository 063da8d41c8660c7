from typing import Any

MAX_FAILURES = 5  # of one piece of work, before it is given up


def last_line(error: BaseException) -> str:
    """Ray's errors hold whole tracebacks, which end with the cause."""
    return (str(error).strip() or repr(error)).splitlines()[-1].strip()[:300]


def result_of(task: Any) -> Any:
    """Waits for a Ray task, and raises its error as the task did."""
    import ray

    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
