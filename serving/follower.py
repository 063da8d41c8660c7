"""Which model is served: the one read at the start or, from a live folder, the latest that works."""

import threading
import time
from contextlib import suppress

from captioning.model_folder import read_manifest
from captioning.progress import say
from serving.config import ServeConfig
from serving.metrics import Metrics
from serving.releases import ModelCopy, is_live
from serving.replicas import Replicas

POLL_S = 1
RETRY_REFUSED_S = 60  # the cause may lie outside the model, such as weights that were not staged yet


class Follower:
    def __init__(self, folder: str, model: ModelCopy, replicas: Replicas, config: ServeConfig) -> None:
        self.replicas, self.config, self.metrics = replicas, config, Metrics()
        self.release = replicas.load(model, config.timeout_s)
        self.metrics.model.info({"identity": self.release.identity})
        self.refusal: str | None = None
        self._folder, self._follows = folder, is_live(folder)
        self._tried, self._tried_at = "", 0.0
        self.replica_count = 1
        self.metrics.replicas.set_function(lambda: self.replica_count)
        self.metrics.refused_model.set_function(lambda: self.refusal is not None)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_S):
            with suppress(Exception):  # replicas work on while Serve's controller restarts
                self.replica_count = self.replicas.count()
            if self._follows:
                self.refresh()

    def refresh(self) -> None:
        try:
            manifest = read_manifest(self._folder)
            if manifest.identity != self.release.identity:
                if manifest.identity == self._tried and time.monotonic() - self._tried_at < RETRY_REFUSED_S:
                    return
                self._tried, self._tried_at = manifest.identity, time.monotonic()
                self.release = self.replicas.load(
                    ModelCopy.read(self._folder, manifest), self.config.timeout_s
                )
                self.metrics.model.info({"identity": manifest.identity})
                say(f"Now serving model {manifest.identity}")
            self.refusal, self._tried = None, ""
        except Exception as error:  # whatever is wrong with the new model, the old one goes on
            if str(error) != self.refusal:
                say(f"Still serving model {self.release.identity}: {error}")
            self.refusal = str(error)
