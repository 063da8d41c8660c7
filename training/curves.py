import tempfile
from pathlib import Path

from tensorboardX import SummaryWriter

from captioning import storage
from training.checkpoint import Epoch


def write_curves(folder: str, epoch: Epoch) -> None:
    """One TensorBoard file an epoch: S3 cannot append, and an epoch that is done again replaces its own."""
    with tempfile.TemporaryDirectory(prefix="reelcap-") as scratch:
        with SummaryWriter(scratch) as writer:
            name, value = ("reward", epoch.reward) if epoch.self_critical else ("loss", epoch.loss)
            writer.add_scalar(f"train/{name}", value, epoch.number)
            if epoch.val_cider is not None:
                writer.add_scalar("val/cider", epoch.val_cider, epoch.number)
        (events,) = Path(scratch).iterdir()
        storage.write_bytes(
            f"{folder}/tensorboard/events.out.tfevents.{epoch.number:06}", events.read_bytes()
        )
