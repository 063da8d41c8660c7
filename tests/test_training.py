import itertools
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from captioning.errors import ReelcapError
from captioning.metrics.scores import clip_ciders
from reelcap.config import load_config
from training.batches import Example, load_batches, plan_epoch
from training.checkpoint import Checkpoint, Epoch, best_epoch, read_history
from training.loop import best_describer, fit, is_finished
from training.step import TrainConfig


@pytest.fixture
def recipe_with(tiny_settings):
    return lambda *settings: (
        load_config(None, None, [*tiny_settings, "train.min_epoch_steps=1", *settings]).recipe
    )


def uneven_examples():
    return [
        Example(f"clip{clip}", [[clip, caption] for caption in range(1 + clip % 13)]) for clip in range(40)
    ]


def test_an_epoch_has_every_caption_once_in_even_steps():
    examples, config = (
        uneven_examples(),
        TrainConfig(batch_captions=32, captions_per_clip=4, min_epoch_steps=1),
    )
    steps = plan_epoch(examples, config, 1)
    seen = Counter((group.key, *caption) for step in steps for group in step for caption in group.captions)
    assert seen == Counter((key, *caption) for key, captions in examples for caption in captions)
    assert len(steps) == 9  # 274 captions
    assert max(len(group.captions) for step in steps for group in step) == 4
    assert max(map(len, steps)) - min(map(len, steps)) <= 1
    assert steps == plan_epoch(examples, config, 1) != plan_epoch(examples, config, 2)


def test_readers_have_one_thread_each_and_leave_training_its_own():
    threads, steps = torch.get_num_threads(), [[Example("clip", [[4]])]] * 5
    features = SimpleNamespace(read_many=lambda keys: [torch.full((1, 1, 1), torch.get_num_threads())])
    for batch in load_batches(steps, features, 0, 1, torch.device("cpu")):
        assert (batch.features.item(), torch.get_num_threads()) == (1, threads)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == threads


def test_a_small_data_set_is_repeated_to_fill_an_epoch():
    assert len(plan_epoch(uneven_examples()[:2], TrainConfig(min_epoch_steps=30), 1)) == 30


@pytest.mark.parametrize(
    ("ciders", "finished", "best"),
    [([1, 3, 2], False, 2), ([1, 3, 2, 2], True, 2), ([1, 2, 3, 4, 5], True, 5), ([None] * 4, False, 4)],
)
def test_early_stopping(ciders, finished, best):
    history = [Epoch(number, 0, 0, cider, 0) for number, cider in enumerate(ciders, 1)]
    assert is_finished(history, TrainConfig(epochs=5, patience=2)) == finished
    assert best_epoch(history).number == best


def test_the_model_learns_from_the_video_and_the_best_epoch_is_kept(tiny_run):
    data, history = tiny_run.data, read_history(tiny_run.folder)
    captions = best_describer(tiny_run.config.recipe, data, tiny_run.folder).caption_stored(
        data.features, data.val_keys, tiny_run.config.search.without_voters()
    )
    assert clip_ciders(captions, data.val_references).mean() == pytest.approx(
        max(epoch.val_cider for epoch in history)
    )
    assert [caption.split()[1] for caption in captions] == [
        references[0].split()[1] for references in data.val_references
    ]
    assert len(list(Path(tiny_run.folder, "tensorboard").iterdir())) == len(history)


@pytest.mark.parametrize("averaging", [0, 0.9])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tiny_run, recipe_with, tmp_path, averaging):
    recipe = recipe_with("train.epochs=3", f"train.averaging={averaging}")
    list(fit(recipe, tiny_run.data, f"{tmp_path}/unbroken"))
    for _ in range(3):
        torch.rand(3)
        list(itertools.islice(fit(recipe, tiny_run.data, f"{tmp_path}/broken"), 2))
    unbroken, broken = (Checkpoint.read(f"{tmp_path}/{name}") for name in ("unbroken", "broken"))
    assert len(broken.history) == 3
    torch.testing.assert_close(broken.tensors, unbroken.tensors, atol=0, rtol=0)


def test_divergence_is_one_clear_line(tiny_run, recipe_with, tmp_path):
    with pytest.raises(ReelcapError, match=r"lower train\.learning_rate"):
        list(fit(recipe_with("train.learning_rate=1e30"), tiny_run.data, str(tmp_path)))


def fit_as_worker(rank, workers, recipe, data, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=workers)
    list(fit(recipe, data, folder))


@pytest.mark.parametrize(("workers", "batch_captions"), [(2, 10), (3, 4)])
def test_several_workers_take_the_steps_of_one(
    tiny_run, recipe_with, tmp_path, workers, batch_captions, monkeypatch
):
    """Captions differ in length and number, the last case leaves a worker without any, and 11 clips do not divide."""
    monkeypatch.setenv(
        "GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    )
    data = tiny_run.data
    train = [
        Example(key, [caption[index % 3 :] for caption in captions[index % 4 :]])
        for index, (key, captions) in enumerate(data.train)
    ]
    data = replace(data, train=train, val_keys=data.val_keys[:11], val_references=data.val_references[:11])
    recipe = recipe_with(
        "model={dropout: 0, feature_dropout: 0}",
        f"train={{epochs: 1, max_epoch_steps: 6, batch_captions: {batch_captions}, mixed_precision: false}}",
    )
    list(fit(recipe, data, f"{tmp_path}/alone"))
    torch.multiprocessing.spawn(fit_as_worker, (workers, recipe, data, str(tmp_path)), workers)
    alone, together = Checkpoint.read(f"{tmp_path}/alone"), Checkpoint.read(str(tmp_path))
    # Adam's moments are compared too: its step alone would hide a gradient of the wrong scale.
    torch.testing.assert_close(together.tensors, alone.tensors, atol=2e-4, rtol=1e-3)
    assert together.history[0].loss == pytest.approx(alone.history[0].loss, rel=1e-5)
    assert together.history[0].val_cider == alone.history[0].val_cider > 0
