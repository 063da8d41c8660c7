from pathlib import Path

from captioning import storage
from captioning.captioner import Captioner
from captioning.errors import ReelcapError
from captioning.pictures import data_url, thumbnails
from captioning.progress import say
from captioning.saliency import Saliency, saliency
from captioning.storage import Location
from captioning.video.frames import sample_frames
from captioning.vocabulary import UNKNOWN
from reelcap.pages import figure_bytes, write_page
from reelcap.saliency_pictures import LEGEND, stacked_figure, word_strips


def explain(model: Location, video: Location, *, out: Location, sentence: str | None = None) -> Saliency:
    """Draws where each word of the model's caption, or of `sentence`, comes from. `out` is a .png or .html."""
    suffix = Path(out).suffix.lower()
    if suffix not in (".png", ".html"):
        raise ReelcapError(f"--out must end in .png or .html, unlike {out}")
    captioner = Captioner.load(model)
    describer, features = captioner.describer, captioner.features(video)
    sentence = sentence or describer.describe([features])[0][0].text
    found = saliency(describer, features, sentence)
    if unknown := [word for word in found.words if describer.vocabulary.encode([word]) == [UNKNOWN]]:
        say(f"The model does not know these words, so their pictures mean little: {', '.join(unknown)}")
    with storage.local_copy(video) as path:
        frames = sample_frames(path, captioner.manifest.streams[0].frames, None)
    strips = word_strips(thumbnails(frames, 96), found)
    if suffix == ".png":
        storage.write_bytes(out, figure_bytes(stacked_figure(found.words, strips), "png"))
    else:
        rows = list(zip(found.words, map(data_url, strips), strict=True))
        write_page(
            out,
            "explain.html",
            sentence=sentence,
            video=Path(video).name,
            times=frames.times,
            legend=LEGEND,
            rows=rows,
        )
    return found
