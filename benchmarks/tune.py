"""The default search on `msrvtt/mini.json`, against training the same trials to their own early stopping.

A trial's steps do not depend on when it is stopped, so the baseline goes on from the search's checkpoints.
The rates are trials for each thousand training steps. REELCAP_BENCHMARK_RUN names a search to reuse.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import reelcap
from captioning import storage
from captioning.datasets.read import read_dataset
from captioning.metrics.scores import clip_ciders, paired_difference
from cluster.resources import plan_trials
from cluster.runtime import Cluster
from reelcap.config import load_config
from reelcap.fitting import begin
from training.checkpoint import best_epoch
from training.loop import best_describer, fit
from training.side_by_side import run_side_by_side
from tuning.trials import read_trials


def run():
    data = Path(os.environ["REELCAP_TEST_DATA"], "msrvtt")
    videos, captions = data / "videos", data / "mini.json"
    out = storage.absolute(
        os.environ.get("REELCAP_BENCHMARK_RUN") or storage.cache_folder() / "benchmarks/tune"
    )
    features, config = os.environ.get("REELCAP_BENCHMARK_FEATURES"), load_config()
    with Cluster() as cluster:
        cluster.start()
        if not storage.exists(f"{out}/metrics.json"):
            reelcap.tune(videos=videos, captions=captions, out=out, features=features)
        search = begin("tune", cluster, read_dataset(captions, videos), config, f"{out}-unstopped", features)
        trials, team = read_trials(out), plan_trials(config.resources)[0]
        jobs = [
            (trial.recipe, trial.folder, f"{search.folder}/trials/{Path(trial.folder).name}")
            for trial in trials
        ]
        histories = dict(run_side_by_side(partial(_train_to_the_end, data=search.data), jobs, team))

    ours = max(trials, key=lambda trial: trial.val_cider)
    theirs = max(histories, key=lambda index: best_epoch(histories[index]).val_cider)
    winners = [
        best_describer(ours.recipe, search.data, ours.folder),
        best_describer(jobs[theirs][0], search.data, jobs[theirs][2]),
    ]
    steps = [
        sum(trial.history[-1].steps for trial in trials),
        sum(history[-1].steps for history in histories.values()),
    ]
    result = {
        "ours": 1000 * len(trials) / steps[0],
        "baseline": 1000 * len(trials) / steps[1],
        "steps": steps,
    }
    for split in ("val", "test"):
        clips = search.prepared.dataset.split(split)
        keys, references = (
            [search.prepared.keys[clip.id] for clip in clips],
            [clip.captions for clip in clips],
        )
        ciders = [
            clip_ciders(winner.caption_stored(search.data.features, keys), references) for winner in winners
        ]
        result[split] = {"cider": [float(each.mean()) for each in ciders], **paired_difference(*ciders)}
    return result | {"unit": "trials/1000 steps"}


def _train_to_the_end(job, data):
    recipe, stopped, folder = job
    if not os.path.exists(folder):
        shutil.copytree(stopped, folder)
    return list(fit(recipe, data, folder))[-1]
