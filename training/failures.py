MAX_FAILURES = 5  # of one piece of work, before it is given up


def last_line(error: BaseException) -> str:
    """Ray's errors hold whole tracebacks, which end with the cause."""
    return (str(error).strip() or repr(error)).splitlines()[-1].strip()[:300]
