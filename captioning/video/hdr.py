"""HDR to the ordinary pictures that backbones were trained on. The curves are those of ITU-R BT.2100."""

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

WHITE_NITS = 203  # a sheet of paper in an HDR picture (BT.2408)
KNEE = 0.6  # light up to this share of white is kept as it is, and the rest is compressed
DISPLAY_GAMMA = 2.4
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """As shown on the 1,000-nit reference display."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2


TO_NITS = {int(ColorTrc.SMPTE2084): _pq_nits, int(ColorTrc.ARIB_STD_B67): _hlg_nits}


def tone_map(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """16-bit HDR RGB to 8-bit BT.709 RGB."""
    light = TO_NITS[transfer](pixels.astype(np.float32) / 65535) / WHITE_NITS
    if primaries != ColorPrimaries.BT709:
        light = np.maximum(light @ BT2020_TO_BT709.T, 0)
    # One factor for all three channels keeps the hue of highlights.
    peak = np.maximum(light.max(axis=-1, keepdims=True), KNEE)
    excess = peak - KNEE
    light *= (KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)) / peak
    return np.rint(255 * light ** (1 / DISPLAY_GAMMA)).astype(np.uint8)
