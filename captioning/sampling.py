"""Drawing captions from the model's own distribution."""

import torch
from torch import Tensor

from captioning.model.attended import Video
from captioning.model.network import CaptionModel
from captioning.model.rows import Rows, Step
from captioning.search import NO_WORDS, first_step
from captioning.vocabulary import END


@torch.no_grad()
def sample_captions(model: CaptionModel, video: Video, chances: Tensor) -> list[list[list[int]]]:
    """clip > sample > word, from uniform random numbers of shape [clips, samples, most words, 2].

    Samples of a clip that begin alike share a row of the decoder.
    """
    clips, samples, max_words, _ = chances.shape
    device, words_known = model.device, model.output.out_features
    chances = chances.to(device).flatten(0, 1)
    written = torch.full((clips * samples, max_words + 1), END, device=device)
    unfinished = torch.arange(clips * samples, device=device)
    state, step, row = model.start(video), first_step(video), unfinished // samples
    for position in range(max_words):
        state, _ = model.step(video, state, step)
        banned = NO_WORDS if position else [*NO_WORDS, END]
        words = model.output.draw(state.hidden[row], chances[unfinished, position], banned)
        written[unfinished, position] = words
        unfinished, row, words = (column[words != END] for column in (unfinished, row, words))
        if not len(unfinished):
            break
        branches, row = (row * words_known + words).unique(return_inverse=True)
        parents = branches // words_known
        counts = step.rows.clip[parents].bincount(minlength=clips).tolist()
        step = Step(Rows(counts, device), parents, branches % words_known)
    return [
        [words[: words.index(END)] for words in clip] for clip in written.view(clips, samples, -1).tolist()
    ]
