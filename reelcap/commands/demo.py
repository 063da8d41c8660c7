import os
import random
import shlex
from pathlib import Path

import httpx

from captioning import storage
from captioning.errors import ReelcapError
from captioning.progress import say
from captioning.storage import Location
from cluster.runtime import Cluster
from reelcap.commands.serve import running_server
from reelcap.commands.train import train
from reelcap.commands.tune import tune
from reelcap.shapes import make_dataset, render_at_random
from serving.admission import KEY_VARIABLE

SETTINGS = [
    "features.frames=2",
    "model={channels: 64, hidden: 64, embedding: 32, attention_width: 16, feature_dropout: 0}",
    "train={epochs: 10, patience: 10, batch_captions: 32, learning_rate: 0.01}",
    "tune={trials: 2, grace_epochs: 10, finalists: 1, beam_widths: [1, 3], length_penalties: [1]}",
    "tune.space.model.dropout={low: 0.05, high: 0.2}",
    "tune.space.train.learning_rate={low: 0.005, high: 0.01}",
]
UNSEEN = ("blue", "triangle")


def demo(out: Location = "reelcap-demo") -> str:
    """The whole job on generated clips. Returns the server's caption of one that it has not seen."""
    if storage.is_remote(out):
        raise ReelcapError("the demo renders its videos on this machine; give --out a local folder")
    folder = Path(out).expanduser()
    say(f"1/4 Rendering clips of coloured shapes in {folder / 'shapes'}")
    videos, captions = make_dataset(folder / "shapes")
    unseen, model = folder / "shapes" / "unseen.mp4", folder / "run" / "model"
    features = folder / "features"
    render_at_random(unseen, *UNSEEN, random.Random("unseen"))
    with Cluster() as cluster:
        cluster.start()
        say("2/4 Extracting CLIP features with Ray Data, and training with Ray Train")
        train(videos=videos, captions=captions, out=folder / "first", features=features, settings=SETTINGS)
        say("3/4 Searching for a better model with Ray Tune")
        metrics = tune(
            videos=videos, captions=captions, out=model.parent, features=features, settings=SETTINGS
        )
        say("4/4 Serving the winner with Ray Serve")
        with running_server(model) as (url, _):
            caption = _post(url, unseen)
    print(
        f"\nTest CIDEr: {metrics['test']['cider']:.0f}. Report: {model.with_name('report.html')}\n"
        f"An unseen clip of a {' '.join(UNSEEN)}, captioned over HTTP: {caption}\n\n"
        "This model knows only coloured shapes. Try it in a browser, then train on videos of your own:\n"
        f"  reelcap serve {shlex.quote(str(model))}\n"
        "  reelcap train --videos DIR --captions FILE --out RUN"
    )
    return caption


def _post(url: str, video: Path) -> str:
    reply = httpx.post(
        f"{url}/v1/captions",
        files={"video": video.read_bytes()},
        headers={"Authorization": f"Bearer {os.environ.get(KEY_VARIABLE, '').strip() or 'none'}"},
        timeout=120,
        trust_env=False,  # a proxy cannot reach our loopback
    )
    if reply.is_error:
        raise ReelcapError(f"the server answered {reply.status_code}: {reply.text}")
    return reply.json()["caption"]
