"""`python -m benchmarks NAME` times reelcap against a baseline and ends with one JSON line.

Each benchmark is a module here whose `run()` returns `ours` and `baseline`, both rates, and their `unit`.
"""

import importlib
import json
import os
import sys
from pathlib import Path

# Page faults are dear on virtual machines and would fall mostly on the baseline.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}


def main() -> None:
    modules = [path for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(" in path.read_text()]
    names = sorted(path.stem.replace("_", "-") for path in modules)
    if len(sys.argv) != 2 or sys.argv[1] not in names:
        sys.exit(f"usage: python -m benchmarks {'|'.join(names)}")
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():
        # The allocator reads these only when the process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | KEEP_FREED_MEMORY)
    result = importlib.import_module(f"benchmarks.{sys.argv[1].replace('-', '_')}").run()
    print(json.dumps({"name": sys.argv[1], **result, "ratio": result["ours"] / result["baseline"]}))


main()
