from captioning.features.streams import FeatureConfig
from captioning.model.config import ModelConfig
from captioning.search import SearchConfig
from captioning.settings import Settings
from captioning.text import TextConfig
from training.step import TrainConfig


class Recipe(Settings):
    """Everything but the data that decides what a training run gives."""

    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
