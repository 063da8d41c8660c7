"""reelcap turns videos and their captions into a tuned video captioner.

`Captioner` and one function for each command. Each is imported on first use, as torch and Ray take seconds.
"""

import importlib
from typing import Any

_MODULES = {
    "Captioner": "captioning.captioner",
    "ReelcapError": "captioning.errors",
    "SearchConfig": "captioning.search",
    "caption": "reelcap.commands.caption",
    "check": "reelcap.commands.check",
    "demo": "reelcap.commands.demo",
    "evaluate": "reelcap.commands.evaluate",
    "explain": "reelcap.commands.explain",
    "extract": "reelcap.commands.extract",
    "label": "reelcap.commands.label",
    "promote": "reelcap.commands.promote",
    "reproduce": "reelcap.commands.reproduce",
    "rollback": "reelcap.commands.promote",
    "score": "reelcap.commands.score",
    "serve": "reelcap.commands.serve",
    "submit": "reelcap.commands.submit",
    "train": "reelcap.commands.train",
    "tune": "reelcap.commands.tune",
    "weights": "reelcap.commands.weights",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
