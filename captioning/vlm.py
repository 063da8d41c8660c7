"""SmolVLM2, a small vision-language model: captions with no training, and labels to train on."""

import re
import zlib
from typing import Any

import torch
from torch import Tensor

from captioning.backbones.int8 import round_linears
from captioning.backbones.weights import VLM, find_vlm
from captioning.captioner import FrameCaptioner
from captioning.device import best_device, gains_from_bf16, gains_from_int8
from captioning.errors import ReelcapError
from captioning.video.frames import Frames

# Asked for "one short sentence", it writes twenty words.
PROMPT = "What is happening? Answer in under ten words."
FRAMES, SIZE = 2, 512
MOST_TOKENS = 40
TEMPERATURE = 0.6
_OPENING = re.compile(
    r"^(?:in (?:the|this) video, |(?:the|this) video (?:shows|features|depicts|showcases) )", re.I
)
_SENTENCE_END = re.compile(r"(?<=\w{3})[.!?](?:\s|$)|\n")


def require_vlm() -> str:
    """Its folder. Fails before any work where the extra or the weights are missing."""
    from importlib.util import find_spec

    if not (find_spec("transformers") and find_spec("num2words")):
        raise ReelcapError(f"{VLM} needs an extra: run `pip install '.[label]'` in reelcap's folder")
    return find_vlm()


class Vlm(FrameCaptioner):
    samplings = ((FRAMES, SIZE, 1),)

    def __init__(self) -> None:
        folder, self.device = require_vlm(), best_device()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        dtype = torch.bfloat16 if gains_from_bf16(self.device) else torch.float32
        self.processor: Any = transformers.AutoProcessor.from_pretrained(
            folder, do_image_splitting=False, do_resize=False
        )
        self.network: Any = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
        self.network.to(self.device)
        # Here bf16 is as fast as int8, and loads sooner.
        if dtype == torch.float32 and gains_from_int8(self.device):
            round_linears(self.network.model.vision_model.encoder)
            round_linears(self.network.model.text_model.layers)

    def caption_frames(self, frames: list[Frames]) -> str:
        return self.write(frames[0], 1)[0]

    @torch.no_grad()
    def write(self, frames: Frames, count: int) -> list[str]:
        """The likeliest caption, then samples, without repeats. The same frames give the same ones."""
        chance = torch.Generator().manual_seed(zlib.crc32(frames.pixels.tobytes()))

        def add_chance(tokens: Tensor, scores: Tensor) -> Tensor:
            # The greatest score after Gumbel noise is a sample, so one greedy search writes all rows.
            noise = -torch.empty(count - 1, scores.shape[1]).exponential_(generator=chance).log()
            return torch.cat([scores[:1], scores[1:] + TEMPERATURE * noise.to(scores)])

        def has_ended(tokens: Tensor, scores: Tensor, **_: Any) -> Tensor:
            texts = self.processor.batch_decode(tokens)
            return torch.tensor([bool(_SENTENCE_END.search(text)) for text in texts], device=self.device)

        prompt = self._prompt(frames).expand(count, -1, -1)
        tokens = self.network.generate(
            inputs_embeds=prompt,
            attention_mask=torch.ones(prompt.shape[:2], dtype=torch.long, device=self.device),
            do_sample=False,
            max_new_tokens=MOST_TOKENS,
            logits_processor=[add_chance],
            stopping_criteria=[has_ended],
        )
        return list(dict.fromkeys(map(tidy, self.processor.batch_decode(tokens, skip_special_tokens=True))))

    def _prompt(self, frames: Frames) -> Tensor:
        """Embedded here, or `generate` would look at the pictures again for each caption."""
        content = [*[{"type": "image"}] * len(frames.pixels), {"type": "text", "text": PROMPT}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self.processor(text=text, images=[list(frames.pixels[:, 0])], return_tensors="pt").to(
            self.device
        )
        model = self.network.model
        seen = model.connector(
            model.vision_model(inputs["pixel_values"][0].to(model.dtype)).last_hidden_state
        )
        prompt = model.get_input_embeddings()(inputs["input_ids"])
        prompt[inputs["input_ids"] == model.config.image_token_id] = seen.flatten(0, 1)
        return prompt


def tidy(answer: str) -> str:
    """The first sentence, without "The video shows". One that was cut off ends at its last comma."""
    sentence, *rest = _SENTENCE_END.split(answer.strip())
    if not rest and not sentence.endswith("."):
        sentence = sentence.rpartition(", ")[0] or sentence
    sentence = _OPENING.sub("", sentence).rstrip(".")
    return sentence[:1].upper() + sentence[1:]
