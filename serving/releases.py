"""Copies of models, and the live folder: a model folder that remembers what it held before."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from captioning import storage
from captioning.captioner import Captioner
from captioning.errors import ReelcapError
from captioning.features.extractor import Backbone
from captioning.model_folder import MANIFEST, Manifest, read_manifest
from captioning.video.frames import Frames

HISTORY = "releases.json"


@dataclass(frozen=True)
class ModelCopy:
    """A model in memory, which stays the same when its folder is trained into again."""

    manifest: Manifest
    weights: dict[str, bytes]  # by file name

    @classmethod
    def read(cls, folder: storage.Location, manifest: Manifest | None = None) -> "ModelCopy":
        manifest = manifest or read_manifest(folder)
        own = f"{storage.absolute(folder)}/weights-{manifest.weights_digest}.safetensors"
        files = [own, *manifest.backbone_weights(folder).values()]
        try:
            return cls(manifest, {os.path.basename(file): storage.read_bytes(file) for file in files})
        except FileNotFoundError:
            raise ReelcapError(f"the model folder {folder} is damaged: a weights file is missing") from None

    def write(self, folder: str) -> None:
        """The manifest goes last, so a reader finds the old model or the new one."""
        for name, content in self.weights.items():
            storage.write_bytes(f"{folder}/{name}", content)
        storage.write_json(f"{folder}/{MANIFEST}", self.manifest.as_read())

    def load(self, spare: Sequence[Backbone] = ()) -> Captioner:
        """Only a model that also captions a trial picture."""
        with tempfile.TemporaryDirectory(prefix="reelcap-") as folder:
            self.write(folder)
            try:
                captioner = Captioner.load(folder, spare)
            except ReelcapError as error:
                raise ReelcapError(str(error).replace(folder, self.manifest.identity)) from error
        grey = [
            Frames(np.full((1, backbone.window, backbone.size, backbone.size, 3), 128, np.uint8), [0])
            for backbone in captioner.backbones
        ]
        try:
            captioner.describer.describe(captioner.embed([grey]))[0][0]
        except (RuntimeError, IndexError) as error:
            raise ReelcapError(f"model {self.manifest.identity} loads, but gives no caption") from error
        return captioner


def is_live(folder: storage.Location) -> bool:
    return storage.exists(f"{storage.absolute(folder)}/{HISTORY}")


class LiveFolder:
    """`model.json` alone says what is live. The history lists the identities that it replaced."""

    def __init__(self, folder: storage.Location) -> None:
        self.folder = storage.absolute(folder)
        if not is_live(folder) and storage.names_in(self.folder):
            raise ReelcapError(
                f"{folder} is not a live folder; promote a model to a new folder, and serve that folder"
            )

    def current(self) -> Manifest | None:
        return read_manifest(self.folder) if storage.exists(f"{self.folder}/{MANIFEST}") else None

    def promote(self, model: ModelCopy) -> None:
        history, current = self._history(), self._current_identity()
        if current and current != model.manifest.identity:
            history.append(current)
        storage.write_json(f"{self.folder}/{HISTORY}", history)
        storage.write_json(self._record(model.manifest.identity), model.manifest.as_read())
        model.write(self.folder)

    def roll_back(self) -> Manifest:
        if not (history := self._history()):
            raise ReelcapError(f"{self.folder} has no earlier model to go back to")
        earlier = ModelCopy.read(
            self.folder, Manifest.model_validate(storage.read_json(self._record(history[-1])))
        )
        earlier.load()
        earlier.write(self.folder)
        storage.write_json(f"{self.folder}/{HISTORY}", history[:-1])
        return earlier.manifest

    def _history(self) -> list[str]:
        try:
            history = list(storage.read_json(f"{self.folder}/{HISTORY}")) if is_live(self.folder) else []
        except (ValueError, TypeError) as error:
            raise ReelcapError(
                f"{self.folder}/{HISTORY} is damaged; [] in it starts a new history"
            ) from error
        # A command that was killed between its two writes leaves the live model at the end.
        return history[:-1] if history[-1:] == [self._current_identity()] else history

    def _current_identity(self) -> str | None:
        """None also for a damaged or foreign model, which has to be replaceable."""
        try:
            identity = read_manifest(self.folder).identity
        except ReelcapError:
            return None
        return identity if storage.exists(self._record(identity)) else None

    def _record(self, identity: str) -> str:
        return f"{self.folder}/release-{identity}.json"
