"""Progress bars and messages, all on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_S = 60

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Gives a function that takes `advance`, `completed`, `total` or `description`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeRemainingColumn(elapsed_when_finished=True), console=console, redirect_stdout=False
    ) as bars:
        task = bars.add_task(description, total=total)
        next_line = time.monotonic() + LOG_EVERY_S

        def update(**changes: Any) -> None:
            nonlocal next_line
            bars.update(task, **changes)
            # A job's log shows no bar until its end.
            if not console.is_terminal and time.monotonic() >= next_line:
                next_line, now = time.monotonic() + LOG_EVERY_S, bars.tasks[0]
                say(f"{now.description}: {now.completed:,.0f} of {now.total or 0:,.0f}")

        yield update
