"""How fast a stage could be on this machine, if its matrix products were all that it did."""

import torch

from benchmarks.timing import rate
from captioning.device import best_device, mixed_precision

PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::conv2d"}


def finished(work):
    def wait_for_it():
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return wait_for_it


@torch.no_grad()
def machine(mixed=True):
    """Operations a second in a large product, and bytes a second in reading memory."""
    device = best_device()
    side = 8192 if device.type == "cuda" else 2048
    matrix, block = torch.randn(side, side, device=device), torch.ones(2**27, device=device)
    with mixed_precision(device, mixed):
        operations = rate(finished(lambda: matrix @ matrix), 2 * side**3, 5)
    return operations, rate(finished(block.sum), block.nbytes, 5)


def limit(work, units, mixed=True):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_flops=True) as profile:
        work()
    needed = sum(event.flops for event in profile.key_averages() if event.key in PRODUCTS) / units
    operations, bytes_read = machine(mixed)
    return {
        "gflop_each": needed / 1e9,
        "machine_gflops": operations / 1e9,
        "machine_gb_s": bytes_read / 1e9,
        "limit": operations / needed,
    }
