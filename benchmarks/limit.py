"""How fast a stage could be on this machine, if its matrix products were all that it did."""

import math

import torch

from benchmarks.timing import rate
from captioning.device import best_device, gains_from_bf16

PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::conv2d"}


def finished(work):
    def wait_for_it():
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return wait_for_it


@torch.no_grad()
def machine(dtype):
    """Operations a second in a large product, and bytes a second in reading memory."""
    device = best_device()
    side = 8192 if device.type == "cuda" else 2048
    matrix, block = torch.randn(side, side, device=device).to(dtype), torch.ones(2**27, device=device)
    product = torch._int_mm if dtype == torch.int8 else torch.mm
    operations = rate(finished(lambda: product(matrix, matrix)), 2 * side**3, 5)
    return operations, rate(finished(block.sum), block.nbytes, 5)


def training_dtype():
    return torch.bfloat16 if gains_from_bf16(best_device()) else torch.float32


def limit(work, units, dtype):
    """Products count at the rate of `dtype`, but for those that `work` does in int8."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_flops=True) as profile:
        work()
    needed = sum(event.flops for event in profile.key_averages() if event.key in PRODUCTS) / units
    shapes = [event.input_shapes for event in profile.events() if event.name == "aten::_int_mm"]
    rounded = sum(2 * math.prod(left) * right[1] for left, right in shapes) / units
    operations, bytes_read = machine(dtype)
    return {
        "gflop_each": (needed + rounded) / 1e9,
        "machine_gflops": operations / 1e9,
        "machine_gb_s": bytes_read / 1e9,
        "limit": 1 / (needed / operations + (rounded and rounded / machine(torch.int8)[0])),
    }
