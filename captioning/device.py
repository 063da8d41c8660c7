import torch


def best_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


def gains_from_bf16(device: torch.device) -> bool:
    """Without hardware support bf16 is emulated, which is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def has_int8_kernels() -> bool:
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()
    )


def gains_from_int8(device: torch.device) -> bool:
    """With AMX, products in bf16 are so fast that rounding their inputs is not expected to pay."""
    return device.type == "cpu" and has_int8_kernels() and not torch.cpu._is_amx_tile_supported()


def gains_from_vnni(device: torch.device) -> bool:
    """VNNI sums products of whole bytes without overflow, at twice the rate of bf16."""
    return gains_from_int8(device) and torch.cpu._is_vnni_supported()


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and gains_from_bf16(device))


def product_dtype(factor: torch.Tensor) -> torch.dtype:
    """The number type of a matrix product with it, here and now."""
    device = factor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else factor.dtype
