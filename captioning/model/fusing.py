"""torch.compile where it works. It needs a C++ compiler for a CPU, and Triton for a GPU."""

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch


@functools.cache
def can_fuse(device: torch.device) -> bool:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns of a missing GPU
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except Exception:  # each missing tool has an error of its own
        return False
    return True


@functools.cache
def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(function, dynamic=True)
    # A search over all orders in one process needs more than the usual 8 versions.
    return torch._dynamo.config.patch(recompile_limit=32)(compiled)
