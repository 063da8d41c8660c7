"""What consensus learns from the training set. It does not depend on the weights, so no checkpoint holds it."""

from captioning.consensus import Memory
from captioning.features.store import REQUESTS_AT_ONCE
from captioning.forecast import Forecast
from captioning.looks import looks_of, spread_over
from captioning.search import SearchConfig
from training.batches import TrainingData


def learn_voters(search: SearchConfig, data: TrainingData) -> tuple[Memory, Forecast | None]:
    memory = Memory.of([example.captions for example in data.train], len(data.vocabulary))
    if not (search.neighbours or search.forecast):
        return memory, None
    keys, captions = zip(*(data.train[clip] for clip in spread_over(len(data.train))), strict=True)
    batches = (keys[start : start + REQUESTS_AT_ONCE] for start in range(0, len(keys), REQUESTS_AT_ONCE))
    looks = looks_of(clip for batch in batches for clip in data.features.read_many(batch))
    return (
        memory.with_clips(captions, looks) if search.neighbours else memory,
        Forecast.fit(captions, looks, data.meanings) if search.forecast else None,
    )
