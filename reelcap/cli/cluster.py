"""Commands for working on a cluster."""

from typing import Annotated

import typer

import reelcap
from captioning.errors import ReelcapError
from captioning.progress import say
from reelcap.cli.options import app


@app.command()
def submit(
    address: Annotated[
        str, typer.Option(metavar="URL", help="Ray's dashboard, as in http://127.0.0.1:8265.")
    ],
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and do not wait.")] = False,
    show: Annotated[
        str | None, typer.Option(metavar="JOB", help="Follow a job's log from its start.")
    ] = None,
    stop: Annotated[str | None, typer.Option(metavar="JOB", help="Stop a job.")] = None,
) -> None:
    """Run a command as a Ray job, print its log, and exit with its status."""
    from cluster.jobs import Jobs

    if sum(map(bool, (command, show, stop))) != 1:
        raise ReelcapError("give one of `-- COMMAND...`, `--show JOB` and `--stop JOB`")
    if stop:
        job = Jobs(address).stop(stop)
    elif show:
        job = Jobs(address).look_up(show) if detach else Jobs(address).follow(show)
    else:
        job = reelcap.submit(command, address=address, detach=detach)
    if detach:
        print(job.status if show else job.id)
        return
    say(f"Job {job.id}: {job.status}")
    raise typer.Exit(0 if stop else job.exit_code or 0)


@app.command()
def weights(
    backbones: Annotated[list[str], typer.Argument(metavar="BACKBONE...", help="Such as clip-b32.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder that REELCAP_WEIGHTS will name.")],
) -> None:
    """Stage backbone weights in a folder or on S3, for machines without internet."""
    print("\n".join(reelcap.weights(backbones, out=out)))
