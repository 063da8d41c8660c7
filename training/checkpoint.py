"""All that a run needs to go on after an epoch, in one safetensors file that is replaced atomically."""

import json
from dataclasses import asdict, dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from captioning import storage
from captioning.errors import ReelcapError
from training.step import Learner

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    steps: int  # since the start of training
    loss: float  # a caption; in a self-critical epoch, minus the reward
    val_cider: float | None
    seconds: float
    self_critical: bool = False

    @property
    def reward(self) -> float:
        """Of a self-critical epoch, on the scale of printed CIDEr."""
        return -100 * self.loss


def best_epoch(history: list[Epoch]) -> Epoch:
    """The latest of the best, so the last where there is no validation."""
    return max(reversed(history), key=lambda epoch: epoch.val_cider or 0)


@dataclass(frozen=True)
class Checkpoint:
    history: list[Epoch]
    tensors: Weights

    @classmethod
    def of(cls, learner: Learner, best: Weights, history: list[Epoch]) -> "Checkpoint":
        parts = {"model": learner.model.state_dict(), "best": best}
        if learner.kept is not learner.model:
            parts["kept"] = learner.kept.state_dict()
        parts |= {f"adam{index}": state for index, state in learner.optimizer.state_dict()["state"].items()}
        return cls(
            history,
            {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()},
        )

    @classmethod
    def read(cls, folder: str) -> "Checkpoint | None":
        try:
            tensors = load(storage.read_bytes(_file(folder)))
        except FileNotFoundError:
            return None
        except SafetensorError as error:
            raise ReelcapError(f"{_file(folder)} is damaged; delete it to train from the start") from error
        return cls(
            [Epoch(**epoch) for epoch in json.loads(tensors.pop("history").numpy().tobytes())], tensors
        )

    def write(self, folder: str) -> None:
        history = bytearray(json.dumps([asdict(epoch) for epoch in self.history]).encode())
        storage.write_bytes(
            _file(folder), save(self.tensors | {"history": torch.frombuffer(history, dtype=torch.uint8)})
        )

    def part(self, name: str) -> Weights:
        return {
            key.partition("/")[2]: tensor
            for key, tensor in self.tensors.items()
            if key.startswith(f"{name}/")
        }

    def restore(self, learner: Learner) -> None:
        learner.model.load_state_dict(self.part("model"))
        if learner.kept is not learner.model:
            learner.kept.load_state_dict(self.part("kept"))
        states = {index: self.part(f"adam{index}") for index, _ in enumerate(learner.model.parameters())}
        learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": states})
        learner.steps = self.history[-1].steps


def read_history(folder: str) -> list[Epoch]:
    checkpoint = Checkpoint.read(folder)
    return checkpoint.history if checkpoint else []


def _file(folder: str) -> str:
    return f"{folder}/checkpoint.safetensors"
