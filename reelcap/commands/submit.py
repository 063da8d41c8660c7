import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from captioning.progress import say
from cluster.jobs import Job, Jobs
from reelcap.parcel import Parcel


def submit(command: Sequence[str], *, address: str, detach: bool = False) -> Job:
    """Runs a command, such as `["train", "--videos", ...]`, as a Ray job, and follows its log."""
    with tempfile.TemporaryDirectory(prefix="reelcap-") as folder:
        parcel = Parcel(Path(folder))
        arguments, variables = parcel.arguments(command), parcel.variables()
        jobs = Jobs(address)
        parcel.add_code()
        job_id = jobs.submit(shlex.join(["python", "-m", "reelcap", *arguments]), parcel.folder, variables)
    say(f"Submitted {job_id}")
    return jobs.look_up(job_id) if detach else jobs.follow(job_id)
