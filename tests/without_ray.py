"""The product's own stages in this process, for tests whose subject is not Ray."""

from unittest import mock

from captioning.datasets.read import read_dataset
from cluster.runtime import Cluster
from reelcap.config import load_config
from reelcap.fitting import begin, finish
from reelcap.run_folder import run_format
from training.loop import best_describer, fit
from training.team import Team


def prepare_without_ray(videos, captions, out, settings, preset=None):
    with (
        mock.patch.object(Cluster, "start"),
        mock.patch("cluster.extraction.plan_extractors", return_value=Team(1, 1, 0)),
        mock.patch(
            "cluster.actor_pool.map_with_actors",
            lambda worker, arguments, jobs, team: worker(*arguments)(jobs),
        ),
    ):
        return begin(
            "train",
            Cluster(),
            read_dataset(captions, videos),
            load_config(preset, None, settings, run_format(out)),
            out,
            None,
        )


def train_without_ray(videos, captions, out, settings, preset=None):
    run = prepare_without_ray(videos, captions, out, settings, preset)
    list(fit(run.config.recipe, run.data, run.folder))
    with mock.patch("captioning.metrics.scores.meteor_statistics", return_value=None):
        finish(run, best_describer(run.config.recipe, run.data, run.folder))
    return run
