"""Features that someone else extracted, read one clip at a time. Nothing is unpickled."""

import math
import os
import zipfile
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO

import h5py
import numpy as np

from captioning import storage
from captioning.errors import ReelcapError

# 100 times a clip of 26 x 8 x 8 x 2048. Checked in the header, before anything is allocated.
MAX_VALUES = 340_000_000
FLOAT16_MAX = float(np.finfo(np.float16).max)
LAYOUTS = (
    "[channels], [frames, channels], [frames, regions, channels], [frames, h, w, channels] or "
    "[frames, channels, h, w]"
)

# A clip's id, its place as messages name it, and the call that reads its array.
Entries = Generator[tuple[str, str, Callable[[], np.ndarray]], None, None]


def read_imported(location: storage.Location, ids: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each id that has features there, in the order given, with float32 [frames, regions, channels]."""
    first: tuple[str, tuple[int, ...]] | None = None
    with closing(_entries(os.fspath(location), dict.fromkeys(ids))) as entries:
        for clip, place, read in entries:
            with _reading(place):
                features = _as_features(read())
            first = first or (clip, features.shape[1:])
            if features.shape[1:] != first[1]:
                raise ReelcapError(
                    f"{place} has regions and channels {features.shape[1:]}, but clip {first[0]!r} has "
                    f"{first[1]}. Clips may differ only in their number of frames."
                )
            yield clip, features


class _Unusable(Exception):
    """What is wrong with an array, to follow its place in a sentence."""


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except _Unusable as problem:
        raise ReelcapError(f"{place} {problem}.") from None
    except Exception as error:  # zipfile, zlib, NumPy, h5py and S3 have no narrower base in common
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ReelcapError(f"{place} cannot be read ({reason}). Copy or save it again.") from error


def _entries(location: str, ids: Collection[str]) -> Entries:
    with _reading(location):
        if not storage.exists(location):
            raise _Unusable("does not exist. Name a folder of .npy files, an .npz file or an HDF5 file")
        if storage.filesystem(location).isdir(storage.absolute(location)):
            yield from _folder_entries(location, ids)
            return
        with _open(location) as file:
            if file.read(2) == b"PK":
                yield from _archive_entries(file, location, ids)
            elif location.lower().endswith((".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth")):
                raise _Unusable(
                    "is not a folder of <id>.npy files, nor an .npz or HDF5 file keyed by clip id"
                )
            else:
                yield from _hdf5_entries(file, location, ids)


def _open(location: str) -> IO[bytes]:
    # S3's default read-ahead of 50 MB would be fetched anew for each small array.
    return storage.filesystem(location).open(storage.absolute(location), block_size=2**18)


def _folder_entries(folder: str, ids: Collection[str]) -> Entries:
    names = set(storage.names_in(storage.absolute(folder)))
    for clip in ids:
        found = [name for name in (f"{clip}.npy", f"{clip}.npz") if name in names]
        if len(found) > 1:
            raise _Unusable(f"holds both {found[0]} and {found[1]}. Remove one")
        if found:
            path = os.path.join(folder, found[0])
            yield clip, path, partial(_read_file, path)


def _archive_entries(file: IO[bytes], location: str, ids: Collection[str]) -> Entries:
    with zipfile.ZipFile(file) as archive:
        names = {name for name in archive.namelist() if name.endswith(".npy")}
        if not names:
            raise _Unusable("holds no NumPy arrays. Save it with numpy.savez, keyed by clip id")
        for clip in ids:
            if f"{clip}.npy" in names:
                yield clip, f"Clip {clip!r} in {location}", partial(_read_member, archive, f"{clip}.npy")


def _hdf5_entries(file: IO[bytes], location: str, ids: Collection[str]) -> Entries:
    with h5py.File(file, "r") as arrays:
        for clip in ids:
            if clip in arrays:
                yield clip, f"Clip {clip!r} in {location}", partial(_read_dataset, arrays, clip)


def _read_file(path: str) -> np.ndarray:
    with _open(path) as file:
        if path.endswith(".npy"):
            return _read_npy(file)
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if len(names) != 1:
                raise _Unusable(f"holds {len(names)} arrays. Save only the clip's features in it")
            return _read_member(archive, names[0])


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        return _read_npy(file)


def _read_npy(file: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check_header(shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _read_dataset(arrays: h5py.File, clip: str) -> np.ndarray:
    dataset = arrays[clip]
    if not isinstance(dataset, h5py.Dataset):
        raise _Unusable("is a group. Save each clip's features as one dataset named by its id")
    if dataset.external or dataset.is_virtual:
        raise _Unusable("points to data in another file. Save the values in this one")
    _check_header((0,) if dataset.shape is None else dataset.shape, dataset.dtype)
    return dataset[()]


def _check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiub":
        raise _Unusable(f"holds {dtype.name} values. Save a plain array of real numbers")
    if 0 in shape:
        raise _Unusable("is empty. Extract it again, or remove it to leave the clip out")
    if not 1 <= len(shape) <= 4:
        raise _Unusable(f"has shape {shape}. Save it as {LAYOUTS}")
    if math.prod(shape) > MAX_VALUES:
        raise _Unusable(
            f"has shape {shape}, over the limit of {MAX_VALUES:,} values a clip. Keep fewer frames"
        )


def _as_features(array: np.ndarray) -> np.ndarray:
    low, high = float(array.min()), float(array.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise _Unusable("holds NaN or infinite values. Extract it again, or remove it to leave the clip out")
    if max(-low, high) > FLOAT16_MAX:
        raise _Unusable(
            f"holds values up to {max(-low, high):.3g}, but features are stored as float16, which ends at "
            f"{FLOAT16_MAX:.0f}. Scale all clips down"
        )
    if array.ndim == 4:
        channels_last, channels_first = array.shape[1] == array.shape[2], array.shape[2] == array.shape[3]
        if channels_last == channels_first:
            raise _Unusable(
                f"has shape {array.shape}, which does not tell the grid (exactly two equal sides) from the "
                "channels. Reshape it to [frames, regions, channels]"
            )
        array = array if channels_last else np.moveaxis(array, 1, -1)
    frames = len(array) if array.ndim > 1 else 1
    return np.ascontiguousarray(array, dtype=np.float32).reshape(frames, -1, array.shape[-1])
