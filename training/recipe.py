from typing import Any

from captioning.features.streams import FeatureConfig
from captioning.model.config import ModelConfig
from captioning.search import SearchConfig
from captioning.settings import Settings
from captioning.text import TextConfig
from training.step import TrainConfig

ADDED_SETTINGS = {
    "model": ["encoder_skip", "common_words"],
    "train": ["draws_per_clip", "agreement", "self_critical_epochs", "self_critical_rate"],
    "search": ["samples", "neighbours", "forecast"],
}


class Recipe(Settings):
    """Everything but the data that decides what a training run gives.

    A stored file that lacks a setting gets its default, so defaults never change. Presets do.
    """

    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()

    def naming(self) -> dict[str, Any]:
        """What the folders of trials are named by. A setting does not rename those from before it existed."""
        sections, defaults = self.model_dump(), Recipe().model_dump()
        for section, keys in ADDED_SETTINGS.items():
            for key in keys:
                if sections[section][key] == defaults[section][key]:
                    del sections[section][key]
        return sections
