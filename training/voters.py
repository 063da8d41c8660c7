"""What consensus learns from the training set. It does not depend on the weights, so no checkpoint holds it."""

from captioning.backbones.meanings import backbone_with_text, word_meanings
from captioning.consensus import Memory
from captioning.features.store import REQUESTS_AT_ONCE
from captioning.forecast import Forecast
from captioning.looks import looks_of, spread_over
from training.batches import TrainingData
from training.recipe import Recipe

MOST_MEANINGS = 2000  # of the most frequent words


def learn_voters(recipe: Recipe, data: TrainingData) -> tuple[Memory, Forecast | None]:
    search, memory = (
        recipe.search,
        Memory.of([example.captions for example in data.train], len(data.vocabulary)),
    )
    if not (search.neighbours or search.forecast):
        return memory, None
    keys, captions = zip(*(data.train[clip] for clip in spread_over(len(data.train))), strict=True)
    batches = (keys[start : start + REQUESTS_AT_ONCE] for start in range(0, len(keys), REQUESTS_AT_ONCE))
    looks = looks_of(clip for batch in batches for clip in data.features.read_many(batch))
    if search.neighbours:
        memory = memory.with_clips(captions, looks)
    if not search.forecast:
        return memory, None
    backbone = backbone_with_text(recipe.features)
    meanings = word_meanings(backbone, data.vocabulary.words[:MOST_MEANINGS]) if backbone else None
    return memory, Forecast.fit(captions, looks, meanings)
