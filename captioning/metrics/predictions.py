"""Any system's captions, in the layouts that caption files have."""

import os
import re

from captioning import storage
from captioning.datasets.sources import read_sources
from captioning.errors import ReelcapError

_UNUSED_COLUMNS = {"split": "", "start": "", "end": ""}
# Those options apply to the references, so that advice would mislead here.
_ADVICE_ON_OPTIONS = re.compile(r"(?<=\. )[A-Z][^.]*--(?:column|captions).*$")
_ADVICE = "Give each video one caption, under the names video and caption."
# CSV files carry this apostrophe so that a spreadsheet does not take a name for a formula.
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")


def read_predictions(location: storage.Location) -> dict[str, str]:
    """Video name or id -> caption. The row of a video that failed gives an empty caption."""
    name = os.fspath(location)
    try:
        rows = read_sources([storage.absolute(location)], _UNUSED_COLUMNS).rows
    except ReelcapError as error:
        raise ReelcapError(_ADVICE_ON_OPTIONS.sub(_ADVICE, str(error))) from None
    predictions: dict[str, str] = {}
    for row in rows:
        if row.caption is None:
            continue
        video = _FORMULA_GUARD.sub("", row.video)
        if not video:
            raise ReelcapError(f"{name}: the caption {row.caption[:40]!r} names no video. {_ADVICE}")
        if predictions.setdefault(video, row.caption) != row.caption:
            raise ReelcapError(
                f"{name} has two different captions for {video!r}: {predictions[video][:40]!r} and "
                f"{row.caption[:40]!r}. Keep one for each whole video."
            )
    return predictions
