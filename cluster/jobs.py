"""The Ray Jobs API."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from captioning.errors import ReelcapError
from captioning.progress import say
from training.failures import last_line
from training.variables import with_variables


@dataclass(frozen=True)
class Job:
    id: str
    status: str  # PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED
    exit_code: int | None  # none while it runs


class Jobs:
    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if urlsplit(self.address).scheme not in ("http", "https"):
            raise ReelcapError(
                f"--address takes the dashboard's URL, such as http://127.0.0.1:8265, not {address}"
            )
        for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # Ray lets RAY_ADDRESS outrank the address that it is given, but not this variable.
        with self._asking(), with_variables({"RAY_API_SERVER_ADDRESS": self.address}):
            self.client = JobSubmissionClient(self.address)

    def submit(self, entrypoint: str, folder: Path, variables: dict[str, str]) -> str:
        with self._asking():
            return self.client.submit_job(
                entrypoint=entrypoint, runtime_env={"working_dir": str(folder), "env_vars": variables}
            )

    def look_up(self, job_id: str) -> Job:
        with self._asking():
            info = self.client.get_job_info(job_id)
        if not info.status.is_terminal():
            return Job(job_id, info.status.value, None)
        code = info.driver_exit_code or int(info.status != "SUCCEEDED")
        return Job(
            job_id, info.status.value, 128 - code if code < 0 else code
        )  # a signal, as a shell gives it

    def follow(self, job_id: str) -> Job:
        """Prints the log from its start until the job ends."""

        async def print_log() -> None:
            async for text in self.client.tail_job_logs(job_id):
                print(text, end="", flush=True)

        self.look_up(job_id)
        try:
            with self._asking():
                asyncio.run(print_log())
            job = self._wait(job_id)
        except (KeyboardInterrupt, ReelcapError):
            say(f"The job was not stopped. Follow it with --show {job_id}, or end it with --stop {job_id}")
            raise
        with self._asking():
            info = self.client.get_job_info(job_id)
        if job.status == "FAILED" and info.driver_exit_code is None:
            say(info.message or "")  # the command never ran, so the log does not say why
        return job

    def stop(self, job_id: str) -> Job:
        with self._asking():
            self.client.stop_job(job_id)
        return self._wait(job_id)

    def _wait(self, job_id: str) -> Job:
        while (job := self.look_up(job_id)).exit_code is None:
            time.sleep(0.5)
        return job

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise ReelcapError(
                f"{self.address} needs the cluster's token; put it in RAY_AUTH_TOKEN or ~/.ray/auth_token"
            ) from error
        except (OSError, aiohttp.ClientError) as error:
            raise ReelcapError(
                f"no Ray dashboard answers at {self.address}; its port is usually 8265"
            ) from error
        except RuntimeError as error:
            raise ReelcapError(f"{self.address} answered: {last_line(error)}") from error
