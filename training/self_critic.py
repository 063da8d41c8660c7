"""Self-critical training (Rennie et al. 2017): the model writes captions, and learns from those with a higher
CIDEr than its other ones for the same clip."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from captioning.metrics.cider import Cider
from captioning.model.rows import CaptionTree
from captioning.sampling import sample_captions
from captioning.vocabulary import END
from training.batches import Example, plan_epoch
from training.step import Batch, Learner, TrainConfig

SAMPLES_A_CLIP = 8


class SelfCritic:
    def __init__(self, examples: Sequence[Example], max_words: int) -> None:
        self.max_words = max_words
        references: dict[str, list[list[int]]] = defaultdict(list)  # identical videos share a key
        # With the end token in the reward, "a man is talking about a" no longer pays.
        for example in examples:
            references[example.key] += [[*caption, END] for caption in example.captions]
        self.clip_of = {key: clip for clip, key in enumerate(references)}
        self.cider = Cider(list(references.values()))
        self.blanks = [Example(example.key, [[]] * SAMPLES_A_CLIP) for example in examples]

    def plan_epoch(self, config: TrainConfig, epoch: int) -> list[list[Example]]:
        """Each clip once, with blank captions for the model to write."""
        whole_clips = {
            "captions_per_clip": SAMPLES_A_CLIP,
            "draws_per_clip": None,
            "batch_captions": max(config.batch_captions, SAMPLES_A_CLIP),
        }
        return plan_epoch(self.blanks, config.model_copy(update=whole_clips), epoch)

    def step(self, learner: Learner, batch: Batch) -> torch.Tensor:
        """Returns the loss to report, which is minus the mean reward."""
        model, device = learner.model.train(), learner.model.device
        # The step must see the model that drew the samples: the same feature dropout, and none in the decoder.
        model.dropout.eval()
        chances = torch.rand(len(batch.keys), SAMPLES_A_CLIP, self.max_words, 2)
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            samples = sample_captions(model, model.encode(batch.features, batch.lengths), chances)
        clips = [self.clip_of[key] for key in batch.keys for _ in range(SAMPLES_A_CLIP)]
        scores = self.cider.score([[*sample, END] for own in samples for sample in own], clips)
        rewards = torch.tensor(scores, dtype=torch.float32).view(-1, SAMPLES_A_CLIP) * batch.weights.view(
            -1, SAMPLES_A_CLIP
        )
        advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
        loss = learner.descend(
            replace(batch, tree=CaptionTree(samples, device), weights=advantages), label_smoothing=0
        )
        return torch.where(loss.isfinite(), -rewards.sum().to(loss), loss)
