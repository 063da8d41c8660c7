"""Captions in progress are rows. Rows of one clip lie together and share its features; none is padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captioning.vocabulary import END, START


class Rows:
    def __init__(self, counts: Sequence[int], device: torch.device) -> None:
        self.counts = list(counts)
        self.widest = max(counts)
        self.even = min(counts) == self.widest
        taken = torch.arange(self.widest) < torch.tensor(counts)[:, None]
        self.cells = taken.flatten().nonzero()[:, 0].to(device, non_blocking=True)
        self.clip = self.cells // self.widest

    def spread(self, packed: Tensor, fill: float = 0) -> Tensor:
        """[rows, ...] to [clips, widest, ...], the layout of a batched product with the clips' features."""
        if not self.even:
            grid = packed.new_full((len(self.counts) * self.widest, *packed.shape[1:]), fill)
            packed = grid.index_copy_(0, self.cells, packed)
        return packed.unflatten(0, (-1, self.widest))

    def pack(self, spread: Tensor) -> Tensor:
        return spread.flatten(0, 1) if self.even else spread.flatten(0, 1).index_select(0, self.cells)

    def of_clips(self, by_clip: Tensor) -> Tensor:
        """[clips, ...] to [rows, ...]."""
        return by_clip.index_select(0, self.clip)


@dataclass(frozen=True)
class Step:
    rows: Rows
    parents: Tensor  # each row's index in the step before; at the first step, its clip
    words: Tensor  # the word that each row reads


class CaptionTree:
    """Known captions as decoder steps. Those of one clip that begin alike ("a man is") share their rows."""

    def __init__(self, captions_by_clip: Sequence[Sequence[Sequence[int]]], device: torch.device) -> None:
        def tensor(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long).to(device, non_blocking=True)

        clips = [clip for clip, captions in enumerate(captions_by_clip) for _ in captions]
        sentences = [[START, *caption, END] for captions in captions_by_clip for caption in captions]
        row_of = dict(enumerate(clips))
        self.steps: list[Step] = []
        tokens: list[tuple[int, int, int]] = []
        rows_before = 0
        for position in range(max(map(len, sentences)) - 1):
            rows: dict[tuple[int, int], int] = {}
            counts = [0] * len(captions_by_clip)
            for caption, sentence in enumerate(sentences):
                if position + 1 < len(sentence):
                    branch = (row_of[caption], sentence[position])
                    counts[clips[caption]] += branch not in rows
                    row_of[caption] = rows.setdefault(branch, len(rows))
                    tokens.append((rows_before + row_of[caption], sentence[position + 1], caption))
            parents, words = zip(*rows, strict=True)
            self.steps.append(Step(Rows(counts, device), tensor(parents), tensor(words)))
            rows_before += len(rows)
        # For each word to predict, step by step: its row among those of all steps, itself, and its caption.
        self.token_rows, self.targets, self.token_captions = map(tensor, zip(*tokens, strict=True))
