"""The command line. Commands import their work only when they run, which keeps `--help` quick."""

import atexit
import gc
import sys

from captioning.errors import ReelcapError
from reelcap.cli import captioning, cluster, fitting, research, scoring, serving  # noqa: F401  (each adds its commands)
from reelcap.cli.options import app


def main() -> None:
    # Importing torch makes millions of lasting objects. Collecting among them costs a short command seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (ReelcapError, OSError) as error:
        sys.exit(f"reelcap: {' '.join(str(error).splitlines())}")
