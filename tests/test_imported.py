import os
import pickle
import random
import tracemalloc

import h5py
import numpy as np
import pytest

from captioning.errors import ReelcapError
from captioning.features.imported import read_imported

CONTAINERS = ["npy folder", "npz folder", "npz", "hdf5"]
GOOD = np.ones((3, 5), np.float32)


def save(container, folder, arrays):
    if container == "npz":
        np.savez_compressed(folder / "all.npz", **arrays)
        return folder / "all.npz"
    if container == "hdf5":
        with h5py.File(folder / "all.h5", "w") as file:
            file.update(arrays)
        return folder / "all.h5"
    for clip, array in arrays.items():
        if container == "npy folder":
            np.save(folder / f"{clip}.npy", array)
        else:
            np.savez(folder / f"{clip}.npz", features=array)
    return folder


def refusal(location, ids=("a", "b")):
    with pytest.raises(ReelcapError) as error:
        list(read_imported(location, ids))
    assert "\n" not in str(error.value)
    assert str(error.value).count(str(location)) >= 1
    return str(error.value)


@pytest.mark.parametrize("container", CONTAINERS)
def test_wanted_clips_come_in_order_whatever_their_number_type(container, tmp_path):
    values = np.arange(15).reshape(3, 5)
    arrays = {
        "a": values.astype(">f8"),
        "猫 1.5": values[:2].astype("f2"),
        "7": values.T.copy().T,
        "x": GOOD.T,
    }
    found = dict(read_imported(save(container, tmp_path, arrays), ["猫 1.5", "absent", "../a", "", "7", "a"]))
    assert list(found) == ["猫 1.5", "7", "a"]
    for clip, features in found.items():
        np.testing.assert_array_equal(features, arrays[clip][:, None].astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("shape", "expected", "index"),
    [
        ((5,), (1, 1, 5), lambda f, r, c: c),
        ((3, 5), (3, 1, 5), lambda f, r, c: (f, c)),
        ((3, 4, 5), (3, 4, 5), lambda f, r, c: (f, r, c)),
        ((2, 2, 2, 5), (2, 4, 5), lambda f, r, c: (f, r // 2, r % 2, c)),
        ((3, 5, 2, 2), (3, 4, 5), lambda f, r, c: (f, c, r // 2, r % 2)),
        ((3, 5, 1, 1), (3, 1, 5), lambda f, r, c: (f, c, 0, 0)),
    ],
)
def test_layouts(shape, expected, index, tmp_path):
    array = np.random.default_rng(0).random(shape, np.float32)
    [(_, features)] = read_imported(save("npy folder", tmp_path, {"a": array}), ["a"])
    assert features.shape == expected
    assert all(features[place] == array[index(*place)] for place in np.ndindex(expected))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((3, 6)), r"(1, 6), but clip 'a' has (1, 5)"),
        (np.ones((3, 2, 5)), "differ only in their number of frames"),
        (GOOD * np.nan, "NaN"),
        (GOOD * -np.inf, "infinite"),
        (GOOD * -70000, "float16"),
        (np.full((3, 5), 1e300), "float16"),
        (np.ones((0, 5)), "is empty"),
        (np.ones((3, 5, 5, 5)), "does not tell the grid"),
        (np.ones((3, 2, 4, 5)), "does not tell the grid"),
        (np.ones((1, 3, 2, 2, 5)), "Save it as [channels]"),
        (np.float32(1), "has shape ()"),
        (GOOD * 1j, "complex"),
        (np.array([b"text"]), "real numbers"),
    ],
)
def test_unusable_arrays(container, array, cause, tmp_path):
    assert cause in refusal(save(container, tmp_path, {"a": GOOD, "b": array}))


@pytest.mark.parametrize("container", CONTAINERS[:3])
def test_nothing_is_unpickled(container, tmp_path):
    class LeavesTrace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    assert "object values" in refusal(save(container, tmp_path, {"a": np.array([LeavesTrace()])}))
    for name in ("a.npy", "all.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(LeavesTrace()))
    refusal(tmp_path)
    assert "keyed by clip id" in refusal(tmp_path / "all.pkl")
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize("container", CONTAINERS)
def test_files_cut_short_or_overwritten(container, tmp_path):
    location = save(container, tmp_path, {"a": GOOD})
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    for length in [0, *random.Random(0).sample(range(len(whole)), 20)]:
        path.write_bytes(whole[:length])
        refusal(location)
    path.write_bytes(random.Random(0).randbytes(len(whole)))
    refusal(location)


def test_other_mistakes(tmp_path):
    assert "does not exist" in refusal(tmp_path / "missing")
    np.savez(tmp_path / "a.npz", features=GOOD, times=GOOD)
    assert "holds 2 arrays" in refusal(tmp_path)
    np.save(tmp_path / "a.npy", GOOD)
    assert "holds both a.npy and a.npz" in refusal(tmp_path)
    assert "keyed by clip id" in refusal(tmp_path / "a.npy")
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["group/features"] = GOOD
        file.create_dataset("huge", (10**6, 10**6), "f4", chunks=True)
        file.create_dataset("elsewhere", (3, 5), "f4", external=[(str(tmp_path / "a.npy"), 0, 60)])
    for clip, cause in [("group", "is a group"), ("huge", "over the limit"), ("elsewhere", "another file")]:
        assert cause in refusal(tmp_path / "all.h5", [clip])


@pytest.mark.parametrize("container", CONTAINERS)
def test_memory_holds_a_few_clips_at_most(container, tmp_path):
    clip = np.ones((64, 2048), np.float32)
    arrays = {str(number): clip for number in range(30)}
    location = save(container, tmp_path, arrays)
    tracemalloc.start()
    count = sum(1 for _ in read_imported(location, arrays))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 30
    assert peak < 8 * clip.nbytes
