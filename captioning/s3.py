"""s3fs, with errors that name the object and the fix."""

import errno
import os
from typing import Any

import s3fs
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, PartialCredentialsError

from captioning.errors import ReelcapError

ATTEMPTS = 8
CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or the machine's role"


def connect() -> "S3":
    attempts = int(os.environ.get("AWS_MAX_ATTEMPTS", ATTEMPTS))
    return S3(
        use_listings_cache=False,  # other workers write while we read
        max_concurrency=1,  # one request a read, which cannot mix two versions of a file
        config_kwargs={"retries": {"mode": "standard", "total_max_attempts": attempts}},
    )


class S3(s3fs.S3FileSystem):
    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        bucket = request.get("Bucket", "")
        location = f"s3://{bucket}/{request.get('Key') or request.get('Prefix', '')}"
        try:
            return await super()._call_s3(method, *defaults, **request)
        except FileNotFoundError as error:
            if _code(error) == "NoSuchBucket":
                raise ReelcapError(
                    f"there is no S3 bucket {bucket}; check the name, and AWS_ENDPOINT_URL if you use one"
                ) from error
            raise FileNotFoundError(errno.ENOENT, "No such object", location) from error
        except (NoCredentialsError, PartialCredentialsError) as error:
            raise ReelcapError(f"no credentials for {location}; they come from {CREDENTIALS}") from error
        except PermissionError as error:
            raise ReelcapError(
                f"S3 refused access to {location} ({_code(error)}); check {CREDENTIALS}"
            ) from error
        except (BotoCoreError, OSError, ValueError) as error:
            raise ReelcapError(
                f"S3 failed on {location} ({' '.join(str(error).split())}); "
                "check the address and AWS_ENDPOINT_URL, then run the same command again"
            ) from error


def _code(error: OSError) -> str | None:
    return error.__cause__.response["Error"].get("Code") if isinstance(error.__cause__, ClientError) else None
